"""`converge lint`."""

from dataclasses import asdict
from itertools import groupby
from textwrap import indent
from typing import TYPE_CHECKING

import typer

from harness.cli.options import AsJson, Overrides, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.tools.lint import Finding


def lint(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Find weak or impossible checks, before any launch."""
    from check_metrics.verdict import EXIT_INVALID
    from harness.recipe.project import Project
    from harness.runs.store import open_store
    from harness.tools.lint import lint_recipe, tally

    project = Project()
    store = open_store(project)
    templates = project.catalog.select(selectors or [], suite)
    project.require_known_suites()
    findings = [
        finding
        for template in templates
        for finding in lint_recipe(template.overridden(overrides or []), project, store)
    ]
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        _print_findings(findings)
        print(tally(findings, len(templates)))
    invalid = any(finding.rule == "invalid" for finding in findings)
    raise typer.Exit(EXIT_INVALID if invalid else int(bool(findings)))


def _print_findings(findings: "list[Finding]") -> None:
    from check_metrics.table import make_console, say

    console = make_console()

    def show(text: str, depth: int, style: str = "") -> None:
        # Unwrapped, so that a check can be copied whole.
        say(console, indent(text, "  " * depth), style)

    for (recipe, file), of_recipe in groupby(findings, lambda found: (found.recipe, found.file)):
        show(f"{recipe} ({file})", 0, "bold")
        for (check, instead), of_check in groupby(of_recipe, lambda f: (f.check, f.instead)):
            if check:
                show(check, 1)
            for finding in of_check:
                show(f"{finding.rule}: {finding.message}", 2 if check else 1, "yellow")
            if instead:
                show(f"use: {instead}", 2, "green")
        console.print()
