"""What a bisection is likely to cost, what it may, and how many runs fit at once."""

import math
from dataclasses import dataclass

from harness.execution.cost import Estimate, estimate, format_gpu_hours
from harness.launchers.local import LocalLauncher, usable_cores
from harness.launchers.node.hardware import visible_gpus
from harness.tools.bisect.defaults import DEFAULT_CONFIDENCE, DEFAULT_MAX_RUNS
from harness.tools.bisect.ends import MIN_RUNS_EACH
from harness.tools.bisect.errors import BisectError
from harness.tools.bisect.question import Question
from harness.tools.bisect.state import State

# For a shift of three deviations, from benchmarks/bisect_rates.py.
_RUNS_AT_THE_ENDS, _RUNS_A_HALVING = 12, 2.6
MAX_CONFIDENCE = 0.9999
_ROUNDING = 1e-9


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
    # Both ends, the halvings, and one nudged run to rule out rounding.
    short_runs = 3 + math.ceil(math.log2(question.commits)) if question.steps else 0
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
            raise BisectError(f"--max-gpu-hours is {self.gpu_hours}. Give a number from 0 up.")
        if not 0.5 < self.confidence <= MAX_CONFIDENCE:
            raise BisectError(
                f"--confidence is {self.confidence}. Give a probability above 0.5 and up to "
                f"{MAX_CONFIDENCE}, such as 0.95."
            )

    def require_enforceable(self, quote: Quote) -> None:
        if self.gpu_hours is not None and quote.gpu_hours(1) is None:
            raise BisectError(
                "The recipe has no past run and no timeout, so it cannot be held to "
                "--max-gpu-hours. Give it a timeout."
            )

    def affordable(self, state: State, quote: Quote) -> int:
        """How many more runs may start."""
        count = self.runs - state.runs
        if self.gpu_hours is not None and (each := cost_of_a_run(state, quote)):
            count = min(count, math.floor((self.gpu_hours - state.gpu_hours) / each + _ROUNDING))
        return max(count, 0)

    def why_spent(self, state: State, quote: Quote) -> str:
        if state.runs >= self.runs:
            return f"It has had the {self.runs} runs that --max-runs allows."
        return (
            f"Another run would cost {format_gpu_hours(cost_of_a_run(state, quote))}, and "
            f"--max-gpu-hours is {self.gpu_hours:g}, of which {state.gpu_hours:.3g} are spent."
        )


def cost_of_a_run(state: State, quote: Quote) -> float:
    """The most expensive so far, once both ends have run: a regression may be a slowdown."""
    scored = [probe for probe in state.probes if probe.outcome == "scored"]
    seen = [probe.gpu_hours for probe in scored]
    has_both_ends = len({probe.commit for probe in scored}) > 1
    return max(seen if has_both_ends else [*seen, quote.gpu_hours(1) or 0.0])


def room_for(question: Question) -> int:
    if not isinstance(question.launcher, LocalLauncher):
        return 2 * MIN_RUNS_EACH  # A cluster queues what does not fit.
    gpus = question.plan.job.gpus
    return max(len(visible_gpus()) // gpus, 1) if gpus else usable_cores()
