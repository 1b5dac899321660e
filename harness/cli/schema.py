"""`converge schema`."""

from typing import Annotated, Literal

import typer

from harness.cli.options import print_json


def schema(
    file: Annotated[
        Literal["recipe", "suites", "site"],
        typer.Argument(help="A recipe, recipes/_suites.yaml, or the site's converge.yaml."),
    ] = "recipe",
    table: Annotated[
        bool, typer.Option("--table", help="Print the keys as a Markdown table instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a file, for an editor to complete and check its keys."""
    from harness.recipe.schema import keys_of, schema_of

    if not table:
        print_json(schema_of(file))
        return
    print("| Key | Default | Meaning |\n|---|---|---|")
    for key, default, description in keys_of(file):
        cells = [f"`{key}`", default and f"`{default}`", " ".join(description.split())]
        print("|", " | ".join(cell.replace("|", "\\|") for cell in cells), "|")
