"""What `converge verify` found for one recipe."""

from collections import Counter
from typing import Any

from pydantic import BaseModel, ConfigDict

from check_metrics.names import Stage
from check_metrics.verdict import CheckResult, Status
from harness.runs.comparison import Finding, Where

CHECK = "every control holds under every feature"  # what a stored one is called among checks
# How a command names the row with no feature, and the column with no control.
PLAIN, EFFECT = "plain", "effect"


class _Part(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class Cell(_Part):
    """One feature under one control. With no control, it asks whether the feature has an effect."""

    feature: str | None  # Several that are on together are joined by +.
    control: str | None
    set: dict[str, Any] = {}  # all of its overrides
    status: Status = "incomplete"
    finding: Finding | None = None
    first_step: int | None = None
    stage: Stage | None = None
    where: Where | None = None
    causes: list[str] = []  # what moved first, in sentences
    size: float | None = None  # how far the gradient moved at that step, as a share of it
    waived: str | None = None  # the reason of the known difference that lets it pass
    logged_only: list[str] = []  # metrics that moved, though the tensors did not
    problems: list[str] = []
    notes: list[str] = []
    log_tail: list[str] = []
    reproduce: str = ""

    @property
    def outcome(self) -> str:
        """Its status, with a waived pass told apart."""
        return "waived" if self.waived else self.status


class Cause(_Part):
    """Cells that did not pass, for what seems to be one reason. `example` is the plainest."""

    status: Status
    summary: str
    features: list[str | None]
    controls: list[str | None]
    cells: int
    example: Cell


class Verification(_Part):
    """It is true only if it passed."""

    recipe: str
    status: Status = "incomplete"
    causes: list[Cause] = []
    cells: list[Cell] = []
    problems: list[str] = []
    notes: list[str] = []
    uncovered: dict[str, str] = {}  # the stack's settings and controls that are left out, and why
    unused_waivers: list[str] = []
    commit: str | None = None
    seed: int = 0
    runs: int = 0  # launches
    quarantine: str | None = None
    reproduce: str = ""

    def __bool__(self) -> bool:
        return self.status == "pass"

    @property
    def tally(self) -> Counter[str]:
        return Counter(cell.outcome for cell in self.cells)

    @property
    def controls(self) -> list[str | None]:
        """The columns of its grid. None, for a feature's effect, comes first."""
        return sorted(dict.fromkeys(cell.control for cell in self.cells), key=bool)

    @property
    def rows(self) -> dict[str | None, dict[str | None, Cell]]:
        rows: dict[str | None, dict[str | None, Cell]] = {}
        for cell in self.cells:
            rows.setdefault(cell.feature, {})[cell.control] = cell
        return rows

    def as_check(self) -> CheckResult:
        said = [*self.problems, *(cause.summary for cause in self.causes[:3])]
        return CheckResult(CHECK, self.status, message=" ".join(said))

    def summary(self) -> dict[str, Any]:
        """What commands print as JSON."""
        return self.model_dump(mode="json")


class Preview(_Part):
    """What `converge verify` would run. A cell that differs takes a few more runs."""

    recipe: str
    cells: list[Cell]
    runs: int  # launches that are not in the cache
    cached: int
    seconds: float | None  # of training, as the cells' share of a full run's steps
    basis: str | None  # for the time of a full run: past runs, or its timeout
    gpu_hours: float | None
    uncovered: dict[str, str] = {}
    problems: list[str] = []  # why no cell would run
    notes: list[str] = []

    def summary(self) -> dict[str, Any]:
        """What commands print as JSON. No cell has a status yet."""
        cells = [cell.model_dump(mode="json") | {"status": None} for cell in self.cells]
        return self.model_dump(mode="json") | {"cells": cells}
