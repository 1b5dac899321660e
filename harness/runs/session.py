"""One call's worth of runs: launches them, judges them and keeps their records."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console

from check_metrics import CheckError, History, Verdict, check
from harness.errors import BadValue, ConfigError
from harness.launchers.base import Launcher
from harness.plugins import find_plugin
from harness.project import Project
from harness.recipe.identity import fingerprint, training_of
from harness.runs.attempt import Attempt, log_tail
from harness.runs.folder import save_history, save_record
from harness.runs.plan import RunPlan
from harness.runs.progress import Progress
from harness.runs.provenance import checkout_at, package_versions
from harness.runs.record import RunRecord, Trigger
from harness.runs.runner import Runner


@dataclass(frozen=True)
class Outcome:
    record: RunRecord
    history: History


def make_launcher(project: Project, name: str | None) -> Launcher:
    try:
        launcher: Launcher = find_plugin("launcher", name or project.site.launcher)()
    except BadValue as fault:
        raise ConfigError(fault.reason) from None
    return launcher


@dataclass
class Session:
    project: Project
    launcher: Launcher
    console: Console
    trigger: Trigger = "local"
    at_once: int = 1

    def run(self, plans: Sequence[RunPlan]) -> Iterator[Outcome]:
        with Progress(self.console) as progress:
            runner = Runner(self.launcher, progress, self.at_once)
            for plan in plans:
                runner.add(plan)
            try:
                for attempt in runner.attempts():
                    yield self._conclude(attempt)
            finally:
                for attempt in runner.cancel():
                    self._conclude(attempt)

    def _conclude(self, attempt: Attempt) -> Outcome:
        plan = attempt.plan
        try:
            verdict = check(
                attempt.history,
                plan.recipe.check_texts(advisory=False),
                advisory=plan.recipe.check_texts(advisory=True),
                max_steps=plan.schedule.max_steps,
                first_step=plan.schedule.first_step,
                progress=plan.schedule.progress,
                final_steps=plan.schedule.final_steps,
            )
        except CheckError as error:
            verdict = Verdict((), (str(error),))
        verdict = replace(verdict, problems=attempt.problems + verdict.problems)
        checkout = checkout_at(plan.job.cwd)
        record = RunRecord(
            id=uuid.uuid4().hex, recipe=plan.recipe.name, status=verdict.status,
            checks=list(verdict.checks), problems=list(verdict.problems), notes=list(verdict.notes),
            seed=plan.seed, overrides=[o.text for o in plan.template.overrides], reproduce=plan.reproduce,
            run_dir=str(plan.run_dir), whole=not attempt.problems, judged_with=[],
            fingerprint=fingerprint(training_of(plan.template.outline)), trigger=self.trigger, hardware=None,
            commit=checkout.commit, branch=checkout.branch, edits=checkout.edits, started=attempt.started,
            seconds=attempt.seconds, gpu_hours=0, log_tail=log_tail(plan.job.log), packages=package_versions(),
        )
        save_history(plan.run_dir, attempt.history)
        save_record(record)
        return Outcome(record, attempt.history)
