"""Makes a plan: a runner for each recipe, within the budget."""

import math
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from check_metrics.baseline import RERUNS_TO_DECIDE
from check_metrics.language.nodes import NeedsBaseline
from harness.ci.nightly.packing import MAX_MINUTES, pack
from harness.ci.nightly.plan import (
    PLAN_FILE,
    SNAPSHOT_FILE,
    CompareWith,
    Entry,
    LeftOut,
    NightlyError,
    Plan,
    SuiteTest,
)
from harness.ci.nightly.suite_files import read_suite_files, tests_by_recipe
from harness.execution.budget import limit_of
from harness.execution.cost import estimate_gpu_hours, estimate_seconds
from harness.recipe.discovery import SITE_FILE
from harness.recipe.project import Project
from harness.recipe.site.runners import runner_for
from harness.runs.baselines.nights import earlier_passes, rolling_runs
from harness.runs.baselines.pinned import hardware_of
from harness.runs.comparison import StoredTrace
from harness.runs.plan import RunPlan, plan_run
from harness.runs.provenance import Checkout, checkout_at
from harness.runs.store import Store, open_store
from harness.tools.compare.side_runs import DEFAULT_STEPS

DEFAULT_MINUTES = 360  # for a recipe with no timeout; GitHub's own default
_SHORT_RUNS = 4
_STACK_FEATURES, _STACK_CONTROLS = 25, 5  # about as many as a stack brings
_ROUNDING = 1e-9


def plan_night(project: Project, suite: str, folder: Path) -> Plan:
    runs = [plan_run(template, project) for template in project.catalog.select([], suite)]
    files = read_suite_files(project)
    if faults := [file.fault for file in files if file.fault]:
        raise NightlyError("\n".join(faults))
    plan = make_plan(
        project,
        runs,
        tests_by_recipe(files),
        title=suite,
        trigger="nightly",
        checkout=checkout_at(project.root),
        gpu_hours=limit_of(suite, project),
    )
    write_snapshot(project, runs, folder)
    return plan


def make_plan(
    project: Project,
    runs: Sequence[RunPlan],
    tests: Mapping[str, list[SuiteTest]],
    *,
    title: str,
    trigger: Literal["nightly", "pr"],
    checkout: Checkout,
    gpu_hours: float | None = None,
    compare_only: CompareWith | None = None,
    verify_only: bool = False,
) -> Plan:
    entries = [
        _entry(number, run, tests.get(run.recipe.name, []), project)
        for number, run in enumerate(runs)
    ]
    for entry, run in zip(entries, runs, strict=True):
        whole = entry.model_copy()
        if compare_only:
            entry.trains = False
            _add_comparison(entry, run, compare_only)
        elif trigger == "nightly" and run.recipe.compare.nightly:
            _add_comparison(entry, run, CompareWith(stored=_stored_trace(run, project)))
        if verify_only or (trigger == "nightly" and run.recipe.verify.nightly):
            entry.trains = not verify_only
            _add_verification(entry, whole, run)
    if gpu_hours is not None:
        _keep_to_budget(entries, gpu_hours, open_store(project))
    jobs, warnings = pack([entry for entry in entries if not entry.left_out], project.site)
    return Plan(
        id=secrets.token_hex(6),
        title=title,
        trigger=trigger,
        commit=checkout.commit,
        branch=checkout.branch,
        made=datetime.now(UTC),
        entries=entries,
        jobs=jobs,
        warnings=warnings,
    )


def _stored_trace(run: RunPlan, project: Project) -> StoredTrace | None:
    """A night that was lost has not handed it on, so the search goes back a little further."""
    store, hardware = open_store(project), hardware_of(run, project)
    nights = store.runs(run.recipe.name, trigger="nightly", hardware=hardware, attempt=0, limit=30)
    records = store.each_record((night.id for night in nights), sketches=False)
    traces = (record.comparison.stored for record in records if record.comparison is not None)
    return next(filter(None, traces), None)


def _add_comparison(entry: Entry, run: RunPlan, compare: CompareWith) -> None:
    """It is costed as a change that takes four short runs. Seeds are paid for as reruns are."""
    steps = run.recipe.compare.steps or DEFAULT_STEPS
    factor = entry.trains + _SHORT_RUNS * min(steps / (run.recipe.max_steps or steps), 1)
    entry.compare = compare
    entry.seconds = entry.seconds and entry.seconds * factor
    entry.gpu_hours = entry.gpu_hours and entry.gpu_hours * factor
    # A short run may still take as long to start, and seeds may follow.
    entry.limit_minutes = min(entry.limit_minutes * (entry.trains + 2 * _SHORT_RUNS), MAX_MINUTES)


def _add_verification(entry: Entry, whole: Entry, run: RunPlan) -> None:
    """`whole` is costed for one full run.

    The stack's features are known only where its packages are, so their cells are guessed.
    """
    recipe, has_own = run.recipe, hasattr(run.stack, "features")
    features = 1 + len(recipe.features) + _STACK_FEATURES * has_own
    cells = features * (2 + len(recipe.controls) + _STACK_CONTROLS * has_own)
    share = cells * min(recipe.verify.steps / (recipe.max_steps or 1), 1)
    entry.verifies = True
    entry.seconds = whole.seconds and (entry.seconds or 0) * entry.trains + share * whole.seconds
    if whole.gpu_hours:
        entry.gpu_hours = (entry.gpu_hours or 0) * entry.trains + share * whole.gpu_hours
    more = math.ceil(whole.limit_minutes * (share + 1))
    entry.limit_minutes = min(entry.limit_minutes * entry.trains + more, MAX_MINUTES)


def write_snapshot(project: Project, runs: Sequence[RunPlan], folder: Path) -> None:
    """Copies the runs that tonight's are judged against, since runners cannot reach the store."""
    path, store = folder / SNAPSHOT_FILE, open_store(project)
    if path.exists() and not (folder / PLAN_FILE).exists():
        raise NightlyError(f"{path} exists, and belongs to no plan. Give another folder.")
    if path.exists():
        path.unlink()
    for run in runs:
        needed = (
            rolling_runs(run, project, store, count)
            if (count := run.recipe.baseline.nights)
            else []
        )
        if run.recipe.max_steps is None:
            needed += earlier_passes(run, project, store)
        if ids := [stored.id for stored in needed]:
            Store(path).save_all(zip(store.records(ids), map(store.history, ids), strict=True))


def _entry(number: int, run: RunPlan, tests: list[SuiteTest], project: Project) -> Entry:
    needs, hardware = run.recipe.resources, hardware_of(run, project)
    runner = runner_for(needs, hardware, project.site.runners)
    seconds, gpu_hours = estimate_seconds(run, project), estimate_gpu_hours(run, project)
    trainings = max(len(tests), 1)
    launcher = runner.launcher_on(project.site.launcher) if runner else project.site.launcher
    entry = Entry(
        number=number,
        recipe=run.recipe.name,
        tests=tests,
        runner=runner.label if runner else None,
        seconds=seconds and seconds * trainings,
        gpu_hours=gpu_hours and gpu_hours * trainings,
        limit_minutes=_limit_minutes(run, launcher) * trainings,
    )
    if runner is None:
        wanted = f"{needs.nodes} x {needs.gpus} GPUs" + (f" of class {hardware}" * bool(hardware))
        reason = f"No runner has {wanted}. Add one under `runners` in {SITE_FILE}."
        entry.left_out = LeftOut(cause="no runner", reason=reason)
    return entry


def _limit_minutes(run: RunPlan, launcher: str) -> int:
    """A backstop. The recipe's own timeout should come first, since it leaves a record."""
    if launcher != "local":
        return MAX_MINUTES  # A cluster's queue may take any time.
    if run.recipe.timeout is None:
        return DEFAULT_MINUTES
    may_be_suspect = any(isinstance(node, NeedsBaseline) for node in run.checks)
    attempts = 1 + RERUNS_TO_DECIDE * may_be_suspect + sum(map(len, run.controls.values()))
    return math.ceil(run.recipe.timeout * run.recipe.segments * attempts / 60)


def _keep_to_budget(entries: list[Entry], budget: float, store: Store) -> None:
    """Whatever has waited longest for a turn goes first, so no recipe is always the one cut."""

    def last_turn(entry: Entry) -> datetime:
        nights = store.runs(entry.recipe, trigger="nightly")
        never = datetime.min.replace(tzinfo=UTC)
        return next((night.started for night in nights if night.seconds), never)

    left = budget
    for entry in sorted((entry for entry in entries if not entry.left_out), key=last_turn):
        if entry.gpu_hours is None:
            reason = "Its cost is unknown, so it cannot be held to a budget. Give it a timeout."
        elif entry.gpu_hours > left + _ROUNDING:
            reason = (
                f"It needs about {entry.gpu_hours:.3g} GPU-hours, and {left:.3g} of the suite's "
                f"{budget:g} were left. Raise gpu_hours in {SITE_FILE}, or trim the suite."
            )
        else:
            left = max(left - entry.gpu_hours, 0)
            continue
        entry.left_out = LeftOut(cause="over budget", reason=reason)
    # Jobs cannot share what is left, so each may use it for the reruns of a suspect.
    for entry in entries:
        entry.may_rerun = RERUNS_TO_DECIDE * (entry.gpu_hours or 0) <= left + _ROUNDING
