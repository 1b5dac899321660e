from harness.suite import recipe_tests

test_miles = recipe_tests("miles-*")
