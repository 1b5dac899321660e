"""`converge init`."""

from pathlib import Path
from typing import Annotated

import typer

from check_metrics.table import plain


def init(
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Where CI installs the harness from, as in git+https://HOST/PATH@COMMIT.",
        ),
    ] = None,
) -> None:
    """Add workflows, a first recipe, a suite file and the config. Overwrites nothing."""
    from harness.ci.init import REQUIREMENTS, ignores_runs, installed_source, write_starter

    source = source or installed_source()
    written = write_starter(Path.cwd(), source)
    for path, is_new in written.items():
        print(plain(f"{'wrote' if is_new else 'kept '} {path}"))
    print("\nTry the first recipe: converge run first")
    print("The nightly runs the recipes that have `suites: [nightly]`. Add that to your own.")
    if not ignores_runs(Path.cwd()):
        print("Add the line .converge/ to .gitignore, since runs and their logs are kept there.")
    if source is None and written[REQUIREMENTS]:
        print(f"Before you push, say in {REQUIREMENTS} where CI can install the harness from.")
