"""The record of one run: what `verdict.json` and the store hold."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from check_metrics.verdict import CheckResult, Status, Verdict
from harness.runs.comparison import Comparison
from harness.runs.curves.sketch import Sketch
from harness.runs.explanation import Explanation
from harness.runs.verification import Verification

FORMAT_VERSION = 1

# Only "nightly" runs can enter the history that other runs are judged against.
Trigger = Literal["local", "pr", "nightly", "baseline", "audit", "bisect", "compare", "verify"]
# Of a run that `backfill` stored. "undated" means that its files give no believable date.
Origin = Literal["backfilled", "undated"]


class OwnAccount(BaseModel):
    """What is known of one run apart from the others in its verdict, so it can be judged again."""

    problems: list[str] = []
    results: list[CheckResult] = []  # of checks that do not read the history
    reader_notes: list[str] = []
    notes: list[str] = []
    control_dirs: dict[str, str] = {}  # the run folder of each control


class RunRecord(BaseModel):
    """Attempts that were judged together each carry their joint verdict."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    id: str = Field(pattern=r"^[0-9a-f]{32}$")
    recipe: str = Field(max_length=200)
    status: Status
    checks: list[CheckResult]
    problems: list[str]
    notes: list[str]
    false_alarm: float | None
    seed: int = Field(ge=0, lt=2**31)
    overrides: list[str]
    reproduce: str
    run_dir: str
    whole: bool  # it ended well and reached its final step
    attempt: int = Field(ge=0, lt=2**31)  # 0 for the first, then each rerun
    judged_with: list[str]  # the ids of the other attempts in its verdict
    fingerprint: str = Field(max_length=64)  # of what the recipe trained, overrides included
    trigger: Trigger
    hardware: str | None = Field(max_length=60)
    commit: str | None = Field(max_length=64)
    branch: str | None
    edits: str | None = Field(max_length=64)
    untracked: list[str] = []  # code and settings that the commit lacks, and the run could read
    committed: AwareDatetime | None = None  # when its commit was made
    origin: Origin | None = None
    started: AwareDatetime
    seconds: float
    gpu_hours: float
    log_tail: list[str]
    packages: dict[str, str]
    sketch: Sketch = Field(default_factory=Sketch)  # its curves, band and thresholds, for plots
    links: dict[str, str] = {}  # where else the run can be seen, such as {"wandb": url}
    cause: str | None = None  # a short fixed label, if the run did not end well
    infrastructure: bool = False  # the cluster lost it, so it says nothing about the commit
    quarantine: str | None = None  # its reason and last day, if one was in force
    explanation: Explanation | None = None  # of a run that did not pass
    night: str | None = Field(default=None, max_length=64)  # the plan or suite call that ran it
    ran_on: str | None = None  # the model of GPU, or else of CPU
    peak_memory: int | None = None  # in bytes, of all its processes on one node
    logged_memory: dict[str, float] = {}  # the peak of each such metric, in its own unit
    comparison: Comparison | None = None  # of which this run was the head
    verification: Verification | None = None
    own: OwnAccount | None = None

    def own_account(self) -> OwnAccount:
        """A record of the first release has only its verdict to go by."""
        problems = [] if self.whole else self.problems or ["The run did not end well."]
        return self.own or OwnAccount(problems=problems, notes=self.notes)

    @property
    def verdict(self) -> Verdict:
        return Verdict(
            tuple(self.checks), tuple(self.problems), tuple(self.notes), self.false_alarm
        )

    def summary(self) -> dict[str, Any]:
        """What commands print as JSON."""
        kept_apart = {"format_version", "packages", "sketch", "own", "comparison", "verification"}
        compared = {"comparison": self.comparison.summary()} if self.comparison is not None else {}
        if self.verification is not None:
            compared["verification"] = self.verification.summary()
        return self.model_dump(mode="json", exclude=kept_apart) | compared


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    """The fields of a record that hold its verdict."""
    return {
        "status": verdict.status,
        "checks": list(verdict.checks),
        "problems": list(verdict.problems),
        "notes": list(verdict.notes),
        "false_alarm": verdict.false_alarm,
    }
