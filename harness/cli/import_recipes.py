"""`converge import`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli.options import AsJson, print_json


def import_recipes(
    source: Annotated[Literal["nemo-rl"], typer.Argument(help="The project that wrote the tests.")],
    checkout: Annotated[Path, typer.Argument(help="The root of its checkout.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the recipes.")],
    as_json: AsJson = False,
) -> None:
    """Turn a project's test scripts into recipes. It runs none of them."""
    from harness.recipe.project import Project
    from harness.tools.importers.nemo_rl.suites import import_checkout
    from harness.tools.importers.output import REPORT_FILE, report_text, write_outcome
    from harness.tools.lint import lint_recipe, tally

    project = Project()
    outcome = import_checkout(checkout, project)
    if outcome.recipes:
        write_outcome(outcome, out)
    findings = [
        finding
        for recipe in outcome.recipes
        for finding in lint_recipe(recipe.template(out), project)
    ]
    if as_json:
        imported = [
            {
                "recipe": recipe.file.stem,
                "script": recipe.script,
                "file": str(out / recipe.file),
                "left_out": [asdict(omission) for omission in recipe.left_out],
            }
            for recipe in outcome.recipes
        ]
        print_json(
            {
                "imported": imported,
                "skipped": [asdict(script) for script in outcome.skipped],
                "stray": [asdict(omission) for omission in outcome.stray],
                "lint": [asdict(finding) for finding in findings],
            }
        )
    else:
        print(report_text(outcome))
        if outcome.recipes:
            print(f"The recipes are in {out}, with this report as {REPORT_FILE}.")
            print(f"converge lint: {tally(findings, len(outcome.recipes))}")
    raise typer.Exit(0 if outcome.recipes else 1)
