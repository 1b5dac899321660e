from harness.suite import recipe_tests

test_sb3 = recipe_tests("sb3-*")
