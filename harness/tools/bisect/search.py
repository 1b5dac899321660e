"""The search itself: from the runs so far to the next ones, or to its conclusion.

It launches nothing, so the command and the benchmark drive the same code.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from check_metrics.baseline.looks import Array
from check_metrics.statistics.posterior import first_bad
from harness.tools.bisect.defaults import DEFAULT_CONFIDENCE
from harness.tools.bisect.ends import EndScores, EndsFinding, compare_ends
from harness.tools.bisect.probes import Span, likeliest_cell, next_probes, shortest_span

# Each further probe of a round tells less, since it is chosen before the others have answered.
DEFAULT_PROBES_AT_ONCE = 3
# A commit that matters is given up only once it has failed this many times more than it has run.
CHANCES = 2
# That the culprit shows within the first steps, if any commit does. Others may act only later.
CHANGING_PRIOR = 0.9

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
        return self._between_the_ends(jobs or min(room, DEFAULT_PROBES_AT_ONCE))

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
            return next_probes(posterior, room, self.confidence, skipped, scored)
        if cell.first == cell.last:
            return Conclusion("culprit", cell)
        # A crash may have been chance, so what hides the culprit is tried once more.
        again = [p for p in range(cell.first, cell.last) if failed[p] < scored[p] + CHANCES]
        return again[:room] or Conclusion("hidden", cell)


def _oriented(observations: Sequence[Observation], axis: Axis) -> Array:
    """Higher is better, and NaN is the worst of all."""
    values = axis.direction * np.array([seen.values[axis.name] for seen in observations], float)
    return np.where(np.isfinite(values), values, -np.inf)
