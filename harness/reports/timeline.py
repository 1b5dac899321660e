"""A store's runs as lines of verdicts: one line a recipe on the base branch, and the rest aside."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from check_metrics.errors import ConvergeError, did_you_mean
from harness.reports.nights import dates_of
from harness.reports.recipe_notes import RecipeNotes
from harness.runs.baselines.accepted import Acceptance
from harness.runs.state import State, by_branch, is_verdict, state_of
from harness.runs.store import Night, Store, StoredRun


class ReportError(ConvergeError):
    """A report cannot be made as it was asked for."""


@dataclass(frozen=True)
class Line:
    """The verdicts that make one recipe's state, by night and oldest first.

    `hardware` is set only for a recipe that runs on several classes in one night.
    """

    recipe: str
    hardware: str | None
    runs: dict[date, list[StoredRun]]
    state: State = field(default_factory=State)
    accepted: Sequence[Acceptance] = ()  # oldest first
    set_aside: Sequence[StoredRun] = ()  # the state says why each does not count

    @property
    def name(self) -> str:
        return f"{self.recipe} on {self.hardware}" if self.hardware else self.recipe

    @cached_property
    def standing(self) -> dict[date, StoredRun]:
        return {night: runs[-1] for night, runs in self.runs.items()}

    @property
    def since_accepted(self) -> dict[date, list[StoredRun]]:
        """The runs since an accepted change last ended a failure or renewed the baseline."""
        if (start := self.state.restarted) is None:
            return self.runs
        later = {night: [r for r in runs if r.started > start] for night, runs in self.runs.items()}
        return {night: runs for night, runs in later.items() if runs}

    @cached_property
    def dates(self) -> dict[str, date]:
        return {run.id: night for night, runs in self.runs.items() for run in runs}

    def before(self, run: StoredRun) -> Iterator[tuple[date, StoredRun]]:
        """Earlier verdicts with their nights, newest first."""
        runs = self.state.runs
        count = bisect_left(runs, (run.started, run.id), key=lambda one: (one.started, one.id))
        return ((self.dates[runs[index].id], runs[index]) for index in reversed(range(count)))

    def last_green(self, run: StoredRun) -> StoredRun | None:
        return next((other for _, other in self.before(run) if other.status == "pass"), None)


@dataclass(frozen=True)
class Timeline:
    """The lines hold nightly runs. In a store that has none, they hold those started by hand."""

    base: str | None
    is_nightly: bool
    lines: list[Line]
    aside: dict[str, list[StoredRun]]  # the verdicts of other branches, oldest first
    everything: list[StoredRun]  # reruns and baseline runs too, oldest first
    night_of: Callable[[StoredRun], date]
    planned: list[tuple[date, Night]]  # the base's stored nights, oldest first

    @cached_property
    def ids(self) -> set[str]:
        return {run.id for run in self.everything}

    @cached_property
    def nights(self) -> list[date]:
        """A planned night is among them even if nothing ran."""
        ran = {night for line in self.lines for night in line.runs}
        return sorted(ran.union(night for night, _ in self.planned)) if ran else []


def read_timeline(
    store: Store, base: str | None = None, notes: Mapping[str, RecipeNotes] | None = None
) -> Timeline:
    """`base` is the branch to follow: by default main, master, or the one with most runs."""
    everything = store.runs()[::-1]
    if base is not None and not any(run.branch == base for run in filter(is_verdict, everything)):
        known = {run.branch for run in filter(is_verdict, everything) if run.branch}
        hint = did_you_mean(base, known) or " `converge history --json` shows each run's branch."
        raise ReportError(f"The store has no run from the branch {base!r}.{hint}")
    branches = by_branch(everything, base)
    nights = [
        n for n in store.nights() if branches.is_nightly and n.branch in (branches.base, None)
    ]
    full = [run for run in branches.followed if run.trigger != "compare"]
    dates, accepted = dates_of(full, nights), {n: o.accepted for n, o in (notes or {}).items()}
    groups = _by_line(branches.followed, dates.of)
    states = {key: state_of(runs, accepted.get(key[0], ())) for key, runs in groups.items()}
    if set_aside := {run_id for state in states.values() for run_id in state.set_aside}:
        # A run that does not count must not open a night.
        dates = dates_of([run for run in full if run.id not in set_aside], nights)
    lines = []
    for (recipe, hardware), state in sorted(states.items()):
        runs: dict[date, list[StoredRun]] = {}
        for run in state.runs:
            runs.setdefault(dates.of(run), []).append(run)
        aside = [
            r for r in groups[recipe, hardware] if r.id in set_aside and r.trigger != "compare"
        ]
        if runs:
            by_date, its_own = dict(sorted(runs.items())), accepted.get(recipe, ())
            lines.append(Line(recipe, hardware or None, by_date, state, its_own, aside))
    planned = [(dates.of_nights[night.id], night) for night in nights]
    return Timeline(
        branches.base, branches.is_nightly, lines, branches.aside, everything, dates.of, planned
    )


def _by_line(
    runs: list[StoredRun], night_of: Callable[[StoredRun], date]
) -> dict[tuple[str, str], list[StoredRun]]:
    classes = {(run.recipe, night_of(run), run.hardware) for run in runs if run.hardware}
    per_night = Counter((recipe, night) for recipe, night, _ in classes)
    split = {recipe for (recipe, _), count in per_night.items() if count > 1}
    lines = defaultdict(list)
    for run in runs:
        lines[run.recipe, (run.hardware or "") if run.recipe in split else ""].append(run)
    return lines
