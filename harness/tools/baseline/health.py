"""Whether some runs are fit to be a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from check_metrics import History, names
from check_metrics.baseline import MIN_RUNS
from check_metrics.controls import without_controls
from check_metrics.judge import Judge
from check_metrics.language.nodes import ControlCheck, EveryMetricCheck, NeedsBaseline
from check_metrics.verdict import Status, worst
from harness.runs.plan import RunPlan


@dataclass
class Health:
    """Any fault stops the pinning. `status` is the worst of them."""

    status: Status = "pass"
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_fault(self, status: Status, fault: str) -> None:
        self.status = worst([self.status, status])
        self.faults.append(fault)


def examine(plan: RunPlan, runs: Mapping[str, History]) -> Health:
    """`runs` maps a label, such as a folder, to a history."""
    health = Health()
    misses: dict[str, list[str]] = {}
    for label, run in runs.items():
        if lack := next(iter(run.problems), None) or plan.schedule.shortfall(run):
            health.add_fault("incomplete", f"{label}: {lack}")
            continue
        # Against copies of itself, a run is held to having all the evidence that checks will need.
        judge = Judge(plan.schedule, [run] * MIN_RUNS, remedy="")
        for entry, node in zip(plan.recipe.checks, plan.checks, strict=True):
            if isinstance(node, ControlCheck):
                continue  # A baseline's runs have no controls.
            if entry.advisory and not isinstance(node, NeedsBaseline):
                continue
            for text in _texts_for(entry.check, node, run):
                result = judge.verdict([run], [text]).checks[0]
                if result.status == "fail" and result.margin is not None:
                    misses.setdefault(entry.check, []).append(label)
                elif result.status != "pass":
                    health.add_fault(result.status, f"{label}: {result.message}")
    for check, labels in misses.items():
        finding = f"{len(labels)} of {len(runs)} runs fail {check}"
        if 2 * len(labels) > len(runs):
            health.add_fault("fail", f"{finding}. Mend the training, or the check, first.")
        else:
            # Leaving out the runs that miss a bound would understate the spread.
            health.warnings.append(f"{finding}: {', '.join(labels)}. They are kept.")
    _examine_seeds(health, plan, list(runs.values()))
    _examine_learning_rates(health, runs)
    return health


def _texts_for(text: str, node: object, run: History) -> list[str]:
    """`matches_baseline(data)` excuses NaN that the baseline has too. The headline may not."""
    if not isinstance(node, EveryMetricCheck):
        return [text]
    headlines = (name for name in names.headline_metrics(run) if not node.ignores(name))
    return [text, *(f"all_finite(data[{name!r}])" for name in headlines)]


def _examine_learning_rates(health: Health, runs: Mapping[str, History]) -> None:
    """A rate that several runs share is a setting, so a run with another one trained otherwise."""
    for metric in filter(names.is_learning_rate, without_controls(next(iter(runs.values())))):
        labels_by_start: dict[tuple[str, ...], list[str]] = {}
        for label, run in runs.items():
            if isinstance(series := run.get(metric), dict):
                start = tuple(f"{rate:.4g}" for rate in islice(series.values(), MIN_RUNS))
                labels_by_start.setdefault(start, []).append(label)
        usual, *odd = sorted(labels_by_start.values(), key=len, reverse=True) or [[]]
        if odd and len(usual) > 1:
            health.add_fault(
                "incomplete",
                f"{odd[0][0]} logs another {metric!r} than {usual[0]} does, so they are not runs "
                "of one recipe. Leave out those at the wrong rate.",
            )


def _examine_seeds(health: Health, plan: RunPlan, runs: Sequence[History]) -> None:
    """Runs that repeat each other show no spread, and the false-alarm rate would be a fiction."""

    def distinct(metrics: Sequence[str]) -> int:
        return len({repr([run.get(metric) for metric in metrics]) for run in runs})

    logged = [m for m in without_controls(runs[0]) if "seed" not in names.words_of(m)]
    training = list(filter(names.is_training_level, logged))
    checked = [metric for metric in plan.checked_metrics if metric in training]
    learning = [
        metric
        for metric in checked
        if names.measures_learning(metric, logged) and not names.is_evaluation(metric)
        if isinstance(curve := runs[0][metric], dict) and len(set(curve.values())) > MIN_RUNS
    ]
    count = distinct(checked if learning else training) if training else len(runs)
    if count < MIN_RUNS:
        alike = (
            "Every run gave the same curves" if count == 1 else f"Only {count} of the runs differ"
        )
        health.add_fault(
            "incomplete",
            f"{alike}, so they say nothing of the spread between seeds. Does the trainer use its "
            "seed? Pass it {{ seed }}, or have it read CONVERGE_SEED.",
        )
    elif checked and distinct(checked) == 1:
        health.warnings.append("The checked metrics are the same in every run.")
