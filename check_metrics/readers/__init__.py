"""Reads what trainers already write. Each format is one module with `read(path, recorder)`."""

import os
from pathlib import Path

from check_metrics.errors import SourceError, did_you_mean
from check_metrics.history import History
from check_metrics.readers.folders import read_folder
from check_metrics.readers.formats import FORMATS, read_file, read_pipe
from check_metrics.readers.recorder import Recorder, printable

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
        read = read_folder if path.is_dir() else read_pipe if path.is_fifo() else read_file
        return read(path, format, step_key)
    except FileNotFoundError as error:
        missing = Path(error.filename or path)
        message = f"{missing} does not exist.{_nearest(missing)}"
    except OSError as error:
        message = f"Cannot read {error.filename or path}: {error.strerror}."
    except SourceError as error:
        message = str(error)
    raise SourceError(printable(message))


def _nearest(missing: Path) -> str:
    try:
        hint = did_you_mean(missing.name, (path.name for path in missing.parent.iterdir()))
    except OSError:
        hint = ""
    return hint or " Name a file or a folder of logs."
