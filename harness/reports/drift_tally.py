"""Drift over all recipes, in brief. It holds no records, so a worker can hand it back."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Self

from check_metrics.english import counted
from check_metrics.statistics.shift_scan import MIN_NIGHTS
from harness.reports.drift import Drift, RecipeDrift, Status
from harness.runs.changes import PackageChange


@dataclass(frozen=True)
class Brief:
    name: str
    recipe: str
    series: str
    headline: str
    since: date
    packages: list[PackageChange]
    others: int

    @classmethod
    def of(cls, name: str, found: list[Drift]) -> Self:
        newest = max(found, key=lambda drift: drift.since)
        about = (newest.series.name, newest.headline, newest.since, newest.packages)
        return cls(name, newest.recipe, *about, others=len(found) - 1)


@dataclass
class Tally:
    statuses: Counter[Status] = field(default_factory=Counter)
    briefs: list[Brief] = field(default_factory=list)  # of the findings that are not undone
    in_part: int = 0  # recipes that were looked at, but have a series that is too short

    def add(self, recipe: RecipeDrift) -> None:
        self.statuses[recipe.status] += 1
        if recipe.status != "too few nights":
            self.in_part += not all(each.series.is_long_enough for each in recipe.watched)
        # One regression shows in several checks, so quality gets one line, and step time another.
        for is_time in (False, True):
            found = [
                drift
                for drift in recipe.drifts
                if not drift.undone and (drift.series.check is None) == is_time
            ]
            if found:
                self.briefs.append(Brief.of(recipe.line.name, found))

    def __iadd__(self, other: Self) -> Self:
        self.statuses += other.statuses
        self.briefs += other.briefs
        self.in_part += other.in_part
        return self

    @property
    def sentence(self) -> str:
        short = self.statuses["too few nights"]
        looked = self.statuses.total() - short
        if not looked:
            return f"Not looked for, since no recipe has {MIN_NIGHTS} comparable nights."
        found = f"Found in {self.statuses['drift']} of" if self.briefs else "None found in"
        rest = f" {short} more {'has' if short == 1 else 'have'} too few nights." if short else ""
        part = f" In {self.in_part} of them, a check has too few nights." if self.in_part else ""
        return f"{found} {counted(looked, 'recipe')}.{part}{rest}"
