"""`converge publish`."""

from pathlib import Path
from typing import Annotated

import typer

from check_metrics.verdict import EXIT_CODES


def publish(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Searched for run folders.")
    ],
    wandb: Annotated[str, typer.Option(metavar="[ENTITY/]PROJECT", help="Where to send them.")],
) -> None:
    """Send finished runs to W&B, and keep their links."""
    from check_metrics.table import make_console
    from harness.recipe.project import Project
    from harness.reports.publishing import Publisher
    from harness.runs.folder import VERDICT_FILE, RunFolderError, find_folders

    publisher = Publisher(Project(), wandb, make_console())
    found = []
    for folder in folders:
        if not (inside := find_folders(folder)):
            raise RunFolderError(f"There is no run folder, with a {VERDICT_FILE}, under {folder}.")
        found += inside
    raise typer.Exit(0 if publisher.publish(found) else EXIT_CODES["incomplete"])
