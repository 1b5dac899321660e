"""One call's worth of runs: launches them, reruns the suspect ones, and keeps every attempt."""

import os
import secrets
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from check_metrics import CheckResult, History
from check_metrics.baseline import RERUNS_TO_DECIDE
from check_metrics.judge import Judge
from harness.errors import BadValue, ConfigError
from harness.execution.attempt import Attempt
from harness.execution.budget import Budget, budget_for
from harness.execution.controls import Controls
from harness.execution.cost import gpu_hours
from harness.execution.events import Decided, Idle, Listener, Notice, ignore
from harness.execution.journal import Entry, Journal
from harness.execution.pick_up import RERUN_OF, key_of, new_entry, pick_up, strays
from harness.execution.recovery import recover
from harness.execution.runner import Limits, Runner
from harness.execution.trial import Outcome, Trial
from harness.launchers import endings
from harness.launchers.base import Launcher
from harness.launchers.cluster import ClusterLauncher, ClusterUnreachable
from harness.launchers.signals import interrupts_deferred
from harness.plugins import find_plugin
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import Recording, Reference, reference_for
from harness.runs.disposal import discard_checkpoints
from harness.runs.folder import save_history, save_record
from harness.runs.plan import RunPlan, plan_run
from harness.runs.provenance import (
    Checkout,
    checkout_at,
    commit_time,
    uncommitted_recipe_files,
    untracked_inputs,
)
from harness.runs.record import Trigger
from harness.runs.store import Night, StoreError, open_store

NIGHT_VARIABLE = "CONVERGE_NIGHT"  # A nightly's job names its plan to the calls that it starts.
_ABANDONED = "The call that ran it was killed before it could be judged."


def make_launcher(project: Project, name: str | None) -> Launcher:
    try:
        launcher: Launcher = find_plugin("launcher", name or project.site.launcher)(project)
    except BadValue as fault:
        raise ConfigError(fault.reason) from None
    return launcher


@dataclass
class Session:
    """`max_reruns` is the budget over everything that this session runs; the site's if None.

    With `at_once` None, as many run at a time as there is room for.
    """

    project: Project
    launcher: Launcher
    listener: Listener = ignore
    trigger: Trigger = "local"
    at_once: int | None = 1
    max_reruns: int | None = None
    budget: Budget | None = None
    stop_early: bool = True
    night: str | None = field(default_factory=lambda: os.environ.get(NIGHT_VARIABLE))
    # Gives the finding on the controls of a run that ended well, from short runs of its own.
    judge_controls: "Callable[[Session, Attempt], Sequence[CheckResult]] | None" = None
    reruns_spent: int = field(default=0, init=False)

    def hold_to_suite(self, suite: str, plans: Sequence[RunPlan], night: str | None = None) -> None:
        """Raises BudgetError if the plans do not fit. A whole suite's nightly runs are a night."""
        self.budget = budget_for(suite, plans, self.project)
        if self.trigger != "nightly" or self.night:
            return
        project = self.project
        planned = {plan.recipe.name: hardware_of(plan, project) for plan in plans}
        members = {template.name for template in project.catalog.select([], suite)}
        if members <= planned.keys() and not any(plan.template.overrides for plan in plans):
            self.night, code = night or secrets.token_hex(6), checkout_at(plans[0].job.cwd)
            made = Night(self.night, suite, datetime.now(UTC), code.branch, code.commit, planned)
            with suppress(StoreError):  # Each run warns that the store is down.
                open_store(project).save_night(made)

    def run(self, plans: Sequence[RunPlan]) -> Generator[Outcome, None, None]:
        """Yields each plan's outcome as it is decided. Closing it cancels what is still running.

        An outcome's record has its plan's id. Its folder differs if the run was retried, and its
        seed too if a run with a fresh seed was picked up.
        """
        for record in recover(self.project):
            left = f"a call that was killed left {shown(Path(record.run_dir))}"
            self.listener(Notice(f"{record.recipe}: {left}. It is stored as {record.status}."))
        try:
            with closing(Journal(self.project.home)) as journal:
                yield from _Call(self, journal).outcomes(plans)
        finally:
            self.listener(Idle())


def run_all(session: Session, plans: Sequence[RunPlan], suite: str | None = None) -> list[Outcome]:
    """In the order of the plans, and within the suite's budget."""
    if suite is not None:
        session.hold_to_suite(suite, plans)
    with closing(session.run(plans)) as outcomes:
        by_id = {outcome.record.id: outcome for outcome in outcomes}
    return [by_id[plan.id] for plan in plans]


class _Call:
    def __init__(self, session: Session, journal: Journal) -> None:
        self._session, self._project, self._journal = session, session.project, journal
        # These runs are examined together, once they have ended.
        self._is_gathering = session.trigger in ("baseline", "compare")
        stop_early = session.stop_early and not self._is_gathering
        limits = Limits(session.at_once, self._project.site.max_retries, stop_early)
        self._runner = Runner(session.launcher, session.listener, journal, limits)
        self._checkout, self._commit_time = cache(checkout_at), cache(commit_time)
        self._untracked = cache(partial(untracked_inputs, project=self._project))
        self._trials: dict[str, Trial] = {}  # by the id of each of their plans
        self._entries: dict[str, Entry] = {}
        self._controls = Controls(self._project, self._runner, journal)

    def outcomes(self, plans: Sequence[RunPlan]) -> Generator[Outcome, None, None]:
        for plan in plans:
            self._open_trial(plan)
        for line in strays(self._journal, plans):
            self._say(line)
        try:
            for attempt in self._runner.attempts():
                with interrupts_deferred():
                    ready = self._after_controls(attempt)
                    is_due = ready is not None and self._has_controls_to_judge(ready)
                    outcome = self._take(ready) if ready and not is_due else None
                if ready and is_due:
                    outcome = self._take_with_controls(ready)
                if outcome:
                    self._session.listener(Decided(outcome))
                    yield outcome
        except ClusterUnreachable:
            raise  # Its jobs stay in the journal.
        except BaseException:
            self._wind_up()
            raise

    def _open_trial(self, plan: RunPlan) -> None:
        session = self._session
        if session.trigger == "baseline":
            reference: Reference = Recording(Judge(plan.schedule))
        elif self._is_gathering or plan.observing:
            reference = Reference(Judge(plan.schedule, remedy="A short run has no baseline."))
        else:
            reference = reference_for(plan, self._project)
            if reference.lack:
                # Said before the GPU-hours are spent, as well as in the verdict.
                self._say(f"{plan.recipe.name}: {reference.lack}")
        hardware, checkout = hardware_of(plan, self._project), self._checkout_of(plan)
        trial = Trial(plan, reference, session.trigger, hardware, checkout, session.night)
        if checkout.commit and not (plan.observing or plan.template.tree):
            trial.committed = self._commit_time(plan.job.cwd, checkout.commit)
            recipe_files = uncommitted_recipe_files(plan.template)
            trial.untracked = [*self._untracked(plan.job.cwd), *recipe_files]
        self._start(trial, plan, key_of(trial, session.launcher))

    def _checkout_of(self, plan: RunPlan) -> Checkout:
        if (tree := plan.template.tree) is None or tree.part:
            return self._checkout(plan.job.cwd)
        return Checkout(tree.commit) if tree.commit else self._checkout(tree.source)

    def _start(self, trial: Trial, plan: RunPlan, key: str) -> None:
        plan, entry = pick_up(self._journal, plan, key, self._project)
        if entry.started:
            note = (
                f"Seed {plan.seed} was picked up from a call that died. "
                f"It was submitted at {entry.started:%Y-%m-%d %H:%M} UTC."
            )
            self._note(trial, note)
        self._add(trial, plan, entry)

    def _add(self, trial: Trial, plan: RunPlan, entry: Entry) -> None:
        self._trials[plan.id], self._entries[plan.id] = trial, entry
        cause, now = endings.INTERRUPTED, datetime.now(UTC)
        abandoned = Attempt(History({}), (_ABANDONED,), cause, plan=plan, started=now)
        entry.record = trial.record_alone(abandoned)
        self._runner.add(plan, entry, urgent=bool(trial.attempts))

    def _after_controls(self, attempt: Attempt) -> Attempt | None:
        """The attempt to judge, once the controls that it needs have ended too."""
        if self._controls.is_leg(attempt):
            return self._controls.take(attempt)
        is_rerun = bool(self._trials[attempt.plan.id].attempts)
        goes_without = is_rerun or self._session.trigger == "baseline"
        return attempt if goes_without else self._controls.start(attempt)

    def _has_controls_to_judge(self, run: Attempt) -> bool:
        is_first = not self._trials[run.plan.id].attempts
        is_whole = not (run.problems or run.cause or run.plan.schedule.shortfall(run.history))
        has_any = self._session.judge_controls and run.plan.recipe.controls
        return bool(has_any and is_first and is_whole and not self._is_gathering)

    def _take_with_controls(self, run: Attempt) -> Outcome | None:
        assert self._session.judge_controls is not None
        try:
            results = self._session.judge_controls(self._session, run)
        except BaseException:
            cut_short = replace(run, problems=("Its controls were not judged.",))
            self._count(self._trials[run.plan.id], replace(cut_short, cause=endings.INTERRUPTED))
            raise
        with interrupts_deferred():
            return self._take(replace(run, results=(*run.results, *results)))

    def _take(self, attempt: Attempt) -> Outcome | None:
        """The outcome of the attempt's trial, if that is now decided."""
        trial = self._trials[attempt.plan.id]
        if attempt.infrastructure and self._retry(trial, attempt):
            return None
        self._count(trial, attempt)
        self._rerun_if_suspect(trial)
        if not trial.awaited:
            return self._close(trial)
        # A call that picked this up would store it again, under another id.
        self._keep(trial.outcome(), store=not isinstance(self._session.launcher, ClusterLauncher))
        return None

    def _count(self, trial: Trial, attempt: Attempt) -> None:
        save_history(attempt.plan.run_dir, attempt.history)
        trial.attempts.append(attempt)
        trial.awaited -= 1

    def _retry(self, trial: Trial, lost: Attempt) -> bool:
        """Starts the same seed again in a new folder. A run in segments has resumed instead."""
        plan, entry, most = lost.plan, self._entries[lost.plan.id], self._project.site.max_retries
        if entry.retries >= most or plan.job.segments > 1:
            trial.notes.append(f"It has had the {most} retries that max_retries allows.")
            return False
        # The retry takes the lost run's place in the budget, so only what was lost is extra.
        if not self._can_afford(trial, "A retry", gpu_hours(plan, lost.seconds)):
            return False
        save_history(plan.run_dir, lost.history)
        aside = replace(lost, plan=replace(plan, id=secrets.token_hex(16)))
        self._keep(Outcome((trial.record_alone(aside, "It was retried."),), (lost.history,)))
        self._journal.forget(entry)
        again = plan.again(self._project, plan.seed)
        note = f"Retry {entry.retries + 1} of {most}, after {shown(plan.run_dir)}: {lost.cause}."
        self._note(trial, note)
        self._add(trial, again, new_entry(again, entry.key, entry.retries + 1))
        return True

    def _rerun_if_suspect(self, trial: Trial) -> None:
        if len(trial.attempts) > 1 or trial.verdict().status != "suspect":
            return
        session = self._session
        most = self._project.site.max_reruns if session.max_reruns is None else session.max_reruns
        if (left := most - session.reruns_spent) < RERUNS_TO_DECIDE:
            trial.notes.append(
                f"Deciding takes {RERUNS_TO_DECIDE} reruns, and the budget has {left} of {most} "
                "left. Raise max_reruns (--max-reruns)."
            )
            return
        each = gpu_hours(trial.plan, trial.attempts[0].seconds)
        if not self._can_afford(trial, f"{RERUNS_TO_DECIDE} reruns", RERUNS_TO_DECIDE * each):
            return
        session.reruns_spent += RERUNS_TO_DECIDE
        trial.awaited += RERUNS_TO_DECIDE
        self._say(
            f"{trial.plan.recipe.name} looks worse than its baseline, so {RERUNS_TO_DECIDE} fresh "
            f"seeds will decide ({session.reruns_spent} of at most {most} reruns)."
        )
        key = RERUN_OF + str(trial.attempts[0].plan.run_dir)
        for _ in range(RERUNS_TO_DECIDE):
            self._start(trial, plan_run(trial.plan.template, self._project), key)

    def _can_afford(self, trial: Trial, what: str, hours: float) -> bool:
        budget = self._session.budget
        refusal = budget and budget.spend(what, hours)
        if refusal:
            trial.notes.append(refusal)
        return not refusal

    def _close(self, trial: Trial) -> Outcome:
        outcome = trial.outcome()
        self._keep(outcome)
        for attempt in trial.attempts:
            del self._trials[attempt.plan.id]
            self._journal.forget(self._entries.pop(attempt.plan.id))
            if outcome.record.status == "pass":
                for problem in discard_checkpoints(attempt.plan):
                    self._session.listener(Notice(problem, "warning"))
        return outcome

    def _wind_up(self) -> None:
        cancelled = self._runner.cancel()
        with interrupts_deferred():
            runs = [attempt for attempt in cancelled if not self._controls.is_leg(attempt)]
            for attempt in (*runs, *self._controls.give_up()):
                self._count(self._trials[attempt.plan.id], attempt)
            for trial in {id(trial): trial for trial in self._trials.values()}.values():
                if trial.attempts:
                    self._close(trial)

    def _keep(self, outcome: Outcome, store: bool = True) -> None:
        for record in outcome.records:
            save_record(record)
        # Of a comparison's runs, only the head's is stored, once it holds the finding.
        if not store or self._session.trigger == "compare":
            return
        try:
            open_store(self._project).save_all(zip(outcome.records, outcome.histories, strict=True))
        except StoreError as error:
            folder = shown(self._project.home / "runs")
            warning = (
                f"{error}\nThe verdict stands. Load the run later: converge store load {folder}"
            )
            self._session.listener(Notice(warning, "warning"))

    def _note(self, trial: Trial, note: str) -> None:
        trial.notes.append(note)
        self._say(f"{trial.plan.recipe.name}: {note}")

    def _say(self, text: str) -> None:
        self._session.listener(Notice(text))
