"""`converge lint`."""

import os
import sys
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from check_metrics.readers.recorder import printable
from harness.cli.options import AsJson, Overrides, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.tools.lint import LintFinding
    from harness.tools.lint.fixing import Fix


def lint(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Rewrite the checks that have just one safe fix.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find weak or impossible checks, before any launch."""
    from check_metrics.verdict import EXIT_INVALID
    from harness.recipe.project import Project
    from harness.runs.store import open_store
    from harness.tools.lint import lint_baseline, lint_recipe, tally
    from harness.tools.lint.waivers import Waivers

    if fix and overrides:
        raise typer.BadParameter("It changes the files, so leave out --set.", param_hint="--fix")
    if fix:
        from harness.tools.lint.fixing import fix_recipes

        project = Project()
        _print_fixes(fix_recipes(project.catalog.select(selectors or [], suite), project), as_json)
    project = Project()
    store = open_store(project)
    chosen = project.catalog.select(selectors or [], suite)
    templates = [template.overridden(overrides or []) for template in chosen]
    project.require_known_suites()
    findings = [
        found
        for template in templates
        for found in (*lint_recipe(template, project, store), *lint_baseline(template, project))
    ]
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        _print_findings(findings)
        waivers = sum(len(Waivers(template).keys) for template in templates)
        print(tally(findings, len(templates), waivers))
        if not fix and (fixable := sum(finding.fix is not None for finding in findings)):
            print(f"`converge lint --fix` can mend {fixable} of them.")
    invalid = any(finding.rule == "invalid" for finding in findings)
    raise typer.Exit(EXIT_INVALID if invalid else int(bool(findings)))


def _print_fixes(fixes: "list[Fix]", as_json: bool) -> None:
    from check_metrics.english import counted

    lines = []
    for file, of_file in groupby(fixes, lambda fix: fix.file):
        lines.append(file)
        for fix in of_file:
            outcome = f"not fixed: {fix.obstacle}" if fix.obstacle else f"is now: {fix.fixed}"
            lines += [f"  {fix.check}", f"    {outcome}"]
    made = [fix for fix in fixes if not fix.obstacle]
    files = counted(len({fix.file for fix in made}), "file")
    lines.append(f"Fixed {counted(len(made), 'check')} in {files}.")
    if made:
        lines[-1] += " Bounds are unchanged: where a step became a window, see that they still fit."
    print(*map(printable, lines), "", sep="\n", file=sys.stderr if as_json else sys.stdout)


def _print_findings(findings: "list[LintFinding]") -> None:
    def show(text: str, depth: int, **style: Any) -> None:
        # Unwrapped, so that a check can be copied whole.
        lines.extend(
            typer.style("  " * depth + printable(line), **style) for line in text.split("\n")
        )

    lines: list[str] = []
    for (recipe, file), of_recipe in groupby(findings, lambda found: (found.recipe, found.file)):
        show(f"{recipe} ({file})", 0, bold=True)
        for (check, instead), of_check in groupby(of_recipe, lambda f: (f.check, f.instead)):
            if check:
                show(check, 1)
            for finding in of_check:
                show(f"{finding.rule}: {finding.message}", 2 if check else 1, fg="yellow")
            if instead:
                show(f"use: {instead}", 2, fg="green")
        lines.append("")
    if lines:
        typer.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)
