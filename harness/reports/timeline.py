"""A store's runs as lines of verdicts: one line a recipe on the base branch, and the rest aside."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from check_metrics.errors import ConvergeError, did_you_mean
from harness.reports.nights import nights_of
from harness.runs.store import Store, StoredRun

# Runs with any other trigger, such as those that record a baseline, say nothing of a branch.
JUDGING_TRIGGERS = ("nightly", "pr", "local")
_USUAL_BASES = ("main", "master")


class ReportError(ConvergeError):
    """A report cannot be made as it was asked for."""


@dataclass(frozen=True)
class Line:
    """One recipe's verdicts by night, oldest first. A verdict is known by its first attempt.

    `hardware` is set only for a recipe that runs on several classes in one night.
    """

    recipe: str
    hardware: str | None
    runs: dict[date, list[StoredRun]]

    @property
    def name(self) -> str:
        return f"{self.recipe} on {self.hardware}" if self.hardware else self.recipe

    @cached_property
    def standing(self) -> dict[date, StoredRun]:
        return {night: standing_of(runs) for night, runs in self.runs.items()}

    def before(self, run: StoredRun) -> Iterator[tuple[date, StoredRun]]:
        """Earlier verdicts with their nights, newest first."""
        count = self._places.get(run.id)
        if count is None:
            count = sum(other.started < run.started for _, other in self._counted)
        return (self._counted[index] for index in reversed(range(count)))

    def last_green(self, run: StoredRun) -> StoredRun | None:
        return next((other for _, other in self.before(run) if other.status == "pass"), None)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {run.id: place for place, (_, run) in enumerate(self._counted)}

    @cached_property
    def _counted(self) -> list[tuple[date, StoredRun]]:
        """What came after a failure that stands does not count."""
        return [
            (night, run)
            for night, runs in self.runs.items()
            for run in runs
            if run.started <= self.standing[night].started
        ]


@dataclass(frozen=True)
class Timeline:
    """The lines hold nightly runs. In a store that has none, they hold those started by hand."""

    base: str | None
    is_nightly: bool
    lines: list[Line]
    aside: list[StoredRun]  # the other verdicts, oldest first
    everything: list[StoredRun]  # reruns and baseline runs too, oldest first
    night_of: Callable[[StoredRun], date]

    @cached_property
    def ids(self) -> set[str]:
        return {run.id for run in self.everything}

    @cached_property
    def nights(self) -> list[date]:
        return sorted({night for line in self.lines for night in line.runs})


def read_timeline(store: Store, base: str | None = None) -> Timeline:
    """`base` is the branch to follow: by default main, master, or the one with most runs."""
    everything = store.runs()[::-1]
    verdicts = [run for run in everything if not run.attempt and run.trigger in JUDGING_TRIGGERS]
    if base is not None and base not in (known := {run.branch for run in verdicts if run.branch}):
        hint = did_you_mean(base, known) or " `converge history --json` shows each run's branch."
        raise ReportError(f"The store has no run from the branch {base!r}.{hint}")
    base = base or _likely_base([run for run in verdicts if run.trigger == "nightly"] or verdicts)
    # CI often checks out a bare commit, so a night with no branch is the base's.
    followed = [run for run in verdicts if run.trigger == "nightly" and run.branch in (base, None)]
    is_nightly = bool(followed)
    followed = followed or [run for run in verdicts if run.branch == base]
    night_of = nights_of(followed).of
    taken = {run.id for run in followed}
    aside = [run for run in verdicts if run.id not in taken]
    return Timeline(base, is_nightly, _lines(followed, night_of), aside, everything, night_of)


def same_code(one: StoredRun, other: StoredRun) -> bool:
    return one.commit is not None and (
        (one.commit, one.edits, one.fingerprint) == (other.commit, other.edits, other.fingerprint)
    )


def _likely_base(runs: list[StoredRun]) -> str | None:
    counts = Counter(run.branch for run in runs)
    usual = [name for name in _USUAL_BASES if name in counts]
    return usual[0] if usual else max(counts, key=counts.__getitem__, default=None)


def _lines(runs: list[StoredRun], night_of: Callable[[StoredRun], date]) -> list[Line]:
    dated = sorted(((night_of(run), run) for run in runs), key=lambda pair: pair[0])
    classes = {(run.recipe, night, run.hardware) for night, run in dated if run.hardware}
    per_night = Counter((recipe, night) for recipe, night, _ in classes)
    split = {recipe for (recipe, _), count in per_night.items() if count > 1}
    lines: dict[tuple[str, str], dict[date, list[StoredRun]]] = defaultdict(dict)
    for night, run in dated:
        hardware = (run.hardware or "") if run.recipe in split else ""
        lines[run.recipe, hardware].setdefault(night, []).append(run)
    return [Line(name, hardware or None, lines[name, hardware]) for name, hardware in sorted(lines)]


def standing_of(runs: list[StoredRun]) -> StoredRun:
    """The last verdict, except that in CI starting the same code again undoes no failure."""
    last = runs[-1]
    if last.trigger == "local":
        return last
    return next((r for r in reversed(runs) if r.status == "fail" and same_code(r, last)), last)
