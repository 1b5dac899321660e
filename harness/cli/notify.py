"""`converge notify`."""

import sys
from typing import Annotated

import typer

from check_metrics.english import counted
from check_metrics.table import plain
from check_metrics.verdict import EXIT_CODES


def notify(
    base: Annotated[
        str | None,
        typer.Option(metavar="BRANCH", help="The branch to follow. main or master by default."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the messages, and send nothing.")
    ] = False,
) -> None:
    """Tell the owners of recipes that have turned red, and close the issues of green ones."""
    from harness.ci.notify import notify as deliver
    from harness.recipe.project import Project

    project = Project()
    deliveries = deliver(project, base, dry_run)
    for line in deliveries.done:
        print(line)
    if deliveries.unheard:
        print(
            f"Nobody is told of {counted(deliveries.unheard, 'red recipe')}. Set "
            f"{project.site.notify.webhook_env} to a webhook's URL, or put "
            "`notify: {issues: true}` in converge.yaml."
        )
    elif not (deliveries.done or deliveries.failures):
        print("There is nothing new to tell.")
    for failure in deliveries.failures:
        print(plain(f"converge: {failure} The next call will try again."), file=sys.stderr)
    raise typer.Exit(EXIT_CODES["incomplete"] if deliveries.failures else 0)
