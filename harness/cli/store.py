"""`converge store load`, `distrust` and `trust`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from check_metrics import SourceError
from check_metrics.table import plain
from check_metrics.verdict import EXIT_INVALID

RunId = Annotated[str, typer.Argument(metavar="ID", help="As `converge history` shows it.")]


def load(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FOLDER]...", help="Searched for run folders. Your own by default."
        ),
    ] = None,
) -> None:
    """Load run folders into the store. Loading one twice changes nothing."""
    from harness.recipe.project import Project
    from harness.runs.folder import VERDICT_FILE, RunFolderError, find_folders, read_folder
    from harness.runs.store import open_store

    project = Project()
    store, loaded, refused = open_store(project), 0, 0
    found = []
    for folder in folders or [project.home / "runs"]:
        if not (inside := find_folders(folder)):
            raise RunFolderError(f"There is no run folder, with a {VERDICT_FILE}, under {folder}.")
        found += inside
    for run_dir in found:
        try:
            store.save(*read_folder(run_dir))
            loaded += 1
        except (RunFolderError, SourceError) as error:
            print(plain(f"converge: {error}"), file=sys.stderr)
            refused += 1
    print(f"Loaded {loaded} of {loaded + refused} runs.")
    raise typer.Exit(EXIT_INVALID if refused else 0)


def distrust(
    run: RunId, reason: Annotated[str, typer.Option(help="Why, for `converge history`.")]
) -> None:
    """Keep a run out of baselines made from stored nights."""
    print(f"Run {_set_distrust(run, reason)} is no longer trusted.")


def trust(run: RunId) -> None:
    """Undo `distrust`."""
    print(f"Run {_set_distrust(run, None)} is trusted again.")


def _set_distrust(prefix: str, reason: str | None) -> str:
    from harness.recipe.project import Project
    from harness.runs.store import open_store

    store = open_store(Project())
    run_id = store.full_id(prefix)
    store.set_distrust(run_id, reason)
    return run_id
