from harness.suite import recipe_tests

test_gsm8k = recipe_tests("gsm8k-*")
