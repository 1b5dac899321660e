"""The stored nightly runs that may serve as a baseline."""

from datetime import datetime

from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.plan import RunPlan
from harness.runs.store import Store, StoredRun


def comparable_nights(plan: RunPlan, project: Project, store: Store) -> list[StoredRun]:
    """Newest first: the whole nightly runs of what the recipe's file trains today."""
    return store.runs(
        plan.recipe.name,
        trigger="nightly",
        fingerprint=plan.template.as_filed().fingerprint,
        hardware=hardware_of(plan, project),
        whole=True,
        overridden=False,
    )


def trusted(nights: list[StoredRun], count: int, before: datetime | None = None) -> list[StoredRun]:
    """The last `count` runs, less confirmed regressions and those marked untrusted.

    A run that only looked bad stays in: a baseline of passing runs would shrink its own spread.
    So would one seed taken twice.
    """
    by_seed: dict[int, StoredRun] = {}
    for night in nights:
        in_time = before is None or night.started < before
        if in_time and night.status != "fail" and night.distrusted is None:
            by_seed.setdefault(night.seed, night)
    return list(by_seed.values())[:count]
