"""What judging a run yields."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from check_metrics.history import json_number

Status = Literal["pass", "suspect", "incomplete", "fail"]

EXIT_CODES: dict[Status, int] = {"pass": 0, "fail": 1, "incomplete": 3, "suspect": 4}
EXIT_INVALID = 2
_RANK: tuple[Status, ...] = ("pass", "suspect", "incomplete", "fail")


def worst(statuses: Iterable[Status]) -> Status:
    """The status of several checks or recipes. With none, nothing was checked."""
    return max(statuses, key=_RANK.index, default="incomplete")


def attempt_label(index: int) -> str:
    return f"Rerun {index}: " if index else ""


@dataclass(frozen=True)
class Reading:
    """The points of one metric that a check used. A lone number has no steps."""

    metric: str
    first_step: int | None
    last_step: int | None
    points: int

    def covers(self, step: int) -> bool:
        return (self.first_step or 0) <= step <= (self.last_step or 0)


@dataclass(frozen=True)
class BaselineEvidence:
    """One look of a baseline check: each attempt's mean over some steps, against the baseline's.

    Under `log`, `detectable_shift` is relative: 0.1 is 10%.
    """

    first_step: int
    last_step: int
    values: tuple[float, ...]
    runs: int
    low: float
    high: float
    deviations: float
    p_value: float
    detectable_shift: float
    log: bool

    @property
    def window(self) -> tuple[int, int]:
        return self.first_step, self.last_step

    @property
    def shift_text(self) -> str:
        shift = self.detectable_shift
        return f"{float(f'{100 * shift:.2g}'):g}%" if self.log else f"{shift:.2g}"


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check. It is true only if it passed."""

    check: str
    status: Status
    value: float | None = None
    margin: float | None = None
    message: str = ""
    readings: tuple[Reading, ...] = ()
    advisory: bool = False
    baseline: tuple[BaselineEvidence, ...] = ()
    parted_at: int | None = None  # the first step at which the run and its control differ
    decided_on: tuple[int, int] | None = None  # the first and last step of a baseline check's value
    # In `matches_baseline`, the look that decided, if it was not at the metric of `baseline`.
    other_look: BaselineEvidence | None = None

    def __bool__(self) -> bool:
        return self.status == "pass"

    @property
    def deciding_look(self) -> BaselineEvidence | None:
        """It is a look at the metric of the first reading."""
        if self.value is None:
            return self.other_look
        return next((look for look in self.baseline if look.window == self.decided_on), None)

    def to_dict(self) -> dict[str, Any]:
        return _json_safe(asdict(self))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Verdict:
    """`problems` are evidence missing from the run as a whole. `notes` change no status.

    A verdict is true only if it passed, so `assert check(...)` is a test.
    """

    checks: tuple[CheckResult, ...]
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    false_alarm: float | None = None  # stated where baseline checks gate

    @property
    def status(self) -> Status:
        gating = worst(result.status for result in self.checks if not result.advisory)
        return worst([gating, "incomplete" if self.problems else "pass"])

    def __bool__(self) -> bool:
        return self.status == "pass"

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "checks": [result.to_dict() for result in self.checks],
            "problems": list(self.problems),
            "notes": list(self.notes),
            "false_alarm": self.false_alarm,
        }


def _json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_json_safe(item) for item in value]
    return json_number(value) if isinstance(value, float) else value
