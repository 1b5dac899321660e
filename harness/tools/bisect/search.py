"""The search itself: from the runs so far to the next ones, or to its conclusion.

It launches nothing, so the command and the benchmark drive the same code. Running the commit at
the median of the posterior is Horstein's rule (1963, "Sequential transmission using noiseless
feedback"). Entry i of a posterior is position i + 1, and position 0 is the good end.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from check_metrics.statistics.posterior import Positions, first_bad
from check_metrics.statistics.spread import Array
from harness.tools.bisect.defaults import DEFAULT_CONFIDENCE
from harness.tools.bisect.ends import EndScores, EndsFinding, compare_ends

# Each further run of a round tells less, since it is chosen before the others have answered.
DEFAULT_RUNS_AT_ONCE = 3
# A commit that matters is given up only once it has failed this many times more than it has run.
CHANCES = 2
# That the culprit shows within the first steps, if any commit does. Others may act only later.
CHANGING_PRIOR = 0.9
# What a run of a typical search gains, on the way to a leader and then in confirming it.
_BITS_A_RUN, _CONFIRMING_BITS_A_RUN = 1.0, 3.0
_GAP_IN_A_STRETCH = 0.1

Ending = Literal["culprit", "hidden", "same", "better", "unclear", "broken end"]


@dataclass(frozen=True)
class Axis:
    """A score, and its `direction`: 1 if higher is better, or else -1."""

    name: str
    direction: int
    has_bound: bool = True  # if not, its check is against a baseline, and any clear shift is red


@dataclass(frozen=True)
class Observation:
    """One run's scores by name. There are none if the commit did not run."""

    position: int
    values: dict[str, float]
    failing: frozenset[str] = frozenset()  # the scores whose checks failed


@dataclass(frozen=True)
class Span:
    """The first bad commit lies from position `first` to `last`, with this probability."""

    first: int
    last: int
    probability: float


@dataclass(frozen=True)
class Conclusion:
    ending: Ending
    span: Span | None = None
    better: tuple[Axis, ...] = ()


@dataclass
class Search:
    """Position 0 is the good end, and position `commits` the bad end."""

    commits: int
    axes: Sequence[Axis]
    confidence: float = DEFAULT_CONFIDENCE
    observations: list[Observation] = field(default_factory=list)
    # The axes on which the bad end is worse, once that is decided. The first is followed.
    worse: list[Axis] = field(default_factory=list)
    changing: Sequence[int] = ()  # the positions known to change the first steps

    def step(self, room: int, jobs: int | None = None) -> list[int] | Conclusion:
        """The positions to run next. `room` is how many fit at once, unless the user set `jobs`."""
        if not self.worse and (at_the_ends := self._at_the_ends(jobs or room)):
            return at_the_ends
        return self._between_the_ends(jobs or min(room, DEFAULT_RUNS_AT_ONCE))

    def posterior(self) -> Array:
        axis = self.worse[0]
        scored = [seen for seen in self.observations if axis.name in seen.values]
        positions = np.array([seen.position for seen in scored])
        chances = first_bad(positions, _oriented(scored, axis), self.commits)
        if 0 < len(self.changing) < self.commits:
            prior = np.full(
                self.commits, (1 - CHANGING_PRIOR) / (self.commits - len(self.changing))
            )
            prior[[position - 1 for position in self.changing]] = CHANGING_PRIOR / len(
                self.changing
            )
            chances = chances * prior / (chances @ prior)
        return chances

    def values_at(self, position: int, name: str) -> list[float]:
        there = (seen for seen in self.observations if seen.position == position)
        return [seen.values[name] for seen in there if name in seen.values]

    def span_so_far(self) -> Span | None:
        return shortest_span(self.posterior(), self.confidence) if self.worse else None

    def tally(self) -> tuple[Counter[int], Counter[int]]:
        """By position, the runs that gave a score, and those that did not."""
        scored, failed = Counter[int](), Counter[int]()
        for seen in self.observations:
            counts = self.worse[0].name in seen.values if self.worse else bool(seen.values)
            (scored if counts else failed)[seen.position] += 1
        return scored, failed

    def skipped(self) -> list[int]:
        scored, failed = self.tally()
        inner = (position for position in failed if 0 < position < self.commits)
        return sorted(position for position in inner if failed[position] > scored[position])

    def _at_the_ends(self, room: int) -> list[int] | Conclusion | None:
        scored, failed = self.tally()
        ends = (0, self.commits)
        for end in ends:
            if failed[end] >= scored[end] + CHANCES:
                return Conclusion("broken end", Span(end, end, 0))
        fewest, most = sorted(scored[end] for end in ends)
        # One run each comes first, so that an end which does not run costs little.
        if fewest < most or not most:
            return [end for end in ends for _ in range(max(most, 1) - scored[end])]
        comparison = self._compare(fewest)
        moved = [self.axes[index] for index in comparison.moved]
        if comparison.finding == "open":
            # In turns, so that a machine that changes over time weighs on both ends alike.
            return list(ends) * min(comparison.pairs_wanted, math.ceil(room / 2))
        if comparison.finding == "worse":
            self.worse = moved
            return None
        return Conclusion(comparison.finding, better=tuple(moved))

    def _compare(self, runs_each: int) -> EndsFinding:
        def at_ends(axis: Axis) -> EndScores:
            good, bad = (
                [s for s in self.observations if s.position == end and axis.name in s.values]
                for end in (0, self.commits)
            )
            fails_at_good, fails_at_bad = (
                2 * sum(axis.name in seen.failing for seen in end) > len(end) for end in (good, bad)
            )
            is_red = not axis.has_bound or (fails_at_bad and not fails_at_good)
            return EndScores(_oriented(good, axis), _oriented(bad, axis), is_red)

        return compare_ends([at_ends(axis) for axis in self.axes], runs_each)

    def _between_the_ends(self, room: int) -> list[int] | Conclusion:
        posterior, skipped = self.posterior(), self.skipped()
        scored, failed = self.tally()
        cell = likeliest_cell(posterior, skipped)
        if cell.probability < self.confidence:
            return next_positions(posterior, room, self.confidence, skipped, scored)
        if cell.first == cell.last:
            return Conclusion("culprit", cell)
        # A crash may have been chance, so what hides the culprit is tried once more.
        again = [p for p in range(cell.first, cell.last) if failed[p] < scored[p] + CHANCES]
        return again[:room] or Conclusion("hidden", cell)


def _oriented(observations: Sequence[Observation], axis: Axis) -> Array:
    """Higher is better, and NaN is the worst of all."""
    values = axis.direction * np.array([seen.values[axis.name] for seen in observations], float)
    return np.where(np.isfinite(values), values, -np.inf)


def next_positions(
    posterior: Array, room: int, confidence: float, skipped: Collection[int], ran: Collection[int]
) -> list[int]:
    """At evenly spaced quantiles: up to `room`, but no more than the search is likely to need."""
    is_bad = np.cumsum(posterior)[:-1]
    will_run = _chance_of_running(len(is_bad), skipped, ran)
    count = min(room, _runs_left(posterior, confidence, skipped))
    positions = []
    for quantile in np.arange(1, count + 1) / (count + 1):
        nearness = np.minimum(is_bad / quantile, (1 - is_bad) / (1 - quantile))
        positions.append(int(np.argmax(np.where(will_run > 0, nearness * will_run, -1))) + 1)
    return positions


def likeliest_cell(posterior: Array, skipped: Collection[int]) -> Span:
    """No run can tell a skipped commit from the next, so they form one cell."""
    lasts, chances = _cells(posterior, skipped)
    best = int(np.argmax(chances))
    return Span(int(lasts[best - 1]) + 1 if best else 1, int(lasts[best]), float(chances[best]))


def shortest_span(posterior: Array, confidence: float) -> Span:
    """The fewest consecutive commits that hold the first bad one with this confidence."""
    below = np.concatenate([[0], np.cumsum(posterior)])
    lasts = np.searchsorted(below, below + min(confidence, below[-1]))
    starts = np.flatnonzero(lasts < len(below))
    chances = below[lasts[starts]] - below[starts]
    best = np.lexsort((-chances, lasts[starts] - starts))[0]
    return Span(int(starts[best]) + 1, int(lasts[starts[best]]), min(float(chances[best]), 1.0))


def _cells(posterior: Array, skipped: Collection[int]) -> tuple[Positions, Array]:
    """The last position of each cell, and its probability."""
    lasts = np.delete(np.arange(1, len(posterior) + 1), [position - 1 for position in skipped])
    return lasts, np.diff(np.cumsum(posterior)[lasts - 1], prepend=0).clip(0, 1)


def _runs_left(posterior: Array, confidence: float, skipped: Collection[int]) -> int:
    chances = _cells(posterior, skipped)[1]
    entropy = -float(chances @ np.log2(chances.clip(1e-300)))
    doubt = math.log2(max((1 - chances.max()) / (1 - confidence), 1))
    return max(round(entropy / _BITS_A_RUN + doubt / _CONFIRMING_BITS_A_RUN), 1)


def _chance_of_running(count: int, skipped: Collection[int], ran: Collection[int]) -> Array:
    """Broken commits come in stretches, so runs keep away from those found, and between them."""
    chance = np.ones(count + 2)
    tried = sorted({0, count + 1, *skipped, *ran})
    for left, right in pairwise(tried):
        inner = np.arange(left + 1, right)
        for broken in {left, right}.intersection(skipped):
            chance[inner] *= np.abs(inner - broken) / (right - left)
        if left in skipped and right in skipped:
            chance[inner] *= _GAP_IN_A_STRETCH
    chance[list(skipped)] = 0
    return chance[1:-1]
