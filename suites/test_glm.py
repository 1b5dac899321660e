from harness.suite import recipe_tests

test_glm = recipe_tests("glm-*")
