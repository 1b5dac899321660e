from harness.suite import recipe_tests

test_first = recipe_tests("first")
