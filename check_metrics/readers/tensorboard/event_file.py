"""Decodes one TensorBoard event file into arrays.

Events of one tag differ only in their time, step and value. So one event of each shape is
parsed, and numpy reads all the others from the same positions.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from check_metrics.readers.recorder import Recorder
from check_metrics.readers.tensorboard.layout import STEP, WALL_TIME, Layout, Slot, layout_of
from check_metrics.readers.tensorboard.records import (
    Batch,
    Bytes,
    Ints,
    as_bytes,
    batches,
    by_size,
    damage_error,
    rows_at,
)
from check_metrics.readers.wire import WireError, fields, integer

Floats = NDArray[np.float64]

POINT = np.dtype([("time", "f8"), ("step", "i8"), ("value", "f8"), ("tag", "i4")])
# The tag of a point that stands for a request to purge.
PURGE = -1

_TIME_KEY, _STEP_KEY = 0x09, 0x10


class EventFile:
    """`points` are in logged order, and their `tag` is a value of `tags`."""

    def __init__(self, path: Path, recorder: Recorder) -> None:
        self.path = path
        self.tags: dict[str, int] = {}
        self.other_tags: set[str] = set()
        self.started = math.inf
        self._foreign_tags: set[str] = set()
        # A bytearray grows in place, where joining arrays would need the memory twice.
        decoded = bytearray()
        for batch in batches(path, recorder):
            decoded += self._decode(batch).tobytes()
        self.points = np.frombuffer(decoded, POINT)
        if foreign := [self.tags.pop(tag) for tag in self._foreign_tags & self.tags.keys()]:
            self.points = self.points[~np.isin(self.points["tag"], foreign)]

    def _decode(self, batch: Batch) -> NDArray[np.void]:
        times, steps, bodies = _openings(batch)
        found: list[tuple[Ints, Ints, Floats]] = []
        try:
            for events, same_size in by_size(batch.data, bodies, batch.ends):
                found += self._scalars(events, same_size)
            # Writers put the time and the step first, but protobuf allows any order.
            for event in np.flatnonzero(_may_be_reordered(batch, bodies)):
                payload = batch.data[batch.starts[event] : batch.ends[event]]
                times[event], steps[event] = _time_and_step(payload)
        except WireError:
            raise damage_error(self.path, _first_unparsed(batch), "is not an event") from None
        if self.started == math.inf and (timed := times[times > 0]).size:
            self.started = float(timed[0])
        if not found:
            return np.empty(0, POINT)
        events, tags, values = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(events, kind="stable")
        events = events[order]
        points = np.empty(len(events), POINT)
        points["time"], points["step"] = times[events], steps[events]
        points["tag"], points["value"] = tags[order], values[order]
        return points

    def _scalars(self, events: Ints, bodies: Bytes) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The events, tags and values in bodies of one size."""
        while len(events):
            slots = [slot for _, slot in self._layout(bodies[0]).scalars]
            firsts, shape_of = _shapes(bodies, slots)
            layouts = [self._layout(bodies[first]) for first in firsts]
            # A shape counts only if the bytes left out of the comparison were its own values.
            fits = np.array([[slot for _, slot in each.scalars] == slots for each in layouts])
            done = fits[shape_of]
            for index, slot in enumerate(slots):
                tags = [
                    self.tags[layout.scalars[index][0]] if fit else 0
                    for layout, fit in zip(layouts, fits, strict=True)
                ]
                stored = bodies[done, slot.span.start : slot.span.end]
                yield events[done], np.array(tags)[shape_of[done]], _numbers(stored, slot)
            purges = events[done & np.array([each.starts_session for each in layouts])[shape_of]]
            yield purges, np.full(len(purges), PURGE), np.zeros(len(purges))
            events, bodies = events[~done], bodies[~done]

    def _layout(self, body: Bytes) -> Layout:
        layout = layout_of(body.tobytes())
        for tag, _ in layout.scalars:
            self.tags.setdefault(tag, len(self.tags))
        self.other_tags.update(layout.other_tags)
        self._foreign_tags.update(layout.foreign_tags)
        return layout


def _shapes(bodies: Bytes, slots: list[Slot]) -> tuple[Ints, Ints]:
    """Groups bodies that are equal outside `slots`: the first of each group, and each's group."""
    blanked = bodies.copy()
    for slot in slots:
        # A varint's top bits say where it ends, so they belong to the shape.
        blanked[:, slot.span.start : slot.span.end] &= 0x80 if slot.is_varint else 0
    keys = as_bytes(blanked)
    first_with: dict[bytes, int] = {}
    firsts = np.fromiter(map(first_with.setdefault, keys, range(len(keys))), np.int64, len(keys))
    distinct = np.fromiter(first_with.values(), np.int64)
    return distinct, np.searchsorted(distinct, firsts)


def _openings(batch: Batch) -> tuple[Floats, Ints, Ints]:
    """Each event's time and step, and where the rest of it starts. A zero is left unwritten."""
    data = np.frombuffer(batch.data, np.uint8)
    position = batch.starts.copy()
    timed = (data[position] == _TIME_KEY) & (position + 9 <= batch.ends)
    times = np.where(timed, rows_at(batch.data, position + 1, 8).view("<f8").ravel(), 0.0)
    position += 9 * timed
    steps, sizes = _varints(rows_at(batch.data, position + 1, 10))
    stepped = (data[position] == _STEP_KEY) & (position + 1 + sizes <= batch.ends)
    return np.nan_to_num(times), steps * stepped, position + (1 + sizes) * stepped


def _may_be_reordered(batch: Batch, bodies: Ints) -> NDArray[np.bool_]:
    """Whether the rest of an event is anything but one length-prefixed field."""
    lengths, sizes = _varints(rows_at(batch.data, bodies + 1, 5))
    is_prefixed = np.frombuffer(batch.data, np.uint8)[bodies] & 7 == 2
    is_usual: NDArray[np.bool_] = is_prefixed & (bodies + 1 + sizes + lengths == batch.ends)
    return ~is_usual


def _time_and_step(event: bytes) -> tuple[float, int]:
    parts = dict(fields(event))
    start, end = parts.get(WALL_TIME, (0, 0))
    time = struct.unpack_from("<d", event, start)[0] if end - start == 8 else 0.0
    return time if math.isfinite(time) else 0.0, integer(event, parts.get(STEP))


def _varints(rows: Bytes) -> tuple[Ints, Ints]:
    """The varint that opens each row, and its size."""
    values = np.zeros(len(rows), np.int64)
    sizes = np.zeros(len(rows), np.int64)
    goes_on = np.ones(len(rows), np.bool_)
    for index, column in enumerate(rows.T):
        values |= ((column & 127) * goes_on).astype(np.int64) << 7 * index
        sizes += goes_on
        goes_on &= column > 127
        if not goes_on.any():
            break
    return values, sizes


def _numbers(stored: Bytes, slot: Slot) -> Floats:
    if slot.is_varint:
        width = 8 if slot.encoding == "<i8" else 2
        stored = _varints(stored)[0].astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width]
    stored = np.ascontiguousarray(stored)
    if slot.encoding == "bfloat16":
        numbers = (stored.view("<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        numbers = stored.view(slot.encoding)
    with np.errstate(invalid="ignore"):
        return numbers.astype(np.float64).ravel()


def _first_unparsed(batch: Batch) -> int:
    start = 0
    with suppress(WireError):
        for start, end in zip(batch.starts.tolist(), batch.ends.tolist(), strict=True):
            layout_of(batch.data[start:end])
            _time_and_step(batch.data[start:end])
    return batch.offset + start - int(batch.starts[0])
