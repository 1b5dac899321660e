from harness.suite import recipe_tests

test_skyrl = recipe_tests("skyrl-*")
