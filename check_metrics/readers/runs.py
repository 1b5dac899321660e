"""Several runs in one source are named, and never merged."""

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
