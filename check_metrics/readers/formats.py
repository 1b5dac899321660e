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
    "json": "json_document",
    "jsonl": "json_lines",
    "csv": "table",
    "monitor": "monitor",
    "columns": "columns",
    "console": "console",
}
FORMATS = tuple(_MODULES)

_SUFFIXES = {
    **{".wandb": "wandb", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"},
    **{".csv": "csv", ".tsv": "csv", ".log": "console", ".out": "console", ".txt": "console"},
}
_UNREADABLE = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text. Save it as UTF-8",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "is compressed. Unpack it first",
    (b"PK\x03\x04",): "is a workbook or a zip archive. Save it as CSV, or unpack it",
    (b"version https://git-lfs",): "is a Git LFS pointer. Fetch the file with `git lfs pull`",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*(\{\s*["}]|\[\s*\d|\]\s*$))')
# An event file opens with a short record, whose payload begins with the wall time.
_EVENTS_START = re.compile(rb"..\0{6}....\x09", re.DOTALL)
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
    for marks, problem in _UNREADABLE.items():
        if start.startswith(marks):
            raise SourceError(f"{path} {problem}.")
    recorder = Recorder(step_key, patterns)
    if format == "wandb" and start.lstrip(b"\xef\xbb\xbf").startswith(b"{"):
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
    """Telling the format takes a second look, which a pipe does not give."""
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
    if start.startswith(b":W&B"):
        return "wandb"
    if _EVENTS_START.match(start):
        return "tensorboard"
    named = format_by_name(path)
    return named if named in ("tensorboard", "wandb") else None


def _text_format(path: Path, step_key: str | None) -> str | None:
    """None stands for a console log, if it is anything: its metrics may come after megabytes."""
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS).lstrip()
    named = format_by_name(path)
    if not head:
        return "jsonl"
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
