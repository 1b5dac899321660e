"""W&B's local files: the history records of a .wandb log, or an older wandb-history.jsonl.

They are read without the wandb package, so nothing here can reach the network.
"""

import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from check_metrics.errors import Advice, Setting, SourceError
from check_metrics.readers import json_lines
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_rows
from check_metrics.readers.runs import several_runs_error
from check_metrics.readers.text import parse_json
from check_metrics.readers.values import number
from check_metrics.readers.wire import Span, WireError, fields, integer, members, text, varint

# After this header come LevelDB log blocks, whose chunks each have a checksum, length and type.
_HEADER = b":W&B\xe1\xbe\x00"
_BLOCK_BYTES = 32 * 1024
_CHUNK = struct.Struct("<IHB")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4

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
    for offset, record in _records(path, recorder):
        try:
            history = dict(fields(record)).get(_HISTORY)
            row = _row(record, history) if history else {}
        except (WireError, json.JSONDecodeError, struct.error):
            raise _damage_error(path, offset, "cannot be decoded") from None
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


def _records(path: Path, recorder: Recorder) -> Iterator[tuple[int, bytes]]:
    pieces: list[bytes] = []
    start = 0
    for offset, kind, data in _chunks(path):
        if data is None:
            recorder.cut_off(path, f"byte {start if pieces else offset}")
            return
        if (kind in (_MIDDLE, _LAST)) != bool(pieces):
            raise _damage_error(path, offset, "is out of sequence")
        if not pieces:
            start = offset
        pieces.append(data)
        if kind in (_FULL, _LAST):
            yield start, b"".join(pieces)
            pieces = []
    if pieces:
        recorder.cut_off(path, f"byte {start}")


def _chunks(path: Path) -> Iterator[tuple[int, int, bytes | None]]:
    """Each chunk's offset, type and data. The data is None for one that was cut off."""
    with path.open("rb") as file:
        for index, block in enumerate(iter(partial(file.read, _BLOCK_BYTES), b"")):
            position = 0 if index else _after_header(path, block)
            while position < len(block) and position + _CHUNK.size <= _BLOCK_BYTES:
                offset = index * _BLOCK_BYTES + position
                header = block[position : position + _CHUNK.size].ljust(_CHUNK.size, b"\0")
                checksum, length, kind = _CHUNK.unpack(header)
                end = position + _CHUNK.size + length
                # The checksum covers the type, which is the header's last byte.
                checked = block[position + _CHUNK.size - 1 : end]
                if end > len(block) or zlib.crc32(checked) != checksum or kind > _LAST or not kind:
                    if not _was_torn(file, block, end, checked, checksum):
                        raise _damage_error(path, offset, "has a wrong checksum")
                    yield offset, kind, None
                    return
                yield offset, kind, checked[1:]
                position = end
            if len(block) < _BLOCK_BYTES:
                return


def _after_header(path: Path, block: bytes) -> int:
    if not _HEADER.startswith(block[: len(_HEADER)]):
        raise SourceError(
            Advice(
                f"{path} does not start as a .wandb file of version 0 does. If it is another kind "
                "of file, name that with ",
                Setting.FORMAT,
                ". If it is a newer one, export the history as CSV.",
            )
        )
    return len(_HEADER)


def _was_torn(file: BinaryIO, block: bytes, end: int, checked: bytes, checksum: int) -> bool:
    """Whether a bad chunk is the last, and stops short or runs into the zeros a crash leaves."""
    if end > _BLOCK_BYTES:
        return False
    if end > len(block):
        # A length has no checksum of its own. It is what was damaged if less data fits.
        running = 0
        return all((running := zlib.crc32(bytes([b]), running)) != checksum for b in checked)
    rest = iter(partial(file.read, _BLOCK_BYTES), b"")
    return not block[end - 4 :].strip(b"\0") and not any(more.strip(b"\0") for more in rest)


def _damage_error(path: Path, offset: int, fault: str) -> SourceError:
    return SourceError(
        f"{path} is damaged: the record at byte {offset} {fault}. Copy the file again, or export "
        "the run's history as CSV."
    )
