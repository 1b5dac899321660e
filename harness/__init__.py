"""Recipes in, verdicts out: renders, launches and judges training runs."""
