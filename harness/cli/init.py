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
    github: Annotated[
        bool | None,
        typer.Option(
            "--github/--no-github",
            help="Write GitHub's workflows. By default, only if a remote is on GitHub.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Add a first recipe, a suite file, the config and GitHub's workflows. Overwrites nothing."""
    from harness.ci import init as starter

    root = Path.cwd()
    if github is None:
        github = source is not None or starter.is_on_github(root)
    source = source or starter.installed_source()
    written = starter.write_starter(root, source, github)
    for path, is_new in written.items():
        print(plain(f"{'wrote' if is_new else 'kept '} {path}"))
    if ignored := starter.ignore_runs(root):
        print(f"added {' and '.join(ignored)} to .gitignore")
    print("\nTry the first recipe: converge run first")
    print("The nightly runs the recipes that have `suites: [nightly]`. Add that to your own.")
    if not github:
        print("Run a night with `converge nightly here`. For workflows: converge init --github")
    elif source is None and written[starter.REQUIREMENTS]:
        print(f"Before you push, say in {starter.REQUIREMENTS} where CI finds the harness.")
