"""The framing of a TensorBoard event file: length, checksum, payload, checksum."""

import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder

Ints = NDArray[np.int64]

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
    with path.open("rb") as file:
        while offset < size:
            file.seek(offset)
            data = file.read(min(wanted, size - offset))
            bounds, checksums, needed = _split(data)
            if checksums:
                edges = np.array(bounds, np.int64)
                batch = Batch(data + _PADDING, offset, edges[:-1] + _HEADER.size, edges[1:] - 4)
                stored = rows_at(batch.data, batch.ends, 4).view("<u4").ravel()
                wrong = np.flatnonzero(stored != _masked(np.array(checksums, np.uint32)))
                if not wrong.size:
                    yield batch
                    offset, wanted = offset + bounds[-1], _BATCH_BYTES
                    continue
                first = wrong[0]
                if first:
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


def _split(data: bytes) -> tuple[list[int], list[int], int | None]:
    """The records' bounds and checksums, and the size of the next; None if its header is bad."""
    bounds = [0]
    checksums: list[int] = []
    sizes: dict[bytes, int] = {}
    position, end = 0, len(data)
    # This loop is most of the reader's time, hence the literals for the framing's 12 and 4 bytes.
    while True:
        header = data[position : position + 12]
        size = sizes.get(header)
        if size is None:
            if len(header) < _HEADER.size:
                return bounds, checksums, _FRAMING
            length, stored = _HEADER.unpack(header)
            if stored != _masked(np.array([crc32c(header[:8])], np.uint32))[0]:
                return bounds, checksums, None
            size = sizes[header] = length + _FRAMING
        following = position + size
        if following > end:
            return bounds, checksums, size
        checksums.append(crc32c(data[position + 12 : following - 4]))
        bounds.append(position := following)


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


def rows_at(data: bytes, starts: Ints, width: int) -> NDArray[np.uint8]:
    """A matrix of the `width` bytes at each start."""
    rows: NDArray[np.uint8] = sliding_window_view(np.frombuffer(data, np.uint8), width)[starts]
    return rows
