"""Which runs of a call that died may stand in for the runs that are planned now."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from harness.execution.journal import Entry, Journal
from harness.execution.trial import Trial
from harness.launchers.base import Launcher
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.plan import RunPlan

RERUN_OF = "rerun of "  # A rerun's key is this, and the folder of the suspect run.


def key_of(trial: Trial, launcher: Launcher) -> str:
    """The same only for the same training of the same code, so no other commit's run is judged."""
    plan, checkout = trial.plan, replace(trial.checkout, branch=None)
    return fingerprint(
        {
            "recipe": plan.recipe.name,
            "training": training_of(plan.template.outline),
            "time": [plan.recipe.timeout, plan.recipe.segments],
            "code": [
                tree.key if (tree := plan.template.tree) else str(plan.job.cwd),
                asdict(checkout),
            ],
            **({"observing": repr(plan.observing)} if plan.observing else {}),
            "place": [type(launcher).__name__, trial.hardware, trial.trigger],
        }
    )


def new_entry(plan: RunPlan, key: str, retries: int = 0) -> Entry:
    return Entry(
        key=key,
        recipe=plan.recipe.name,
        seed=plan.seed,
        run_dir=str(plan.run_dir),
        retries=retries,
        launch=1 + plan.resumes * (plan.job.segments + 1),  # past those of the first leg
        source=plan.source,
        gpus=plan.job.nodes * plan.job.gpus,
    )


def pick_up(journal: Journal, plan: RunPlan, key: str, project: Project) -> tuple[RunPlan, Entry]:
    """The plan moved to a run that is under way, if there is one; else the plan as it is."""
    entry = journal.claim(key, plan.seed if plan.seed_was_given else None)
    if entry is None:
        return plan, new_entry(plan, key)
    return plan.again(project, entry.seed, Path(entry.run_dir)), entry


def strays(journal: Journal, plans: Sequence[RunPlan]) -> list[str]:
    """What to say of runs of these recipes that could not be picked up."""
    names = {plan.recipe.name for plan in plans}
    return [
        f"{entry.recipe}: a call that died left {shown(Path(entry.run_dir))}, of another commit, "
        "seed or setting. Its job is left alone, and may still be running."
        for entry in journal.orphans.values()
        if entry.recipe in names and not entry.ending and not entry.key.startswith(RERUN_OF)
    ]
