"""Judges full runs of both sides in pairs, until they decide or the budget ends."""

from check_metrics import CheckError, History
from check_metrics.judge import Judge
from check_metrics.language import nodes
from check_metrics.language.parser import parse
from check_metrics.verdict import Status
from harness.judge.asking import Run, Runs, SeedRules
from harness.runs.comparison import Comparison, SeedDifference

MAX_DIFFERENCES = 12
_STATUS: dict[str, Status] = {
    "worse": "fail",
    "different": "fail",
    "no worse": "pass",
    "same": "pass",
}


def whole_pair(seed: int) -> tuple[Run, Run]:
    return Run("base", seed=seed, whole=True), Run("head", seed=seed, whole=True)


def decide_by_seeds(rules: SeedRules, runs: Runs, result: Comparison) -> Status:
    """Fills in what `result` says of seeds."""
    from check_metrics.statistics.paired import MIN_PAIRS, judge_pairs  # It imports scipy.

    if rules.max_pairs < MIN_PAIRS:
        result.seeds_say = f"Deciding takes {MIN_PAIRS} pairs of runs or more. Raise --max-pairs."
        return "suspect"
    checks = [parse(text, rules.schedule) for text in rules.checks]
    for count in range(MIN_PAIRS, rules.max_pairs + 1):
        wanted = [run for seed in range(1, count + 1) for run in whole_pair(seed)]
        if refusal := next(filter(None, (trace.refusal for trace in runs.attempt(*wanted))), None):
            result.notes.append(refusal)
            return "suspect"
        histories = [trace.history for trace in runs.need(*wanted)]
        pairs = list(zip(histories[::2], histories[1::2], strict=True))
        decision = judge_pairs(
            pairs,
            max_pairs=rules.max_pairs,
            checks=checks,
            schedule=rules.schedule,
            false_alarm=rules.false_alarm,
            two_sided=result.expect == "same",
            margin=rules.margin,
        )
        result.pairs, result.seeds_say = count, decision.message
        result.differences = [
            SeedDifference.model_validate(one, from_attributes=True)
            for one in decision.differences[:MAX_DIFFERENCES]
        ]
        if broken := _broken_check(rules, pairs):
            result.notes.append(
                f"{broken} holds on every run of the base, and on none of the head."
            )
            return "fail"
        if decision.outcome in _STATUS:
            return _STATUS[decision.outcome]
        if decision.lack:
            result.problems.append(decision.lack)
            return "incomplete"
    advice = "Raise --max-pairs, or give a --margin."
    result.notes.append(f"{rules.max_pairs} pairs did not decide. {advice}")
    return "suspect"


def _broken_check(rules: SeedRules, pairs: list[tuple[History, History]]) -> str | None:
    """A fixed check that would turn the nightly red is not `no worse`, whatever the means say."""
    judge = Judge(rules.schedule)
    for text in rules.gating:
        if not isinstance(parse(text, rules.schedule), nodes.Condition):
            continue
        try:
            statuses = {
                tuple(judge.verdict([run], [text]).checks[0].status for run in pair)
                for pair in pairs
            }
        except CheckError:
            continue  # `converge run` reports a check that cannot be evaluated.
        if statuses == {("pass", "fail")}:
            return text
    return None
