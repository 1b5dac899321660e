"""Reads what trainers already write. Each format is one module with `read(path, recorder)`."""

import os
from collections.abc import Iterable
from pathlib import Path

from check_metrics.errors import Advice, Setting, SourceError, did_you_mean
from check_metrics.history import History
from check_metrics.readers.formats import FORMATS, ReadOptions, read_file, read_pipe
from check_metrics.readers.recorder import Recorder, printable
from check_metrics.readers.runs import broken_ending_around, lies_in
from check_metrics.readers.services import is_address, read_address

__all__ = ["FORMATS", "load"]


def load(
    source: str | os.PathLike[str],
    *,
    format: str | None = None,
    step_key: str | None = None,
    patterns: Iterable[str] = (),
    within: str | os.PathLike[str] | None = None,
) -> History:
    """The history in a file, in a folder, or at a wandb:// or mlflow:// address.

    `format` and `step_key` settle what cannot be told. `patterns` are regular expressions for
    the metric lines of a console log: the group `step` holds the step, and the others metrics.

    No link is followed out of the folder `within`, since it may lead to another run's metrics.
    For a folder, that is the folder itself unless given. A caller that gives `within` answers
    for how the run ended. Otherwise a folder of `converge run` is asked, for `History.problems`.
    """
    logged = record(source, format=format, step_key=step_key, patterns=patterns, within=within)
    return logged.history()


def record(
    source: str | os.PathLike[str],
    *,
    format: str | None = None,
    step_key: str | None = None,
    patterns: Iterable[str] = (),
    within: str | os.PathLike[str] | None = None,
) -> Recorder:
    """All that a source logged, before restarts and repeats are settled."""
    options = read_options(format, step_key, patterns)
    name = os.fspath(source)
    if not name or "\0" in name:
        raise SourceError(f"{name!r} is not a path. Name a file or a folder of logs.")
    path = Path(name)
    try:
        if is_address(name):
            return read_address(name, step_key)
        return _read(path, options, None if within is None else Path(within))
    except FileNotFoundError as error:
        missing = Path(error.filename or path)
        message = f"{missing} does not exist.{_nearest(missing)}"
    except OSError as error:
        message = f"Cannot read {error.filename or path}: {error.strerror}."
    except SourceError as error:
        raise SourceError(error.reworded(printable)) from None
    raise SourceError(printable(message))


def read_options(format: str | None, step_key: str | None, patterns: Iterable[str]) -> ReadOptions:
    """Raises SourceError if no source could be read so."""
    if format is not None and format not in FORMATS:
        raise SourceError(
            f"There is no format {format!r}.{did_you_mean(format, FORMATS)} "
            f"The formats are {', '.join(FORMATS)}."
        )
    patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns or ())
    if not patterns:
        return ReadOptions(format, step_key)
    if format not in (None, "console"):
        raise SourceError(
            Advice("Patterns read console logs. Leave out ", Setting.FORMAT, f" {format}.")
        )
    from check_metrics.readers.console.safe_regex import compiled

    compiled(patterns)
    return ReadOptions("console", step_key, patterns)


def _read(path: Path, options: ReadOptions, within: Path | None) -> Recorder:
    if within and not lies_in(path, within):
        raise SourceError(f"{path} links out of {within}, so it may be another run's.")
    if path.is_dir():
        from check_metrics.readers.folders import read_folder

        recorder = read_folder(path, options, within or path)
    else:
        recorder = (read_pipe if path.is_fifo() else read_file)(path, options)
    if within:
        recorder.problems.clear()
        recorder.unproven_ending = None
    elif not recorder.problems and (ending := broken_ending_around(path)):
        recorder.problems.append(ending)
    return recorder


def _nearest(missing: Path) -> str:
    try:
        hint = did_you_mean(missing.name, (path.name for path in missing.parent.iterdir()))
    except OSError:
        hint = ""
    return hint or " Name a file or a folder of logs."
