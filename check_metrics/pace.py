"""How often a metric is logged, and so which of its gaps are holes.

A metric is logged either at an interval, which may change in mid-run, or at irregular steps, as
episode returns are. At an interval, one missing point is a hole. At irregular steps, a gap is a
hole if it is far longer than the metric's other gaps.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from heapq import nlargest
from itertools import groupby, pairwise
from operator import sub

# A metric that is logged by the clock has uneven gaps, with no point missing from them.
JITTER = 1.5
# This many equal gaps in a row establish an interval.
_STRETCH = 3
# With fewer gaps than this, we cannot tell a hole from a long gap.
_MIN_IRREGULAR = 8
# A gap is compared with this many on each side of it.
_NEARBY = 20
# The two longest gaps may be holes themselves, so the third sets the scale.
_RANK = 3
# A gap may pass that scale by this many times the scale's distance from the median.
_SPREADS = 4
# A share of the window that is too small to matter to a mean.
_SMALL_SHARE = 0.05
# Episodes have grown if this many gaps after a place are, on average, twice those before it.
_SIDE = 60
# The pause at such a place may last this many of the later gaps, but only this share of the run.
_ENVIRONMENTS = 32
_LONGEST_PAUSE = 0.1


class Pace:
    """Gap `i` follows step `i`. Gap -1 comes before the first step, and the last one is open."""

    def __init__(self, steps: Iterable[int]) -> None:
        self.steps = list(steps)
        self.gaps: list[int] = list(map(sub, self.steps[1:], self.steps))

    @cached_property
    def is_irregular(self) -> bool:
        """Whether three gaps in a row all differ, mostly or for a long while."""
        gaps = self.gaps
        if len(gaps) < _MIN_IRREGULAR:
            # A few points are irregular if they fit no interval. Step 1 is often logged besides.
            gaps = gaps[1:] if self.steps[0] <= 1 else gaps
            return len(set(gaps)) >= max(2, len(gaps) - 1) and 2 * math.gcd(*gaps) < min(gaps)
        if len(set(gaps)) < 3:
            return False
        usual = commonest(gaps)
        # A hole makes a gap a multiple of the usual one. Many other gaps are episodes' lengths.
        if sum(gap % usual > 0 for gap in set(gaps)) >= _MIN_IRREGULAR:
            return True
        differ = [a != b != c != a for a, b, c in zip(gaps, gaps[1:], gaps[2:], strict=False)]
        longest = max((len(list(run)) for differs, run in groupby(differ) if differs), default=0)
        return 2 * sum(differ) >= len(differ) or longest > _MIN_IRREGULAR

    def longest_gap(self, index: int) -> int:
        """The interval at this gap. At irregular steps, the longest that it may be."""
        nearby = self.gaps[max(index - _NEARBY, 0) : index + 1 + _NEARBY]
        if self.is_irregular:
            ordered = sorted(nearby)
            long, middle = ordered[-self._rank], ordered[len(ordered) // 2]
            return max(long + _SPREADS * (long - middle), self._always_allowed)
        # Where the interval changes, the longer one holds between the two.
        starts, ends, intervals = self._stretches
        before, after = bisect_right(starts, index) - 1, bisect_right(ends, index)
        around = intervals[max(before, 0) : after + 1]
        usual = commonest(nearby)
        return max([*around, usual]) if not around or usual < JITTER * max(around) else max(around)

    def is_hole(self, index: int) -> bool:
        gap = self.gaps[index]
        if self.is_irregular:
            is_long = gap > self._always_allowed and gap > self.longest_gap(index)
            return is_long and not self._is_pause_as_episodes_grow(index)
        return gap > self._shortest and gap >= JITTER * self.longest_gap(index)

    def is_due_by(self, step: int, window: int = 0) -> bool:
        """Whether a run that got to `step` would have logged the metric again."""
        return self.steps[-1] + self._allowed(len(self.gaps), window) <= step

    def first_hole(self, start: int, end: int) -> tuple[int, int, int] | None:
        """The first and last step of a hole between `start` and `end`, and the gap allowed."""
        steps = self.steps
        for index in range(bisect_left(steps, start) - 1, bisect_right(steps, end)):
            is_inner = 0 <= index < len(self.gaps)
            if is_inner and not self.is_hole(index):
                continue
            first = max(start, steps[index] + 1) if index >= 0 else start
            last = min(end, steps[index + 1] - 1) if index < len(self.gaps) else end
            if last - first + 1 >= (allowed := self._allowed(index, end - start)):
                return first, last, allowed
        return None

    def _is_pause_as_episodes_grow(self, index: int) -> bool:
        """When all environments start longer episodes at once, none ends for a whole episode."""
        before = self.gaps[max(index - _SIDE, 0) : index]
        after = self.gaps[index + 1 : index + 1 + _SIDE]
        if min(len(before), len(after)) < _MIN_IRREGULAR:
            return False
        earlier, later = sum(before) / len(before), sum(after) / len(after)
        longest = min(_ENVIRONMENTS * later, _LONGEST_PAUSE * (self.steps[-1] - self.steps[0]))
        return later >= 2 * earlier and self.gaps[index] <= longest

    def _allowed(self, index: int, window: int) -> int:
        """Episode lengths have long tails, so a gap that is small in the window may be longer."""
        allowed = self.longest_gap(index)
        if not self.is_irregular or self._always_allowed < 3 * self._shortest:
            return allowed
        small = int(_SMALL_SHARE * window)
        # With many environments, the first episodes all take long to end.
        return max(allowed, small if index < 0 else min(small, 3 * allowed))

    @property
    def _rank(self) -> int:
        return _RANK if len(self.gaps) >= _MIN_IRREGULAR else 1

    @cached_property
    def _shortest(self) -> int:
        return min(self.gaps)

    @cached_property
    def _always_allowed(self) -> int:
        return int(JITTER * nlargest(self._rank, self.gaps)[-1])

    @cached_property
    def _stretches(self) -> tuple[list[int], list[int], list[int]]:
        """Where each stretch of equal gaps starts and ends, and its interval."""
        starts, ends, intervals = [], [], []
        end = 0
        for gap, run in groupby(self.gaps):
            start, end = end, end + len(list(run))
            if end - start >= _STRETCH:
                starts.append(start)
                ends.append(end)
                intervals.append(gap)
        return starts, ends, intervals


def commonest(gaps: Sequence[int]) -> int:
    """On a tie it is the smallest gap, since that asks for the most evidence."""
    counts = Counter(gaps)
    return min(counts, key=lambda gap: (-counts[gap], gap), default=1)


def logging_interval(steps: Iterable[int]) -> int:
    """The commonest gap between steps."""
    return commonest([later - earlier for earlier, later in pairwise(steps)])
