"""What a bisection is likely to cost, what it may cost, and what its calls have spent so far."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from check_metrics import ConvergeError
from harness.execution.budget import Budget
from harness.execution.cost import Estimate, estimate, format_gpu_hours
from harness.files import read_stored, write_whole
from harness.launchers.local import LocalLauncher, usable_cores
from harness.launchers.node.hardware import visible_gpus
from harness.runs.record import RunRecord
from harness.tools.bisect.defaults import DEFAULT_CONFIDENCE, DEFAULT_MAX_RUNS
from harness.tools.bisect.ends import MIN_RUNS_EACH
from harness.tools.bisect.question import Question

STATE_FILE = "state.json"
# For a shift of three deviations, from benchmarks/bisect_rates.py.
_RUNS_AT_THE_ENDS, _RUNS_A_HALVING = 12, 2.6
MAX_CONFIDENCE = 0.9999
_ROUNDING = 1e-9


class CommitRun(BaseModel):
    """One try at a commit. A `lost` one cost something, but says nothing about the commit."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    commit: str | None
    outcome: Literal["scored", "failed", "lost", "compared"]
    run_dir: str | None = None  # None if the commit could not be set up
    seed: int | None = None
    values: dict[str, float] = {}
    failing: list[str] = []  # the scores whose checks failed
    reason: str | None = None
    runs: int = Field(default=1, ge=0)
    gpu_hours: float = Field(default=0.0, ge=0)
    own_recipe: bool = False  # An earlier release trained the caller's recipe at every commit.

    @classmethod
    def of(cls, record: RunRecord, outcome: Literal["lost", "compared"]) -> "CommitRun":
        facts = record.model_dump(include={"commit", "run_dir", "seed", "gpu_hours"})
        return cls(**facts, outcome=outcome, own_recipe=True)


class UnderWay(BaseModel):
    commit: str
    run_dir: str | None = None
    is_short: bool = False


class Account(BaseModel):
    """Every run that a bisection has launched, since its budget holds over all of its calls."""

    # The further keys of an earlier release are kept. What they held is worked out again.
    model_config = ConfigDict(ser_json_inf_nan="strings", extra="allow")

    format_version: int = 1
    ended: list[CommitRun] = Field(default=[], alias="probes")
    under_way: list[UnderWay] = Field(default=[], alias="pending")

    @classmethod
    def read(cls, folder: Path) -> "Account":
        path = folder / STATE_FILE
        return read_stored(path, cls, "Start again with --fresh.") if path.exists() else cls()

    def save(self, folder: Path) -> None:
        try:
            write_whole(folder / STATE_FILE, self.model_dump_json(indent=2, by_alias=True) + "\n")
        except OSError as error:
            raise ConvergeError(
                f"{folder} cannot be written: {error.strerror}. Set CONVERGE_HOME to a folder "
                "that you can write to."
            ) from None

    def add(self, run: CommitRun) -> None:
        """In place of what was known of it."""
        if run.run_dir:
            self.under_way = [one for one in self.under_way if one.run_dir != run.run_dir]
            self.ended = [one for one in self.ended if one.run_dir != run.run_dir]
        self.ended.append(run)

    @property
    def runs(self) -> int:
        return sum(run.runs for run in self.ended)

    @property
    def gpu_hours(self) -> float:
        return sum(run.gpu_hours for run in self.ended)


@dataclass
class RetryAllowance(Budget):
    """A session asks its budget before each retry."""

    runs_left: int = 0

    def spend(self, what: str, hours: float) -> str | None:
        if self.runs_left <= 0 or hours > self.left:
            return f"{what} does not fit the bisection's budget."
        self.left, self.runs_left = self.left - hours, self.runs_left - 1
        return None


@dataclass(frozen=True)
class Quote:
    runs: int  # that are typical, the ends included
    each: Estimate | None
    uses_gpus: bool
    short_runs: int = 0  # that find one change in a repeatable recipe

    def gpu_hours(self, runs: int) -> float | None:
        if not self.uses_gpus:
            return 0.0
        return None if self.each is None else runs * self.each.gpu_hours


def quote_for(question: Question) -> Quote:
    runs = _RUNS_AT_THE_ENDS + round(_RUNS_A_HALVING * math.log2(question.commits))
    plan = question.plan
    # Both ends, the halvings, and the good end again and nudged, to rule out chance and rounding.
    short_runs = 4 + math.ceil(math.log2(question.commits)) if question.steps else 0
    return Quote(runs, estimate(plan, question.project), bool(plan.job.gpus), short_runs)


@dataclass(frozen=True)
class Limits:
    """`runs` and `gpu_hours` count every call of one bisection."""

    runs: int = DEFAULT_MAX_RUNS
    gpu_hours: float | None = None
    confidence: float = DEFAULT_CONFIDENCE
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.gpu_hours is not None and not 0 <= self.gpu_hours < math.inf:
            raise ConvergeError(f"--max-gpu-hours is {self.gpu_hours}. Give a number from 0 up.")
        if not 0.5 < self.confidence <= MAX_CONFIDENCE:
            raise ConvergeError(
                f"--confidence is {self.confidence}. Give a probability above 0.5 and up to "
                f"{MAX_CONFIDENCE}, such as 0.95."
            )

    def require_enforceable(self, quote: Quote) -> None:
        if self.gpu_hours is not None and quote.gpu_hours(1) is None:
            raise ConvergeError(
                "The recipe has no past run and no timeout, so it cannot be held to "
                "--max-gpu-hours. Give it a timeout."
            )

    def affordable(self, account: Account, quote: Quote) -> int:
        """How many more runs may start."""
        count = self.runs - account.runs
        if self.gpu_hours is not None and (each := cost_of_a_run(account, quote)):
            count = min(count, math.floor((self.gpu_hours - account.gpu_hours) / each + _ROUNDING))
        return max(count, 0)

    def retries_beside(self, planned: int, account: Account, quote: Quote) -> RetryAllowance:
        committed = account.gpu_hours + planned * cost_of_a_run(account, quote)
        hours = math.inf if self.gpu_hours is None else max(self.gpu_hours - committed, 0)
        return RetryAllowance("--max-gpu-hours", hours, self.runs - account.runs - planned)

    def why_spent(self, account: Account, quote: Quote) -> str:
        if account.runs >= self.runs:
            return f"It has had the {self.runs} runs that --max-runs allows."
        return (
            f"Another run would cost {format_gpu_hours(cost_of_a_run(account, quote))}, and "
            f"--max-gpu-hours is {self.gpu_hours:g}, of which {account.gpu_hours:.3g} are spent."
        )


def cost_of_a_run(account: Account, quote: Quote) -> float:
    """The most expensive so far, once both ends have run: a regression may be a slowdown."""
    scored = [run for run in account.ended if run.outcome == "scored"]
    seen = [run.gpu_hours for run in scored]
    has_both_ends = len({run.commit for run in scored}) > 1
    return max(seen if has_both_ends else [*seen, quote.gpu_hours(1) or 0.0])


def room_for(question: Question) -> int:
    if not isinstance(question.launcher, LocalLauncher):
        return 2 * MIN_RUNS_EACH  # A cluster queues what does not fit.
    gpus = question.plan.job.gpus
    return max(len(visible_gpus()) // gpus, 1) if gpus else usable_cores()
