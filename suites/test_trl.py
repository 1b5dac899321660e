from harness.suite import recipe_tests

test_trl = recipe_tests("trl-*")
