"""The stored nightly runs that may serve as a baseline."""

from collections import Counter
from datetime import datetime
from pathlib import Path

from harness.git import GitError, NoGit, git
from harness.recipe.project import Project
from harness.runs.baselines.accepted import Acceptance, read_accepted
from harness.runs.baselines.pinned import hardware_of
from harness.runs.plan import RunPlan
from harness.runs.state import USUAL_BASES, uncommitted
from harness.runs.store import Store, StoredRun

PASSES_FOR_LENGTH = 5


def comparable_runs(plan: RunPlan, project: Project, store: Store) -> list[StoredRun]:
    """Newest first: the whole runs of what the recipe's file trains today, on this hardware."""
    return store.runs(
        plan.recipe.name,
        fingerprint=plan.template.as_filed().fingerprint,
        hardware=hardware_of(plan, project),
        whole=True,
        overridden=False,
    )


def comparable_nights(plan: RunPlan, project: Project, store: Store) -> list[StoredRun]:
    """The nightly ones among them that are of committed code, on the main line of development."""
    nights = [run for run in comparable_runs(plan, project, store) if run.trigger == "nightly"]
    nights = _of_the_main_line(nights, plan.job.cwd)
    left_out = uncommitted(reversed(nights))
    # Undated runs are of the recipe too, but any that has a date is taken to be later.
    usable = (run for run in nights if run.id not in left_out or run.origin == "undated")
    return sorted(usable, key=lambda run: run.origin == "undated")


def rolling_runs(
    plan: RunPlan, project: Project, store: Store, count: int, before: datetime | None = None
) -> list[StoredRun]:
    """The last `count` trusted nights. An accepted change's runs replace the earlier ones."""
    nights, renewal = comparable_nights(plan, project, store), last_renewal(plan, project, before)
    if renewal is None:
        return trusted(nights, count, before)
    since = trusted([run for run in nights if run.started > renewal.date], count, before)
    seeds = {run.seed for run in since}
    accepted = [
        run
        for run in comparable_runs(plan, project, store)
        if run.id in renewal.runs and run.distrusted is None and run.seed not in seeds
    ]
    return [*since, *accepted][:count]


def last_renewal(
    plan: RunPlan, project: Project, before: datetime | None = None
) -> Acceptance | None:
    """The last accepted change that gave the recipe a new baseline on this hardware."""
    hardware = hardware_of(plan, project)
    renewals = (
        one
        for one in reversed(read_accepted(plan.template, project))
        if one.runs and one.hardware == hardware and (before is None or one.date < before)
    )
    return next(renewals, None)


def earlier_passes(
    plan: RunPlan, project: Project, store: Store, before: datetime | None = None
) -> list[StoredRun]:
    """The last few passes of what the recipe trains, since its last accepted change."""
    accepted = [one.date for one in read_accepted(plan.template, project)]
    passes = store.runs(
        plan.recipe.name,
        since=max((date for date in accepted if before is None or date < before), default=None),
        fingerprint=plan.template.fingerprint,
        trigger=["nightly", "baseline", "local"],
        status="pass",
        distrusted=None,
    )
    passes = [run for run in passes if before is None or run.started < before]
    return sorted(passes, key=lambda run: bool(run.edits))[:PASSES_FOR_LENGTH]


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


def _of_the_main_line(nights: list[StoredRun], checkout: Path) -> list[StoredRun]:
    """Those of main or master, or else of the branch that has most nights behind this commit."""
    if not any(night.commit for night in nights):
        return nights
    named = {night.branch for night in nights} | {_git(checkout, "branch", "--show-current")}
    usual = next((name for name in USUAL_BASES if name in named), None)
    if usual is None or None in named:
        # CI often checks out a bare commit. Its night counts unless only other branches have it.
        lines = ["HEAD", *USUAL_BASES, *(f"origin/{name}" for name in USUAL_BASES)]
        aside = set(
            _git(checkout, "rev-list", "--ignore-missing", "--all", "--not", *lines).split()
        )
        nights = [n for n in nights if n.commit not in aside or (usual and n.branch == usual)]
    counts = Counter(night.branch for night in nights if night.branch)
    line = usual or max(counts, key=counts.__getitem__, default=None)
    return [night for night in nights if night.branch in (line, None)]


def _git(folder: Path, *arguments: str) -> str:
    try:
        return git(folder, *arguments)
    except (GitError, NoGit):
        return ""
