"""What the store lists: runs, nights and notices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from check_metrics.verdict import Status
from harness.runs.comparison import CHECK as COMPARISON_CHECK
from harness.runs.record import Origin
from harness.runs.verification import CHECK as VERIFICATION_CHECK

# What kept a run from passing. With "baseline", its comparison may have failed as well. An
# "assertion" is a suite's test or a verification, which only a planned night repeats.
Blame = Literal["comparison", "baseline", "assertion", "other"]
_SUITE_TEST = re.compile(r"\S+\.py::\S+")
_BASELINE_CHECK = re.compile(r"\s*(matches|near|not_below|not_above)_baseline\s*\(")


@dataclass(frozen=True)
class StoredRun:
    """A line of a listing. The store's `records` and `history` give the rest."""

    id: str
    recipe: str
    started: datetime
    status: Status
    seed: int
    attempt: int
    whole: bool
    overridden: bool
    fingerprint: str
    trigger: str
    hardware: str | None
    commit: str | None
    branch: str | None
    edits: str | None
    seconds: float
    gpu_hours: float
    distrusted: str | None
    night: str | None = None
    origin: Origin | None = None
    untracked: str | None = None  # one path to a line
    blame: Blame | None = None
    committed: datetime | None = None

    @property
    def untracked_files(self) -> frozenset[str]:
        return frozenset(self.untracked.split("\n") if self.untracked else ())


@dataclass(frozen=True)
class Night:
    """One nightly run of a whole suite. `planned` gives each recipe's hardware class."""

    id: str
    suite: str
    started: datetime
    branch: str | None
    commit: str | None
    planned: Mapping[str, str | None]


@dataclass(frozen=True)
class Notice:
    """Says that `channel` has been told of the failure that began with the run `first_red`."""

    first_red: str
    channel: str
    recipe: str
    issue: int | None = None


def is_suite_test(check: str) -> bool:
    return bool(_SUITE_TEST.fullmatch(check))


def blame_of(record: Mapping[str, Any]) -> Blame | None:
    """`record` is the JSON of a run's record. The result is None for a pass."""
    if record["status"] == "pass":
        return None
    red = [c["check"] for c in record["checks"] if c["status"] != "pass" and not c.get("advisory")]
    own = [check for check in red if check != COMPARISON_CHECK]
    if VERIFICATION_CHECK in own or any(map(is_suite_test, own)):
        return "assertion"
    if record["problems"] or not red or not all(map(_BASELINE_CHECK.match, own)):
        return "other"
    return "baseline" if own else "comparison"
