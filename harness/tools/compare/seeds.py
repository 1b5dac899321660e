"""Full runs of both sides in pairs, seed after seed, until they decide or the budget ends."""

from check_metrics import CheckError, History
from check_metrics.judge import Judge
from check_metrics.language import nodes
from check_metrics.verdict import Status
from harness.execution.budget import Budget
from harness.execution.cost import estimate_gpu_hours
from harness.runs.baselines.reference import false_alarm_of
from harness.runs.comparison import Comparison, SeedDifference
from harness.runs.plan import RunPlan
from harness.tools.compare.examining import further_seed
from harness.tools.compare.orders import Flow, Planner, Ran, required
from harness.tools.compare.sides import Request

MAX_DIFFERENCES = 12
_STATUS: dict[str, Status] = {
    "worse": "fail",
    "different": "fail",
    "no worse": "pass",
    "same": "pass",
}


def decide_by_seeds(
    result: Comparison,
    planners: tuple[Planner, Planner],
    short_base: Ran,
    request: Request,
    budget: Budget | None,
) -> Flow[Status]:
    """Fills in what `result` says of seeds."""
    from check_metrics.statistics.paired import MIN_PAIRS, judge_pairs  # It imports scipy.

    bases, heads = planners
    project, plan = heads.project, heads.full
    most = project.site.max_reruns // 2 if request.max_pairs is None else request.max_pairs
    if most < MIN_PAIRS:
        result.seeds_say = f"Deciding takes {MIN_PAIRS} pairs of runs or more. Raise --max-pairs."
        return "suspect"
    pairs: list[tuple[History, History]] = []
    while len(pairs) < most:
        numbers = range(len(pairs) + 1, max(len(pairs) + 1, MIN_PAIRS) + 1)
        hours = 2 * len(numbers) * (estimate_gpu_hours(plan, project) or 0)
        if budget and (refusal := budget.spend("More seeds", hours)):
            result.notes.append(refusal)
            return "suspect"
        seeds = [further_seed(result.seed, number) for number in numbers]
        runs = yield [side.whole(seed, short_base) for seed in seeds for side in (bases, heads)]
        for base, head in zip(runs[::2], runs[1::2], strict=True):
            pairs.append((required(base, "base").history, required(head, "head").history))
        decision = judge_pairs(
            pairs,
            max_pairs=most,
            checks=plan.checks,
            schedule=plan.schedule,
            false_alarm=false_alarm_of(plan, project),
            two_sided=result.expect == "same",
            margin=request.margin,
        )
        result.pairs, result.seeds_say = len(pairs), decision.message
        result.differences = [
            SeedDifference.model_validate(one, from_attributes=True)
            for one in decision.differences[:MAX_DIFFERENCES]
        ]
        if broken := _broken_check(plan, pairs):
            result.notes.append(
                f"{broken} holds on every run of the base, and on none of the head."
            )
            return "fail"
        if decision.outcome in _STATUS:
            return _STATUS[decision.outcome]
        if decision.lack:
            result.problems.append(decision.lack)
            return "incomplete"
    result.notes.append(f"{most} pairs did not decide. Raise --max-pairs, or give a --margin.")
    return "suspect"


def _broken_check(plan: RunPlan, pairs: list[tuple[History, History]]) -> str | None:
    """A fixed check that would turn the nightly red is not `no worse`, whatever the means say."""
    judge = Judge(plan.schedule)
    for entry, check in zip(plan.recipe.checks, plan.checks, strict=True):
        if entry.advisory or not isinstance(check, nodes.Condition):
            continue
        try:
            statuses = {
                tuple(judge.verdict([run], [entry.check]).checks[0].status for run in pair)
                for pair in pairs
            }
        except CheckError:
            continue  # `converge run` reports a check that cannot be evaluated.
        if statuses == {("pass", "fail")}:
            return entry.check
    return None
