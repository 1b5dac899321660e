"""What a record keeps of why its run looks as it does."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, FiniteFloat

MAX_TEXT = 1000


def _storable(text: str) -> str:
    """A metric's name can be anything, and must not keep its record from being saved."""
    return text.encode(errors="backslashreplace").decode()[:MAX_TEXT]


Text = Annotated[str, AfterValidator(_storable)]

Direction = Literal[
    "above",
    "below",
    "not finite",
    "stopped",  # it was logged at first, and then no more
    "parted",  # from a control run, which takes no baseline to see
    "absent",  # the baseline has it, and the run never logged it
    "new",  # the run logged it, and the baseline's runs did not
]


class Departure(BaseModel):
    """A metric that left the range of the baseline's runs."""

    metric: Text
    step: int
    direction: Direction
    progress: FiniteFloat | None = None  # the share of the run before `step`, on the metric's axis
    checked: bool = False  # a check that reads it failed
    attempt: int | None = None  # the one that shows it, where the attempts together do not
    # Over the steps where it is first plain: the run's mean, and the range of the baseline runs'.
    window: tuple[int, int] | None = None
    value: FiniteFloat | None = None
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None


class Explanation(BaseModel):
    # A stored record opens whole, even with keys that we no longer write.
    model_config = ConfigDict(extra="allow")

    departures: list[Departure] = []  # the earliest first; then parted, absent and new metrics
    timings: list[Departure] = []  # kept apart, since they move with the machine's load
    compared: int = 0  # how many metrics
    baseline_runs: int = 0
    obstacle: Text | None = None  # why nothing could be compared
    notes: list[Text] = []
