"""W&B's local files: the history records of a .wandb log, or an older wandb-history.jsonl.

They are read without the wandb package, so nothing here can reach the network.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from check_metrics.errors import Advice, Setting, SourceError
from check_metrics.readers import json_lines
from check_metrics.readers.leveldb_log import damage_error, header_of, records
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_rows
from check_metrics.readers.runs import several_runs_error
from check_metrics.readers.text import parse_json
from check_metrics.readers.values import number
from check_metrics.readers.wire import Span, WireError, fields, integer, members, text, varint

_HEADER = b":W&B\xe1\xbe\x00"

# Field numbers of wandb_internal.proto.
_HISTORY = 2
_ITEM, _STEP, _STEP_NUMBER = 1, 2, 1
_KEY, _NESTED_KEY, _BOOLEAN, _INTEGER, _NUMBER, _TEXT, _JSON, _VALUE_JSON = 1, 2, 4, 5, 6, 7, 8, 16


def read(path: Path, recorder: Recorder) -> None:
    record_rows(path, _rows(path, recorder), "byte", recorder)


def read_run(folder: Path, paths: list[Path], recorder: Recorder) -> None:
    """A resumed run has a new folder for each launch, and keeps the id in its file's name."""
    logs = [path for path in paths if path.suffix == ".wandb"]
    homes = {path.parent for path in logs}
    runs = defaultdict(list)
    for path in paths:
        if path in logs:
            runs[path.name].append(path)
        elif not homes & {path.parent, path.parent.parent}:
            runs[str(path)].append(path)
    started = {path: _started(path) for launches in runs.values() for path in launches}
    live = [run for run in runs.values() if any(started[path] is not None for path in run)]
    if len(live) > 1:
        apart = len({run[0].parent for run in live}) == len(live)
        raise several_runs_error(folder, [run[0].parent if apart else run[0] for run in live])
    for path in sorted(live[0] if live else started, key=lambda path: started[path] or 0):
        recorder.start_file()
        (read if path in logs else json_lines.read)(path, recorder)


def _started(path: Path) -> float | None:
    """The time of the first history row. None if there is no row."""
    if path.suffix != ".wandb":
        return 0 if path.stat().st_size else None
    for _, row in _rows(path, Recorder()):
        return number(row.get("_timestamp")) or 0
    return None


def _rows(path: Path, recorder: Recorder) -> Iterator[tuple[int, Row]]:
    if not _HEADER.startswith(header_of(path)):
        raise SourceError(
            Advice(
                f"{path} does not start as a .wandb file of version 0 does. If it is another kind "
                "of file, name that with ",
                Setting.FORMAT,
                ". If it is a newer one, export the history as CSV.",
            )
        )
    for offset, record in records(path, recorder):
        try:
            history = dict(fields(record)).get(_HISTORY)
            row = _row(record, history) if history else {}
        except (WireError, json.JSONDecodeError, struct.error):
            raise damage_error(path, offset, "cannot be decoded") from None
        if row:
            yield offset, row


def _row(record: bytes, history: Span) -> Row:
    row: dict[str, Any] = {}
    media = []
    for field, span in fields(record, history):
        if field == _STEP:
            row.setdefault("_step", integer(record, members(record, span).get(_STEP_NUMBER)))
        elif field == _ITEM:
            parts = list(fields(record, span))
            keys = [text(record, at) for part, at in parts if part in (_KEY, _NESTED_KEY)]
            row["/".join(keys)] = _value(record, dict(parts))
            if len(keys) > 1 and keys[-1] == "_type":
                media.append("/".join(keys[:-1]))
    if media:
        # An image or a histogram comes as several items, and its width is no metric.
        prefixes = tuple(f"{name}/" for name in media)
        row = {name: value for name, value in row.items() if not name.startswith(prefixes)}
        row.update(dict.fromkeys(media))
    return row


def _value(record: bytes, item: dict[int, Span]) -> Any:
    if span := item.get(_NUMBER):
        return struct.unpack("<d", record[span.start : span.end])[0]
    if span := item.get(_INTEGER):
        zigzag = varint(record, span.start)[0]
        return (zigzag >> 1) ^ -(zigzag & 1)
    if span := item.get(_BOOLEAN):
        return bool(integer(record, span))
    if span := item.get(_TEXT):
        return text(record, span)
    return parse_json(text(record, item.get(_JSON) or item.get(_VALUE_JSON)) or "null")
