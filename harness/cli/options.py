"""Options that several commands share."""

import json
from typing import Annotated

import typer

Selectors = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME|GLOB|FILE]...", help="Recipes. All of them by default."),
]
OneRecipe = Annotated[str, typer.Argument(metavar="RECIPE", help="Its name or its file.")]
Suite = Annotated[str | None, typer.Option(metavar="S", help="Only the recipes of this suite.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="K=V", help="Override a recipe key, as in params.lr=1e-6."),
]
LauncherName = Annotated[
    str | None, typer.Option("--launcher", metavar="L", help="Where to run. The site's, or local.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Runs at a time. What fits by default.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what passed in full too.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
