"""What changed between a green run and a red one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.runs.record import RunRecord
from harness.runs.store import Store

# The others plant faults, run other commits, or stop after a comparison's few steps.
_WHOLE_RUNS = ("nightly", "pr", "local", "baseline")


class PackageChange(NamedTuple):
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Changes:
    green: RunRecord
    red: RunRecord
    packages: list[PackageChange] | None  # None if those of either run are unknown

    @property
    def code(self) -> bool:
        return (self.green.commit, self.green.edits) != (self.red.commit, self.red.edits)

    @property
    def recipe(self) -> bool:
        """Whether the runs trained with different settings, overrides included."""
        return self.green.fingerprint != self.red.fingerprint

    @property
    def hardware(self) -> bool:
        return self.green.hardware != self.red.hardware

    def to_dict(self) -> dict[str, Any]:
        return {
            "green": self.green.id,
            "commits": [self.green.commit, self.red.commit],
            "code": self.code,
            "recipe": self.recipe,
            "hardware": self.hardware,
            "packages": self.packages and [change._asdict() for change in self.packages],
        }


def what_changed(green: RunRecord, red: RunRecord) -> Changes:
    known = _comparable(green.packages, red.packages)
    return Changes(green, red, changed_packages(green.packages, red.packages) if known else None)


def since_last_green(record: RunRecord, store: Store) -> Changes | None:
    """Compares with the recipe's last pass, on the same branch if it has one. None if none."""
    passes = [
        run
        for run in store.runs(record.recipe, status="pass", overridden=False)
        if run.started < record.started and run.trigger in _WHOLE_RUNS
    ]
    if not passes:
        return None
    green = next((run for run in passes if run.branch == record.branch), passes[0])
    return what_changed(store.records([green.id])[0], record)


def changed_packages(before: Mapping[str, str], after: Mapping[str, str]) -> list[PackageChange]:
    """Empty if the two lists cannot be compared."""
    if before == after or not _comparable(before, after):
        return []
    names = sorted({name for name, _ in before.items() ^ after.items()})
    return [PackageChange(name, before.get(name), after.get(name)) for name in names]


def _comparable(before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    """An empty list is unknown. One without `python` is from 0.1.0, and lists the harness's."""
    return bool(before and after) and ("python" in before) == ("python" in after)
