"""What a recipe's runs are held to: its baseline, and its rate of false alarms."""

import shlex
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from check_metrics import CheckError, CheckResult, ConvergeError, History, Verdict
from check_metrics.baseline import DEFAULT_FALSE_ALARM, MAX_FALSE_ALARM, MIN_RUNS
from check_metrics.baseline.file import BlockSummary, read_document
from check_metrics.controls import without_controls
from check_metrics.judge import Judge
from check_metrics.language.nodes import ControlCheck, NeedsBaseline
from check_metrics.language.parser import parse
from check_metrics.names import headline_metrics
from check_metrics.verdict import attempt_label
from harness.recipe.identity import differences, training_of
from harness.recipe.layers import shown
from harness.recipe.model import Recipe
from harness.recipe.project import Project
from harness.runs.baselines.nights import earlier_passes, last_renewal, rolling_runs
from harness.runs.baselines.pinned import (
    NO_HARDWARE,
    about_of,
    find_pinned,
    hardware_of,
    pinned_path,
)
from harness.runs.plan import RunPlan
from harness.runs.store import open_store

DEFAULT_SEEDS = 5
MAX_DIFFERENCES_SHOWN = 8
# With no max_steps, a run must reach this share of the usual length: where that is steady, and
# where it varies, as it does under early stopping.
STEADY_LENGTH_SHARE, VARYING_LENGTH_SHARE = 0.9, 0.5


@dataclass(frozen=True)
class Baseline:
    """`remedy` is what to tell the user if the runs prove not to be enough."""

    runs: list[History]
    remedy: str
    summary: BlockSummary | None = None  # the rest of their metrics; None if that is not known


@dataclass(frozen=True)
class BaselineSource:
    """Reads the baseline when it is first needed: without a baseline check, only for a red run."""

    plan: RunPlan
    project: Project
    before: datetime | None = None  # of a rolling baseline, only the nights before this

    @cached_property
    def baseline(self) -> Baseline:
        plan, project = self.plan, self.project
        if hardware_of(plan, project) is None:
            return Baseline([], NO_HARDWARE)
        try:
            if plan.recipe.baseline.nights:
                return _from_nights(plan, project, plan.recipe.baseline.nights, self.before)
            return _from_file(plan, project)
        except ConvergeError as error:
            return Baseline([], f"The baseline is out of reach. {error}")

    @cached_property
    def judge(self) -> Judge:
        found, rate = self.baseline, false_alarm_of(self.plan, self.project)
        return Judge(self.plan.schedule, found.runs, rate, found.remedy, found.summary)

    @cached_property
    def usual_lengths(self) -> list[int]:
        """The steps that the baseline's runs took, or else the recipe's last passes."""
        plan, runs = self.plan, self.baseline.runs
        if (
            plan.template.overrides
            and plan.template.as_filed().fingerprint != plan.template.fingerprint
        ):
            return []  # An override may be meant to shorten the run.
        with suppress(ConvergeError):  # The verdict stands when the store is down.
            store = open_store(self.project)
            earlier = [] if runs else earlier_passes(plan, self.project, store, self.before)
            runs = runs or [store.history(run.id) for run in earlier]
        return [steps for run in runs if (steps := self.length_of(run)) > 0]

    def length_of(self, run: History) -> int:
        """By the checked metrics, which a baseline keeps whole. Others may count samples."""
        schedule = self.plan.schedule
        wanted = schedule.checked or headline_metrics(without_controls(run))
        counting = {metric: run[metric] for metric in wanted if isinstance(run.get(metric), dict)}
        return replace(schedule, progress=None).steps_done(History(counting) if counting else run)


@dataclass(frozen=True)
class Reference:
    judge: Judge
    notes: tuple[str, ...] = ()
    lack: str | None = None  # why its baseline checks cannot pass, if that is known already
    source: BaselineSource | None = None  # what a run that does not pass is explained by

    def verdict(self, recipe: Recipe, attempts: Sequence[History]) -> Verdict:
        try:
            gating, advisory = recipe.check_texts(advisory=False), recipe.check_texts(advisory=True)
            verdict = self.judge.verdict(attempts, gating, advisory)
        except CheckError as error:
            # Only the logged data could show this fault, such as a series compared as a number.
            return Verdict((), (str(error),))
        short = (
            attempt_label(index) + problem
            for index, attempt in enumerate(attempts)
            if (problem := self._unusually_short(attempt))
        )
        return replace(verdict, problems=(*verdict.problems, *short))

    def shortfall(self, history: History) -> str | None:
        """Why the run does not count as finished, or None if it does."""
        return self.judge.schedule.shortfall(history) or self._unusually_short(history)

    def _unusually_short(self, history: History) -> str | None:
        source = self.source
        if self.judge.schedule.max_steps or not (history and source and source.usual_lengths):
            return None
        lengths, done = source.usual_lengths, source.length_of(history)
        usual = statistics.median_high(lengths)
        is_steady = min(lengths) >= STEADY_LENGTH_SHARE * max(lengths)
        if done >= (STEADY_LENGTH_SHARE if is_steady else VARYING_LENGTH_SHARE) * usual:
            return None
        return (
            f"The run stopped at step {done}, and earlier runs of the recipe reached step {usual}. "
            "If it is meant to be this short, give the recipe max_steps."
        )


class Recording(Reference):
    """For a run that is made for a baseline. It has no controls, and no baseline to match yet."""

    def verdict(self, recipe: Recipe, attempts: Sequence[History]) -> Verdict:
        # Against copies of itself, a run is held to having all the evidence that checks will need.
        judge = replace(self.judge, baseline=list(attempts[:1]) * MIN_RUNS, remedy="")
        verdict, checks = Reference(judge).verdict(recipe, attempts), []
        for result in verdict.checks:
            node = parse(result.check, judge.schedule)
            if isinstance(node, NeedsBaseline) and result.status == "pass":
                message = "This run was made for the baseline, and logged what the check reads."
                result = CheckResult(
                    result.check, "pass", message=message, advisory=result.advisory
                )
            checks += [] if isinstance(node, ControlCheck) else [result]
        return replace(verdict, checks=tuple(checks), false_alarm=None)


def needs_baseline(plan: RunPlan) -> bool:
    return any(isinstance(node, NeedsBaseline) for node in plan.checks)


def reference_for(plan: RunPlan, project: Project, before: datetime | None = None) -> Reference:
    """Never raises for a baseline that is absent, outdated or out of reach: checks report that."""
    source = BaselineSource(plan, project, before)
    if not needs_baseline(plan):
        return Reference(Judge(plan.schedule), source=source)
    judge = source.judge
    runs, remedy = judge.baseline, judge.remedy
    notes = []
    if runs and plan.template.overrides:
        changes = ", ".join(override.text for override in plan.template.overrides)
        notes.append(f"This run overrides {changes}, and is judged against the recipe's baseline.")
    return Reference(judge, tuple(notes), remedy if len(runs) < MIN_RUNS else None, source)


def judge_of(plan: RunPlan, project: Project) -> Judge:
    """With the recipe's baseline, whether or not its present checks need one."""
    return BaselineSource(plan, project).judge


def baseline_runs(plan: RunPlan, project: Project) -> tuple[list[History], str]:
    """The runs, and what to tell the user if they prove not to be enough."""
    baseline = BaselineSource(plan, project).baseline
    return baseline.runs, baseline.remedy


def false_alarm_of(plan: RunPlan, project: Project) -> float:
    """The strictest of the recipe's own rate, and its share of each suite's budget."""
    rates = [plan.recipe.false_alarm] if plan.recipe.false_alarm else []
    for name in plan.recipe.suites:
        suite = project.site.suites.get(name)
        if suite is not None and suite.false_reds is not None:
            members = {t.name for t in project.catalog.all() if name in t.outline.suites}
            rates.append(suite.false_reds / suite.runs / len(members | {plan.recipe.name}))
    return min(min(rates, default=DEFAULT_FALSE_ALARM), MAX_FALSE_ALARM)


def pinned_lack(plan: RunPlan, project: Project) -> str | None:
    """Why the pinned baseline cannot serve, and the command that mends it. It reads no curves."""
    try:
        path = pinned_path(plan, project)
        about = about_of(path, read_document(path)) if path else None
    except ConvergeError as error:
        return f"The baseline is out of reach. {error}"
    if path is None or about is None:
        record = f"converge baseline record {_selector(plan, project)} --seeds {DEFAULT_SEEDS}"
        return f"There is no baseline for {hardware_of(plan, project)}. Run: {record}"
    if changes := differences(about.training, training_of(plan.template.as_filed().outline)):
        listed = "; ".join(changes[:MAX_DIFFERENCES_SHOWN])
        more = len(changes) - MAX_DIFFERENCES_SHOWN
        listed += f"; and {more} more" if more > 0 else ""
        return f"The recipe has changed since {shown(path)}: {listed}. {_renewal(plan, project)}"
    return None


def _renewal(plan: RunPlan, project: Project) -> str:
    selector = _selector(plan, project)
    return (
        f"Record it again: converge baseline record {selector} --seeds {DEFAULT_SEEDS} "
        f"--reason WHY (or, to reuse the runs that exist: converge accept {selector} --reason WHY)"
    )


def _from_file(plan: RunPlan, project: Project) -> Baseline:
    lack = pinned_lack(plan, project)
    if lack or (pinned := find_pinned(plan, project)) is None:
        return Baseline([], lack or "")
    return Baseline(pinned.runs, _renewal(plan, project), pinned.summary)


def _from_nights(plan: RunPlan, project: Project, count: int, before: datetime | None) -> Baseline:
    store = open_store(project)
    nights = rolling_runs(plan, project, store, count, before)
    # `accept` may have run on another store. Its file stands in until there are nights enough.
    if len(nights) < MIN_RUNS and last_renewal(plan, project, before):
        accepted = _from_file(plan, project)
        if accepted.runs:
            return accepted
    remedy = (
        f"It takes {MIN_RUNS} trusted nightly runs of the recipe as it is now, with different "
        f"seeds. Add one: converge run {_selector(plan, project)} --trigger nightly"
    )
    return Baseline([store.history(night.id) for night in nights], remedy, BlockSummary({}))


def _selector(plan: RunPlan, project: Project) -> str:
    return shlex.quote(project.catalog.selector_of(plan.template))
