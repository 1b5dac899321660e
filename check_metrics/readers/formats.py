"""Tells a file's format, and hands the file to its reader."""

import json
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from check_metrics.errors import Advice, Setting, SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.text import NoMetricsError, open_text, parse_json

# Modules are imported on use: pandas alone takes longer than a whole check may.
_MODULES = {
    "tensorboard": "tensorboard",
    "wandb": "wandb",
    "swanlab": "swanlab",
    "json": "json_document",
    "jsonl": "json_lines",
    "csv": "table",
    "parquet": "parquet",
    "monitor": "monitor",
    "columns": "columns",
    "console": "console",
}
FORMATS = tuple(_MODULES)

_SUFFIXES = {
    **{".wandb": "wandb", ".swanlab": "swanlab", ".parquet": "parquet"},
    **{".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"},
    **{".csv": "csv", ".tsv": "csv", ".log": "console", ".out": "console", ".txt": "console"},
}
_BINARY_STARTS = {
    # An event file opens with a short record, whose payload begins with the wall time.
    "tensorboard": rb"(?s)..\0{6}....\x09",
    "wandb": rb":W&B",
    "swanlab": rb":SWL",
    "parquet": rb"PAR1",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{\s*["}]|\[\s*\d|\]\s*$))')
_HEAD_CHARS = 2**20


class ReadOptions(NamedTuple):
    """What the user said of a source, where it cannot be told."""

    format: str | None = None
    step_key: str | None = None
    patterns: tuple[str, ...] = ()


def reader(format: str) -> ModuleType:
    return import_module(f"{__package__}.{_MODULES[format]}")


def format_by_name(path: Path) -> str | None:
    suffix = _SUFFIXES.get(path.suffix.lower())
    return suffix or ("tensorboard" if "tfevents" in path.name else None)


def read_file(path: Path, options: ReadOptions) -> Recorder:
    format, step_key, patterns = options
    with path.open("rb") as file:
        start = file.read(32)
    if start and not path.is_file():
        raise SourceError(f"{path} is a device. Name a file or a folder of logs.")
    recorder = Recorder(step_key, patterns)
    if format == "wandb" and format_by_name(path) == "jsonl":
        format = "jsonl"
    if format := format or _binary_format(path, start) or _text_format(path, step_key):
        reader(format).read(path, recorder)
        return recorder
    reader("console").read(path, recorder)
    if not recorder.tracks and not recorder.notes:
        raise NoMetricsError(
            Advice(
                f"{path} holds no metrics by step in any known form. If it is a console log, "
                "describe its metric lines with ",
                Setting.PATTERN,
                r" 'step (?P<step>\d+) loss (?P<loss>\S+)'. Or read the trainer's TensorBoard "
                "folder, .wandb file, trainer_state.json, JSON lines or CSV. To name the format, "
                "use ",
                Setting.FORMAT,
                ".",
            )
        )
    return recorder


def read_pipe(path: Path, options: ReadOptions) -> Recorder:
    """A pipe can be read only once, and we read a file twice, so it is copied first."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        try:
            return read_file(copy, options)
        except SourceError as error:
            message = error.reworded(lambda text: text.replace(str(copy), str(path)))
            raise SourceError(message) from None


def _binary_format(path: Path, start: bytes) -> str | None:
    by_content = (name for name, opening in _BINARY_STARTS.items() if re.match(opening, start))
    named = format_by_name(path)
    return next(by_content, named if named in _BINARY_STARTS else None)


def _text_format(path: Path, step_key: str | None) -> str | None:
    """None means that it may be a console log, whose metrics can come after megabytes."""
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS).lstrip()
    named = format_by_name(path)
    if not head:
        return "jsonl"
    if "\0" in head.strip("\0")[:100].partition("\n")[0]:
        raise SourceError(
            f"{path} is not UTF-8 text. Unpack it if it is compressed, or save it as CSV in UTF-8."
        )
    if head.startswith("version https://git-lfs"):
        raise SourceError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if _JSON_START.match(head):
        return _json_format(path, head, named, step_key)
    if reader("monitor").is_monitor(path):
        return "monitor"
    if named not in (None, "console"):
        return named
    from check_metrics.readers.rows import find_header

    header = find_header(head, step_key)
    if header and header.opens_table:
        return "csv"
    return "columns" if reader("columns").are_columns(head) else None


def _json_format(path: Path, head: str, named: str | None, step_key: str | None) -> str | None:
    first, _, rest = head.partition("\n")
    rest = rest.lstrip()
    if first.startswith("["):
        return "json"
    if not rest and named == "json" and '"series"' not in first:
        return "json"
    try:
        row = parse_json(first)
    except json.JSONDecodeError:
        opens_document = rest.startswith(('"', "}"))
        return "json" if opens_document or named == "json" else "jsonl"
    if rest:
        # A console log may open with its settings, as one line of JSON.
        return "jsonl" if rest.startswith("{") or named in ("json", "jsonl") else None
    from check_metrics.readers.rows import find_step_key, flatten

    is_row = isinstance(row.get("series"), list) or find_step_key(flatten(row, path), step_key)
    is_history = "log_history" in row or all(map(_is_series, row.values()))
    return "jsonl" if not is_history and (is_row or named == "jsonl") else "json"


def _is_series(logged: object) -> bool:
    return isinstance(logged, dict) and ("start_step" in logged or all(map(str.isdecimal, logged)))
