"""One call's worth of runs: launches them, reruns the suspect ones, and keeps every attempt."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import cache

from rich.console import Console

from check_metrics.baseline import RERUNS_TO_DECIDE
from check_metrics.judge import Judge
from check_metrics.table import plain
from harness.baselines.pinned import hardware_of
from harness.baselines.reference import Reference, reference_for
from harness.errors import BadValue, ConfigError
from harness.launchers.base import Launcher
from harness.plugins import find_plugin
from harness.project import Project
from harness.recipe.layers import shown
from harness.runs.attempt import Attempt
from harness.runs.folder import save_history, save_record
from harness.runs.plan import RunPlan, plan_run
from harness.runs.progress import Progress
from harness.runs.provenance import checkout_at
from harness.runs.record import Trigger
from harness.runs.runner import Runner
from harness.runs.trial import Outcome, Trial
from harness.store import StoreError, open_store


def make_launcher(project: Project, name: str | None) -> Launcher:
    try:
        launcher: Launcher = find_plugin("launcher", name or project.site.launcher)()
    except BadValue as fault:
        raise ConfigError(fault.reason) from None
    return launcher


@dataclass
class Session:
    """`max_reruns` is the budget over everything that this session runs; the site's if None."""

    project: Project
    launcher: Launcher
    console: Console
    trigger: Trigger = "local"
    at_once: int = 1
    max_reruns: int | None = None
    _reruns_spent: int = field(default=0, init=False)

    def run(self, plans: Sequence[RunPlan]) -> Generator[Outcome, None, None]:
        """Yields each plan's outcome as it is decided. Closing it cancels what is still running."""
        checkout = cache(checkout_at)
        trials = {
            plan.id: Trial(
                plan,
                self._reference(plan),
                self.trigger,
                hardware_of(plan, self.project),
                checkout(plan.job.cwd),
            )
            for plan in plans
        }
        with Progress(self.console) as progress:
            runner = Runner(self.launcher, progress, self.at_once)
            for plan in plans:
                runner.add(plan)
            try:
                for attempt in runner.attempts():
                    trial = trials[attempt.plan.id]
                    self._add(trial, attempt)
                    for rerun in self._reruns(trial, progress):
                        trials[rerun.id] = trial
                        runner.add(rerun)
                    outcome = self._keep(trial)
                    if not trial.awaited:
                        del trials[trial.plan.id]
                        yield outcome
            finally:
                for attempt in runner.cancel():
                    self._add(trials[attempt.plan.id], attempt)
                    self._keep(trials[attempt.plan.id])

    def _reference(self, plan: RunPlan) -> Reference:
        if self.trigger == "baseline":
            remedy = "This run is being recorded for the baseline."
            return Reference(Judge(plan.schedule, remedy=remedy))
        return reference_for(plan, self.project)

    def _add(self, trial: Trial, attempt: Attempt) -> None:
        save_history(attempt.plan.run_dir, attempt.history)
        trial.attempts.append(attempt)
        trial.awaited -= 1

    def _reruns(self, trial: Trial, progress: Progress) -> list[RunPlan]:
        if len(trial.attempts) > 1 or trial.verdict().status != "suspect":
            return []
        budget = self.project.site.max_reruns if self.max_reruns is None else self.max_reruns
        left = budget - self._reruns_spent
        if left < RERUNS_TO_DECIDE:
            trial.notes.append(
                f"Deciding takes {RERUNS_TO_DECIDE} reruns, and the budget has {left} of {budget} "
                "left. Raise max_reruns (--max-reruns)."
            )
            return []
        self._reruns_spent += RERUNS_TO_DECIDE
        trial.awaited += RERUNS_TO_DECIDE
        progress.say(
            f"{trial.plan.recipe.name} looks worse than its baseline, so {RERUNS_TO_DECIDE} fresh "
            f"seeds will decide ({self._reruns_spent} of at most {budget} reruns)."
        )
        return [plan_run(trial.plan.template, self.project) for _ in range(RERUNS_TO_DECIDE)]

    def _keep(self, trial: Trial) -> Outcome:
        outcome = trial.outcome()
        for record in outcome.records:
            save_record(record)
        try:
            open_store(self.project).save_all(zip(outcome.records, outcome.histories, strict=True))
        except StoreError as error:
            folder = shown(self.project.home / "runs")
            warning = (
                f"{error}\nThe verdict stands. Load the run later: converge store load {folder}"
            )
            self.console.print(plain(warning, "yellow"), soft_wrap=True)
        return outcome
