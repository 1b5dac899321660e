"""Errors for a source that holds several runs, and how a run of `converge run` ended."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from check_metrics.errors import SourceError

MAX_NAMED = 6


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (" and more" if len(names) > MAX_NAMED else "")


def several_runs_error(folder: Path, runs: Collection[Path]) -> SourceError:
    ordered = sorted(runs)
    names = listed([str(run.relative_to(folder)) for run in ordered])
    return SourceError(
        f"{folder} holds several runs: {names}. Name the one to read, as in {ordered[-1]}."
    )


def lies_in(path: Path, folder: Path) -> bool:
    """Whether the path is in the folder, once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def is_run_folder(folder: Path) -> bool:
    """Whether `converge run` made this folder. It writes recipe.yaml before the trainer starts."""
    try:
        with (folder / "recipe.yaml").open("rb") as file:
            return file.read(15) == b"format_version:"
    except OSError:
        return False


def broken_ending(run_folder: Path) -> str | None:
    """Why the metrics in a folder of `converge run` are not those of a whole run, if so."""
    try:
        record = json.loads((run_folder / "verdict.json").read_bytes())
        if record["whole"] is True:
            return None
        return " ".join([f"The run in {run_folder} did not finish.", *record["problems"][:1]])
    except FileNotFoundError:
        return f"The run in {run_folder} has no verdict.json: it is still running, or was killed."
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return f"The verdict.json in {run_folder} is damaged, so it is not known how the run ended."


def broken_ending_around(path: Path) -> str | None:
    """The same for a file or folder inside a run folder.

    A run with no verdict yet is let through, since its own script may be checking its logs.
    """
    home = next(filter(is_run_folder, path.resolve().parents), None)
    return broken_ending(home) if home and (home / "verdict.json").exists() else None
