"""One metric's points in logged order: where they go back, and which of them survive."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress, count, islice
from operator import ge
from typing import NamedTuple

from check_metrics.history import Series
from check_metrics.readers.values import same, standing


class Track:
    """`rows` orders points across metrics. Neighbouring points of one step share a row."""

    __slots__ = ("rows", "steps", "values")

    def __init__(self) -> None:
        self.rows = array("q")
        self.steps = array("q")
        self.values = array("d")


class Purge(NamedTuple):
    """A writer's own request to discard what it logged from `step` on."""

    row: int
    step: int


class Rewind(NamedTuple):
    position: int
    row: int
    step: int
    previous_row: int
    previous_step: int


def find_non_rising(track: Track) -> list[int]:
    """The positions at which the step does not rise."""
    return list(compress(count(1), map(ge, track.steps, islice(track.steps, 1, None))))


def find_rewinds(track: Track, file_starts: Sequence[int]) -> list[Rewind]:
    """Where a later launch took this metric back. Lines that were printed twice do not count."""
    rows, steps, values = track.rows, track.steps, track.values
    rewinds: list[Rewind] = []
    known: Series = {}
    top = steps[0] - 1
    # Where the steps last went back, for as long as all since then repeats known values.
    replay: int | None = None

    def rewind(start: int, end: int) -> None:
        rewinds.append(Rewind(start, rows[start], steps[start], rows[start - 1], top))
        while known and next(reversed(known)) >= steps[start]:
            known.popitem()
        known.update(zip(steps[start:end], values[start:end], strict=True))

    for position, (step, value) in enumerate(zip(steps, values, strict=True)):
        if step > top:
            replay = None
        else:
            in_new_file = bisect_right(file_starts, rows[position]) > bisect_right(
                file_starts, rows[position - 1]
            )
            went_back = step < steps[position - 1]
            repeats = step in known and same(known[step], value)
            if went_back or (in_new_file and not repeats):
                replay = position
            if repeats and not (went_back and in_new_file):
                continue
            if replay is not None:
                rewind(replay, position)
                replay = None
        known[step] = value
        top = step
    # A rerun with the same seed repeats its values too, and may have died on the way.
    if replay is not None and (
        steps[replay] == next(iter(known)) or steps[replay] < steps[-1] < top
    ):
        rewind(replay, len(steps))
    return rewinds


class Survivors:
    """The points of a track that stand so far, in step order."""

    def __init__(self, track: Track, non_rising: list[int], rewinds: Sequence[Rewind]) -> None:
        self.rows = array("q")
        self.steps = array("q")
        self.values = array("d")
        self.replaced: list[int] = []
        # The NaN and infinite points that a restart dropped.
        self.non_finite: list[tuple[int, float]] = []
        self.late: list[Rewind] = []
        self._track = track
        self._rewinds = {rewind.position for rewind in rewinds}
        self._non_rising = non_rising
        self._position = 0

    def advance(self, row: float) -> None:
        """Takes in the points that were logged before `row`."""
        track = self._track
        end = bisect_left(track.rows, row, self._position)
        while (start := self._position) < end:
            if self.steps and track.steps[start] <= self.steps[-1]:
                self._revisit(start)
                self._position += 1
                continue
            index = bisect_right(self._non_rising, start)
            stop = min([end, *self._non_rising[index : index + 1]])
            self.rows += track.rows[start:stop]
            self.steps += track.steps[start:stop]
            self.values += track.values[start:stop]
            self._position = stop

    def finish(self) -> "tuple[array[int], array[float]]":
        """The steps and values that stand in the end. A track that only rises is not copied."""
        if not self._position and not self._non_rising:
            return self._track.steps, self._track.values
        self.advance(math.inf)
        return self.steps, self.values

    def _revisit(self, position: int) -> None:
        step, value = self._track.steps[position], self._track.values[position]
        index = bisect_left(self.steps, step)
        if self.steps[index] == step and position not in self._rewinds:
            if not same(self.values[index], value):
                self.values[index] = standing(self.values[index], value)
                self.replaced.append(step)
            return
        if position not in self._rewinds:
            # It came late. Rows stay in order, so it takes the row of the point that it precedes.
            self.rows.insert(index, self.rows[index])
            self.steps.insert(index, step)
            self.values.insert(index, value)
            return
        self.keep(index)
        self.rows.append(self._track.rows[position])
        self.steps.append(step)
        self.values.append(value)

    def mark_as_late(self, rewind: Rewind) -> None:
        """The step went back there with no restart, so the points before it stay."""
        self._rewinds.discard(rewind.position)
        if self.steps and rewind.step <= self.steps[-1]:
            self.late.append(rewind)

    def has_step(self, step: int) -> bool:
        index = bisect_left(self.steps, step)
        return index < len(self.steps) and self.steps[index] == step

    def upcoming(self, count: int) -> Sequence[int]:
        """The steps of the next points that were logged."""
        return self._track.steps[self._position : self._position + count]

    def is_in_row(self, row: int) -> bool:
        rows = self._track.rows
        index = bisect_left(rows, row)
        return index < len(rows) and rows[index] == row

    def is_logged_before(self, row: float) -> bool:
        rows = self._track.rows
        return self._position < len(rows) and rows[self._position] < row

    def carries_on(self) -> bool:
        """Whether the next point comes just when it was due."""
        return any(0 < s - self.steps[-1] <= self.interval() < math.inf for s in self.upcoming(1))

    def interval(self) -> float:
        """The widest of the last few gaps. With a single point it is unknown, so infinite."""
        recent = self.steps[-4:]
        return max(map(int.__sub__, recent[1:], recent), default=math.inf)

    def keep(self, points: int) -> None:
        if not math.isfinite(sum(self.values[points:])):
            dropped = zip(self.steps[points:], self.values[points:], strict=True)
            self.non_finite += [point for point in dropped if not math.isfinite(point[1])]
        self.truncate(points)

    def truncate(self, points: int) -> None:
        del self.rows[points:], self.steps[points:], self.values[points:]
