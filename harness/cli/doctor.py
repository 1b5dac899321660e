"""`converge doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from harness.cli.options import AsJson, LauncherName, Overrides, Selectors, Suite, print_json


def doctor(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    launcher: LauncherName = None,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, help="The longest wait for a trainer's parser.")
    ] = 600,
    as_json: AsJson = False,
) -> None:
    """Find what would stop recipes from starting, before any GPU is spent.

    Checks the site file, the launcher, the store, the checkout, models and data, and baselines.
    Then runs each trainer as far as its own config parser. Exits with 1 if there is a problem,
    and with 3 if something could not be checked from this machine.
    """
    from check_metrics.table import make_console
    from harness.recipe.project import Project
    from harness.reports.terminal.doctor import print_diagnoses
    from harness.tools.doctor import examine, exit_status

    project = Project()
    selected = project.catalog.select(selectors or [], suite)
    templates = [template.overridden(overrides or []) for template in selected]
    diagnoses = examine(project, templates, launcher, timeout)
    if as_json:
        print_json([asdict(diagnosis) for diagnosis in diagnoses])
    else:
        print_diagnoses(make_console(), diagnoses)
    raise typer.Exit(exit_status(diagnoses))
