from harness.suite import recipe_tests

test_verl = recipe_tests("verl-*")
