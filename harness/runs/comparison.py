"""What `converge compare` found for one recipe. The record of the head's run holds it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from check_metrics.names import Stage
from check_metrics.verdict import Status
from harness.runs.usage import Cost

Finding = Literal["identical", "rounding", "changed", "unrepeatable"]
Expectation = Literal["same", "no-worse"]
CHECK = "trains as the base does"  # what a stored comparison is called among checks


class _Part(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class SideFacts(_Part):
    commit: str | None = None
    working_tree: bool = False
    is_edited: bool = False  # The working tree had changes that `commit` lacks.
    overrides: list[str] = []
    run_dir: str | None = None


class Move(_Part):
    """A metric at the first point where it moved further than rounding does."""

    metric: str
    step: int
    stage: Stage | None
    base: float
    head: float
    size: float  # the difference, as a share of the base's value


class SavedDifference(_Part):
    file: str
    key: str  # of a tensor or another value in it, if it is not the whole file
    how: str


class Where(_Part):
    """What moved first. The parameters that moved furthest beyond their noise come first."""

    parameters: list[str] = []
    module: str | None = None
    ranks: list[int] = []
    lines: dict[str, list[int]] = {}  # by file, the changed lines that ran there
    # The first and last line of each of the module's methods, by the path that they ran under.
    source: list[tuple[str, int, int]] = Field(default=[], exclude=True)


class TensorMove(_Part):
    """One quantity of one parameter, at the step where the sides' tensors first differ."""

    parameter: str
    quantity: Literal["weights", "gradient", "clipped gradient", "update"]
    size: float  # the norm of the difference, as a share of the base's norm
    excess: float  # the difference over what noise explains, so over 1 if it moved


class PackageDifference(_Part):
    name: str
    base: str | None  # its version, or None where a side lacks it
    head: str | None
    blamed: bool = False


class StoredTrace(_Part):
    """Enough of the accepted commit's short run to compare it with the same run on later nights."""

    key: str  # of the acceptance and the settings that it holds for
    packages: dict[str, str]
    ran_on: str | None
    logged: dict[str, dict[int, float]]
    # By parameter and by step, their norms.
    gradients: dict[str, dict[int, float]]
    updates: dict[str, dict[int, float]]

    @property
    def parameters(self) -> list[str]:
        return list(self.gradients)


class CurvePair(_Part):
    """One metric on both sides, for a plot. `allowed` is the difference that rounding explains."""

    metric: str
    steps: list[int]
    base: list[float]
    head: list[float]
    allowed: list[float]


class SeedDifference(_Part):
    """The head's value less the base's, over paired seeds, with its interval."""

    metric: str
    first_step: int
    last_step: int
    base: float
    difference: float
    low: float
    high: float
    margin: float
    outcome: str


class Change(_Part):
    """A commit whose first steps differ from those of the commit before it."""

    commit: str
    subject: str
    first_step: int
    stage: Stage | None
    metrics: list[str]
    weights_moved: bool | None
    untried: list[str] = []  # just before it. They do not run, so the change may be theirs.
    blamed: list[PackageDifference] = []  # Their new versions change training, whatever else does.


class Comparison(_Part):
    """It is true only if it passed. `finding` is None if the sides could not be compared."""

    recipe: str
    status: Status = "incomplete"
    finding: Finding | None = None
    first_step: int | None = None
    stage: Stage | None = None
    metrics: list[str] = []  # that moved, the earliest first
    not_executed: dict[str, list[int]] = {}  # changed lines, by file
    runs: int = 0  # launches
    feature: str | None = None  # that was switched on to reach the change

    base: SideFacts = SideFacts()
    head: SideFacts = SideFacts()
    expect: Expectation = "same"
    seed: int = 0
    last_step: int | None = None  # up to which the finding holds
    same_sides: bool = False  # so nothing was launched
    change_ran: bool | None = None  # None if nothing that changed needs a test
    compared: int = 0  # metrics
    as_printed: bool = False  # Only logged figures of a few digits were there to compare.
    saved_files: int = 0  # that were compared
    saved: list[SavedDifference] = []
    unseen: list[str] = []  # what the finding does not cover, apart from `not_executed`
    moves: list[Move] = []
    # For `changed`, whether any tensor moved beyond its noise. Otherwise, whether by even a bit.
    weights_moved: bool | None = None  # None if the probe saw no optimizer
    parameters: int = 0  # that were compared
    where: Where | None = None
    causes: list[str] = []  # what moved first, in sentences
    tensors: list[TensorMove] = []  # of every parameter, in the optimizer's order
    size: float | None = None  # how far the whole raw gradient is off at `first_step`, as a share
    waived: str | None = None  # for a control, the known difference that lets it pass
    logged_only: list[str] = []  # for a control, the metrics that moved though no tensor did
    guards: dict[str, list[str]] = {}  # by file, the conditions that `not_executed` waits for
    came: list[str] = []
    went: list[str] = []
    commits: list[Change] = []  # between the sides, which a nightly found to change training
    packages: list[PackageDifference] = []
    # Of a change, if the packages differ and runs could tell.
    to_blame: Literal["code", "packages", "both"] | None = None
    cost: Cost = Cost()
    stored: StoredTrace | None = None  # which each night hands on to the next
    since_stored: bool = False  # The finding is of the accepted commit, then and now.
    pairs: int = 0
    seeds_say: str | None = None
    differences: list[SeedDifference] = []
    curves: list[CurvePair] = []
    problems: list[str] = []
    notes: list[str] = []
    log_tail: list[str] = []  # of a side that crashed
    quarantine: str | None = None
    reproduce: str = ""
    files: list[str] = []  # of the tree, which the head ran or read

    def __bool__(self) -> bool:
        return self.status == "pass"

    @property
    def lines_not_executed(self) -> int:
        return sum(map(len, self.not_executed.values()))

    def summary(self) -> dict[str, Any]:
        """What commands print as JSON."""
        return self.model_dump(mode="json", exclude={"curves", "stored", "tensors", "files"})
