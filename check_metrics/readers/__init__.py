"""Reads what trainers already write. Each format is one module with `read(path, recorder)`."""

import os
from pathlib import Path

from check_metrics.errors import SourceError, did_you_mean
from check_metrics.history import History
from check_metrics.readers.formats import FORMATS, read_file
from check_metrics.readers.recorder import Recorder

__all__ = ["FORMATS", "load"]


def load(
    source: str | os.PathLike[str], *, format: str | None = None, step_key: str | None = None
) -> History:
    """The history in a file or a folder. `format` and `step_key` settle what cannot be told."""
    return record(source, format=format, step_key=step_key).history()


def record(
    source: str | os.PathLike[str], *, format: str | None = None, step_key: str | None = None
) -> Recorder:
    """All that a source logged, before restarts and repeats are settled."""
    if format is not None and format not in FORMATS:
        raise SourceError(
            f"There is no format {format!r}.{did_you_mean(format, FORMATS)} "
            f"The formats are {', '.join(FORMATS)}."
        )
    name = os.fspath(source)
    if not name or "\0" in name:
        raise SourceError(f"{name!r} is not a path. Name a file or a folder of logs.")
    path = Path(name)
    try:
        return read_file(path, format, step_key)
    except OSError as error:
        raise SourceError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
