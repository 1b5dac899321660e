"""Just enough of protobuf's wire format to find fields, and where in the file they lie.

The TensorBoard reader needs those positions, which protobuf libraries do not give.
"""

from collections.abc import Iterator
from typing import NamedTuple

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class Span(NamedTuple):
    start: int
    end: int


def fields(data: bytes, span: Span | None = None) -> Iterator[tuple[int, Span]]:
    """The number of each field of the message in `span`, and the span of its value."""
    position, end = span or (0, len(data))
    while position < end:
        key, start = varint(data, position)
        kind = key & 7
        if kind == _BYTES:
            size, start = varint(data, start)
            position = start + size
        elif kind == _VARINT:
            position = varint(data, start)[1]
        elif kind in (_FIXED64, _FIXED32):
            position = start + (8 if kind == _FIXED64 else 4)
        else:
            raise WireError
        if position > end:
            raise WireError
        yield key >> 3, Span(start, position)


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = shift = 0
    for byte in data[position : position + 10]:
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
        shift += 7
    raise WireError


def integer(data: bytes, span: Span | None) -> int:
    """An int64 field, which is 0 when absent."""
    value = varint(data, span.start)[0] % 2**64 if span else 0
    return value - 2**64 if value >= 2**63 else value


def text(data: bytes, span: Span | None) -> str:
    return data[span.start : span.end].decode(errors="replace") if span else ""


def members(data: bytes, span: Span | None) -> dict[int, Span]:
    """The fields of a message that repeats none. An absent message has none."""
    return dict(fields(data, span)) if span else {}
