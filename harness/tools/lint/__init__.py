"""Finds, before any launch, what would make a recipe's verdict worthless."""

from harness.tools.lint.findings import LintFinding, tally
from harness.tools.lint.linter import lint_baseline, lint_recipe

__all__ = ["LintFinding", "lint_baseline", "lint_recipe", "tally"]
