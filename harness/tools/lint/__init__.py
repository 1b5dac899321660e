"""Finds, before any launch, what would make a recipe's verdict worthless."""

from harness.tools.lint.findings import Finding, tally
from harness.tools.lint.linter import lint_baseline, lint_recipe

__all__ = ["Finding", "lint_baseline", "lint_recipe", "tally"]
