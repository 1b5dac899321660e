"""The framing of .wandb and .swanlab files: a header, then the blocks of a LevelDB log.

A record is split into chunks, which each have a checksum, a length and a type.
"""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder

HEADER_BYTES = 7
_BLOCK_BYTES = 32 * 1024
_CHUNK = struct.Struct("<IHB")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def header_of(path: Path) -> bytes:
    """Four letters, a magic number and a version. It is shorter if the writer died at once."""
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def records(path: Path, recorder: Recorder) -> Iterator[tuple[int, bytes]]:
    pieces: list[bytes] = []
    start = 0
    for offset, kind, data in _chunks(path):
        if data is None:
            recorder.cut_off(path, f"byte {start if pieces else offset}")
            return
        if (kind in (_MIDDLE, _LAST)) != bool(pieces):
            raise damage_error(path, offset, "is out of sequence")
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
            position = 0 if index else HEADER_BYTES
            while position < len(block) and position + _CHUNK.size <= _BLOCK_BYTES:
                offset = index * _BLOCK_BYTES + position
                header = block[position : position + _CHUNK.size].ljust(_CHUNK.size, b"\0")
                checksum, length, kind = _CHUNK.unpack(header)
                end = position + _CHUNK.size + length
                # The checksum covers the type, which is the header's last byte.
                checked = block[position + _CHUNK.size - 1 : end]
                if end > len(block) or zlib.crc32(checked) != checksum or kind > _LAST or not kind:
                    if not _was_torn(file, block, end, checked, checksum):
                        raise damage_error(path, offset, "has a wrong checksum")
                    yield offset, kind, None
                    return
                yield offset, kind, checked[1:]
                position = end
            if len(block) < _BLOCK_BYTES:
                return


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


def damage_error(path: Path, offset: int, fault: str) -> SourceError:
    return SourceError(
        f"{path} is damaged: the record at byte {offset} {fault}. Copy the file again, or export "
        "the run's history as CSV."
    )
