"""Which recipes were due and left no result, and which have been taken out of their suite."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from itertools import pairwise
from statistics import median_low
from typing import Literal

from harness.reports.timeline import Line, Timeline
from harness.runs.store import Night

Absence = Literal["missing", "retired"]
# Where no plan says so, a green recipe that is overdue for this many nights was taken out.
RETIRED_AFTER_NIGHTS = 7
_GAPS_FOR_PACE = 5


class Attendance:
    """Stored nights say what was due. Where there are none, a recipe's own pace does.

    `recipes` are the names that the project has now, or none if that is unknown.
    """

    def __init__(self, timeline: Timeline, recipes: Collection[str] = ()) -> None:
        self._timeline = timeline
        # A store may be read away from its recipes.
        self._recipes = recipes if any(line.recipe in recipes for line in timeline.lines) else ()
        self._ran: dict[date, set[str]] = defaultdict(set)
        for line in timeline.lines:
            for night, run in line.standing.items():
                if run.origin != "undated":
                    self._ran[night].add(line.recipe)
        self._with_plan = {night for night, _ in timeline.planned}
        nights = sorted(self._ran.keys() | self._with_plan) or timeline.nights
        self.last_night = nights[-1]
        self._ages = {night: age for age, night in enumerate(reversed(nights))}
        self._plans: dict[str, list[Night]] = defaultdict(list)  # by recipe, oldest first
        self._latest: dict[str, Night] = {}  # by suite
        for _, plan in timeline.planned:
            self._latest[plan.suite] = plan
            for recipe in plan.planned:
                self._plans[recipe].append(plan)

    def age_of(self, night: date) -> int:
        """How many nights have come since."""
        return self._ages.get(night, 0)

    @property
    def never_ran(self) -> list[str]:
        """Those that the last night of a suite planned, and that have no run at all."""
        planned = {recipe for plan in self._latest.values() for recipe in plan.planned}
        return sorted(planned - {line.recipe for line in self._timeline.lines})

    def absence_of(self, line: Line) -> Absence | None:
        night, last = next(reversed(line.runs)), line.state.runs[-1]
        plans = [
            plan
            for plan in self._plans[line.recipe]
            if line.hardware in (None, plan.planned[line.recipe])
        ]
        if not plans:
            return self._by_pace(line, self.age_of(night))
        suites, latest = {plan.suite for plan in plans}, plans[-1]
        if not any(line.recipe in self._latest[suite].planned for suite in suites):
            dropped = max(self._latest[suite].started for suite in suites)
            return "retired" if last.started < dropped else self._by_pace(line, self.age_of(night))
        tried = {run.night for run in (*line.state.runs, *line.set_aside)}
        if latest.id not in tried and last.started < latest.started:
            return "missing"
        # The rest of its suite may since have been run without a plan.
        later = (day for day in self._ages if day > night and day not in self._with_plan)
        return self._by_pace(
            line, sum(not self._ran[day].isdisjoint(latest.planned) for day in later)
        )

    def _by_pace(self, line: Line, nights_missed: int) -> Absence | None:
        recent = [self.age_of(night) for night in list(line.runs)[-_GAPS_FOR_PACE - 1 :]]
        # The usual number of nights from one of its runs to the next: 7 for a weekly recipe.
        pace = max(median_low([older - newer for older, newer in pairwise(recent)] or [1]), 1)
        if (overdue := nights_missed - pace) < 0:
            return None
        is_deleted = bool(self._recipes) and line.recipe not in self._recipes
        may_retire = is_deleted or not line.state.is_red
        return "retired" if may_retire and overdue >= RETIRED_AFTER_NIGHTS else "missing"
