"""Whether some runs are fit to be a baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from check_metrics import History
from check_metrics.baseline import MIN_RUNS
from check_metrics.judge import Judge
from check_metrics.language.nodes import ControlCheck, NeedsBaseline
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
        # Against copies of itself, a run is held to having all the evidence that checks will need.
        judge = Judge(plan.schedule, [run] * MIN_RUNS, remedy="")
        verdict = judge.verdict([run], [entry.check for entry in plan.recipe.checks])
        if shortfall := plan.schedule.shortfall(run):
            health.add_fault("incomplete", f"{label}: {shortfall}")
            continue
        for entry, node, result in zip(
            plan.recipe.checks, plan.checks, verdict.checks, strict=True
        ):
            if isinstance(node, ControlCheck):
                continue  # A baseline's runs have no controls.
            if result.status == "pass" or (entry.advisory and not isinstance(node, NeedsBaseline)):
                continue
            if result.status == "fail" and result.value is not None:
                misses.setdefault(entry.check, []).append(label)
            else:
                health.add_fault(result.status, f"{label}: {result.message}")
    for check, labels in misses.items():
        finding = f"{len(labels)} of {len(runs)} runs fail {check}"
        if 2 * len(labels) > len(runs):
            health.add_fault("fail", f"{finding}. Mend the training, or the check, first.")
        else:
            # Leaving out the runs that miss a bound would understate the spread.
            health.warnings.append(f"{finding}: {', '.join(labels)}. They are kept.")
    first, *others = runs.values()
    metrics = plan.checked_metrics
    if metrics and all(run.get(m) == first.get(m) for run in others for m in metrics):
        health.warnings.append("Every run gave the same curves. Does the trainer use its seed?")
    return health
