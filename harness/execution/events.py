"""What happens while runs are seen through. The terminal is one listener among others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from harness.execution.trial import Outcome
from harness.launchers.base import JobState
from harness.runs.plan import RunPlan


@dataclass(frozen=True)
class Launched:
    plan: RunPlan


@dataclass(frozen=True)
class Reached:
    """How far a live run has come."""

    steps: int
    latest: dict[str, float] = field(default_factory=dict)  # of the checked metrics
    seconds_left: float | None = None


@dataclass(frozen=True)
class Polled:
    plan: RunPlan
    state: JobState
    reached: Reached | None


@dataclass(frozen=True)
class Decided:
    outcome: Outcome


@dataclass(frozen=True)
class Notice:
    text: str
    weight: Literal["detail", "headline", "warning"] = "detail"


@dataclass(frozen=True)
class Idle:
    """Nothing is running any more."""


Event = Launched | Polled | Decided | Notice | Idle
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    pass
