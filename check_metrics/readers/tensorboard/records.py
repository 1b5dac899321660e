"""The framing of a TensorBoard event file: length, checksum, payload, checksum."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_HEADER = struct.Struct("<QI")
_FRAMING = _HEADER.size + 4
_BATCH_BYTES = 2**21
# Lets vectorised code read a record's opening fields without minding where the batch ends.
_PADDING = bytes(32)


class Batch(NamedTuple):
    """Whole records with sound checksums. `starts` and `ends` bound the payloads in `data`."""

    data: bytes
    offset: int
    starts: Ints
    ends: Ints


def batches(path: Path, recorder: Recorder) -> Iterator[Batch]:
    # What a live writer adds from now on belongs to the next read.
    size = path.stat().st_size
    offset, wanted = 0, _BATCH_BYTES
    sizes: dict[bytes, int] = {}
    with path.open("rb") as file:
        while offset < size:
            file.seek(offset)
            data = file.read(min(wanted, size - offset))
            bounds, needed = _split(data, sizes)
            if len(bounds) > 1:
                edges = np.fromiter(bounds, np.int64, len(bounds))
                batch = Batch(data + _PADDING, offset, edges[:-1] + _HEADER.size, edges[1:] - 4)
                wrong = _wrong_checksums(batch)
                if not wrong.size:
                    yield batch
                    offset, wanted = offset + bounds[-1], _BATCH_BYTES
                    continue
                if first := wrong[0]:
                    yield batch._replace(starts=batch.starts[:first], ends=batch.ends[:first])
                _end_at(path, file, offset + bounds[first], offset + bounds[first + 1], recorder)
            elif needed is None:
                _end_at(path, file, offset, offset + _HEADER.size, recorder)
            elif len(data) == wanted and offset + needed <= size:
                wanted = needed
                continue
            else:
                recorder.cut_off(path, f"byte {offset}")
            return


def _split(data: bytes, sizes: dict[bytes, int]) -> tuple[list[int], int | None]:
    """The records' bounds, and the size of the next; None if its header is bad.

    `sizes` remembers the headers that were verified, since a file has few different ones.
    """
    bounds = [0]
    position = 0
    while True:
        # The only loop that runs once a record, so it is left by exception and not by a test.
        with suppress(KeyError):
            while True:
                position += sizes[data[position : position + 12]]
                bounds.append(position)
        if position > len(data):
            return bounds[:-1], position - bounds[-2]
        header = data[position : position + _HEADER.size]
        if len(header) < _HEADER.size:
            return bounds, _FRAMING
        length, stored = _HEADER.unpack(header)
        if stored != _masked(np.array([crc32c(header[:8])], np.uint32))[0]:
            return bounds, None
        sizes[header] = length + _FRAMING


def _wrong_checksums(batch: Batch) -> Ints:
    # The checksum of an empty payload is 0.
    checksums = np.zeros(len(batch.starts), np.uint32)
    for records, payloads in by_size(batch.data, batch.starts, batch.ends):
        checksums[records] = np.fromiter(map(crc32c, as_bytes(payloads)), np.uint32, len(records))
    stored = rows_at(batch.data, batch.ends, 4).view("<u4").ravel()
    return np.flatnonzero(stored != _masked(checksums))


def _masked(checksums: NDArray[np.uint32]) -> NDArray[np.uint32]:
    masked: NDArray[np.uint32] = (checksums >> 15 | checksums << 17) + np.uint32(0xA282EAD8)
    return masked


def _end_at(path: Path, file: BinaryIO, start: int, end: int, recorder: Recorder) -> None:
    """A bad record that runs into zeros up to the file's end was torn by a crash, not damaged."""
    file.seek(end - 4)
    if any(block.strip(b"\0") for block in iter(partial(file.read, _BATCH_BYTES), b"")):
        raise damage_error(path, start, "has a wrong checksum")
    recorder.cut_off(path, f"byte {start}")


def damage_error(path: Path, offset: int, fault: str) -> SourceError:
    cause = "is damaged" if offset else "is damaged, or is no TensorBoard event file"
    return SourceError(
        f"{path} {cause}: the record at byte {offset} {fault}. "
        "Copy the file again, or move it away."
    )


def rows_at(data: bytes, starts: Ints, width: int) -> Bytes:
    """A matrix of the `width` bytes at each start."""
    windows = np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))
    return windows[starts].view(np.uint8).reshape(-1, width)


def by_size(data: bytes, starts: Ints, ends: Ints) -> Iterator[tuple[Ints, Bytes]]:
    """For each size but 0, which spans have it, and a matrix of their bytes."""
    sizes = ends - starts
    # numpy sorts narrow integers by radix.
    order = np.argsort(sizes.astype(np.min_scalar_type(sizes.max())), kind="stable")
    for spans in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        if size := int(sizes[spans[0]]):
            yield spans, rows_at(data, starts[spans], size)


def as_bytes(rows: Bytes) -> list[bytes]:
    listed: list[bytes] = rows.view(f"V{rows.shape[1]}").ravel().tolist()
    return listed
