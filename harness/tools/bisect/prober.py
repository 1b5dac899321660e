"""Runs one round of commits, and says what each run showed."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from check_metrics import ConvergeError, History
from harness.execution.budget import Budget
from harness.execution.events import Listener, Notice
from harness.execution.session import Session
from harness.execution.trees import NotPrepared
from harness.judge.verdicts import counts
from harness.launchers.endings import INFRASTRUCTURE
from harness.recipe.layers import shown
from harness.runs.folder import read_folder
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.tools.bisect.commits import Commit
from harness.tools.bisect.question import Question
from harness.tools.bisect.scores import Score, read_scores, why_no_score
from harness.tools.bisect.state import Pending, Probe


@dataclass
class RetryAllowance(Budget):
    """A session asks its budget before each retry. That is also how the lost runs are counted."""

    runs_left: int = 0
    lost: list[float] = field(default_factory=list)  # the GPU-hours of each

    def spend(self, what: str, hours: float) -> str | None:
        if len(self.lost) >= self.runs_left or hours > self.left:
            return f"{what} does not fit the bisection's budget."
        self.left -= hours
        self.lost.append(hours)
        return None


@dataclass
class Prober:
    question: Question
    listener: Listener
    jobs: int | None
    _mentioned: set[str] = field(default_factory=set)

    def run(
        self,
        commits: list[Commit],
        scores: list[Score],
        retries: RetryAllowance,
        on_planned: Callable[[list[Pending]], None],
    ) -> Generator[tuple[Probe, Pending], None, None]:
        """Yields each result as it comes, with the pending run that it settles."""
        ready = []
        for commit in dict.fromkeys(commits):
            try:
                self._prepare(commit)
                ready.append(commit)
            except NotPrepared as error:
                failed = Probe(commit=commit.sha, outcome="failed", reason=str(error), runs=0)
                yield failed, Pending(commit=commit.sha)
        planned: dict[str, tuple[RunPlan, Pending]] = {}
        for commit in (commit for commit in commits if commit in ready):
            plan = self.question.plan_for(scores, commit)
            planned[plan.id] = plan, Pending(commit=commit.sha, run_dir=str(plan.run_dir))
            self._mention_what_stays(plan)
        on_planned([pending for _, pending in planned.values()])
        project, launcher = self.question.project, self.question.launcher
        # A run that a check had stopped early would have no score.
        session = Session(
            project, launcher, self.listener, "bisect", self.jobs, 0, retries, stop_early=False
        )
        with closing(session.run([plan for plan, _ in planned.values()])) as outcomes:
            for outcome in outcomes:
                plan, pending = planned[outcome.record.id]
                probe = self._probe(pending, scores, outcome.record, outcome.histories[0])
                if probe.outcome == "failed":
                    probe.reason = f"{probe.reason}{self._about_missing_files(plan)}"
                yield probe, pending

    def left_by(self, pending: Pending, scores: list[Score]) -> Probe | None:
        """What became of a run whose call ended first. None if it has not run, or still may."""
        if pending.run_dir is None:
            return None
        run_dir = Path(pending.run_dir)
        try:
            return self._probe(pending, scores, *read_folder(run_dir))
        except ConvergeError:
            return None

    def _prepare(self, commit: Commit) -> None:
        if self.question.setup and commit.sha not in self._mentioned:
            self._mentioned.add(commit.sha)
            self.listener(Notice(f"Setting up {commit}"))
        self.question.side_at(commit)

    def _probe(
        self, pending: Pending, scores: list[Score], record: RunRecord, history: History
    ) -> Probe:
        probe = Probe(
            commit=pending.commit,
            outcome="lost",
            run_dir=record.run_dir,
            seed=record.seed,
            gpu_hours=record.gpu_hours,
        )
        # Even a run that had failed a check by then has no score, so it is made again.
        if counts(record) and record.cause not in INFRASTRUCTURE:
            probe.values = read_scores(scores, record, history, self.question.plan.schedule)
            probe.outcome = "scored" if probe.values else "failed"
            failed = {result.check for result in record.checks if result.status == "fail"}
            probe.failing = [score.name for score in scores if score.check in failed]
        if not probe.values:
            probe.reason = why_no_score(scores, record, history)
        return probe

    def _mention_what_stays(self, plan: RunPlan) -> None:
        """An uncommitted script imports its neighbours in the checkout, and so hides any change."""
        repository, home = self.question.repository, self.question.project.home
        for word in set(plan.job.command) - self._mentioned - {sys.executable}:
            path = Path(word)
            is_users = path.is_relative_to(repository) and not path.is_relative_to(home)
            if is_users and os.path.isfile(word):  # noqa: PTH113  (a word may be too long for Path)
                self._mentioned.add(word)
                warning = (
                    f"{shown(path)} is not committed, so every run uses the one in your checkout, "
                    "with whatever that loads from its own folder."
                )
                self.listener(Notice(warning, "warning"))

    def _about_missing_files(self, plan: RunPlan) -> str:
        assert plan.template.tree is not None
        own_cwd = self.question.plan.job.cwd
        cwd = plan.template.tree.copy / own_cwd.resolve().relative_to(self.question.repository)
        for word in plan.job.command:
            if os.path.lexists(own_cwd / word) and not os.path.lexists(cwd / word):
                return (
                    f" {word} is in your checkout, but not in this commit. To use yours, name it "
                    "by an absolute path, or copy it in with --setup."
                )
        return ""
