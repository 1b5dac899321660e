"""Sees a bisection through: short runs narrow it down, and full runs at fresh seeds decide it."""

import os
import sys
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from check_metrics.english import counted, some
from harness.execution.events import Event, Launched, Listener, Notice
from harness.execution.session import Session
from harness.execution.trees import NotPrepared, Trees
from harness.execution.trial import Outcome
from harness.judge.verdicts import counts
from harness.launchers.cluster import ClusterUnreachable
from harness.launchers.endings import INFRASTRUCTURE
from harness.launchers.signals import interrupts_deferred
from harness.recipe.identity import differences, training_of
from harness.recipe.layers import shown
from harness.runs.folder import record_around
from harness.runs.plan import RunPlan
from harness.tools.bisect.changes import ChangeSearch, Inconclusive
from harness.tools.bisect.question import CommitSides, Question
from harness.tools.bisect.result import Narrowed, Result, Stop, result_of
from harness.tools.bisect.scores import Score, read_scores, why_no_score
from harness.tools.bisect.search import Axis, Conclusion, Observation, Search
from harness.tools.bisect.spending import Account, CommitRun, Limits, Quote, UnderWay, room_for
from harness.tools.compare.launching import Launches

# Each round has had the site's retries already.
MAX_ROUNDS_LOST = 3
_OUT_OF_DATE = "The recipe, data, packages or environment changed, or the folder was removed."


class _OverBudget(Exception):
    pass


class Observer(Protocol):
    """Hears of the search's steps. The runs themselves go to a listener."""

    def narrowed(self, narrowed: Narrowed) -> None: ...
    def chose(self, search: Search) -> None: ...
    def planned(self, search: Search, positions: list[int]) -> None: ...
    def ran(self, run: CommitRun) -> None: ...


@dataclass
class Bisection:
    question: Question
    account: Account
    quote: Quote
    limits: Limits
    listener: Listener
    observer: Observer
    _narrowed: Narrowed = field(default_factory=Narrowed)
    _worse: list[Axis] = field(default_factory=list)
    _round: dict[str, tuple[int, RunPlan]] = field(default_factory=dict)  # by the plan's id
    _warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        question = self.question
        self._trees = Trees(question.repository, question.project.home, keeps_built=True)
        self._session = Session(
            question.project,
            question.launcher,
            self._hear,
            "bisect",
            self.limits.jobs,
            max_reruns=0,
            stop_early=False,  # A run that a check had stopped early would have no score.
        )
        self._sides = CommitSides(question, self._trees, self._session)

    def run(self) -> Result:
        ending: Conclusion | Stop
        try:
            with self._trees:
                self._find_earlier_runs()
                self._narrow()
                ending = self._search_to_the_end()
                self._trees.keeps_built = isinstance(ending, Stop)
        except _OverBudget:
            ending = Stop("budget", self.limits.why_spent(self.account, self.quote))
        except ClusterUnreachable as error:
            ending = Stop("lost", str(error))
        finally:
            self._settle()
        return result_of(self.question, self.account, self._narrowed, self._search(), ending)

    def _find_earlier_runs(self) -> None:
        """A full run of an earlier call counts as evidence only if the run cache still finds it."""
        question, account = self.question, self.account
        self._settle()
        earlier = [run for run in account.ended if run.outcome != "compared"]
        scored = sum(run.outcome == "scored" for run in earlier)
        for sha in dict.fromkeys(run.commit for run in earlier if run.commit):
            position, own = question.positions[sha], [r for r in earlier if r.commit == sha]
            try:
                plan = self._sides.plan_at(position, question.scores)
            except NotPrepared as error:
                for run in (run for run in own if run.outcome == "scored"):
                    run.outcome, run.reason = "lost", str(error)
                continue
            is_as_today = plan.template.fingerprint == question.template.fingerprint
            is_as_today &= bool(question.setup) or not self._sides.at(position).tree.environment
            for run in own:
                # The runs of an earlier release are in no cache, and stand as they were stored.
                if run.own_recipe or not is_as_today:
                    run.outcome, run.reason = "lost", run.reason or _OUT_OF_DATE
            for outcome in question.cache.outcomes(self._key_at(position)):
                account.add(self._scored(plan, outcome, question.scores))
        ends = question.line[0].sha, question.line[-1].sha
        for run in account.ended:
            # The user may have mended what kept an end from running.
            if run.outcome == "failed" and run.commit in ends:
                run.outcome = "lost"
        if (gone := scored - sum(run.outcome == "scored" for run in account.ended)) > 0:
            self._warn(f"The search goes on without {counted(gone, 'earlier run')}. {_OUT_OF_DATE}")

    def _narrow(self) -> None:
        """Compares short runs first, so that seeds need try only the commits that matter."""
        if not self.question.steps:
            return

        def before_launching(count: int) -> None:
            self._settle()
            if count > self.limits.affordable(self.account, self.quote):
                raise _OverBudget

        launches = Launches(self._session, self.question.cache, before_launching)
        search = ChangeSearch(self._sides, launches)
        try:
            self._narrowed = Narrowed(search.find())
        except Inconclusive as reason:
            self._narrowed = Narrowed(note=str(reason), ends=search.ends)
        self._settle()
        self.observer.narrowed(self._narrowed)

    def _search_to_the_end(self) -> Conclusion | Stop:
        room, rounds_lost = room_for(self.question), 0
        while True:
            search = self._search()
            step = search.step(room, self.limits.jobs)
            if search.worse and not self._worse:
                self._worse = search.worse
                self.observer.chose(search)
            # What an earlier call left on a cluster is picked up only if it is planned again.
            left = [run.commit for run in self.account.under_way if not run.is_short]
            step = [self.question.positions[commit] for commit in left] or step
            if isinstance(step, Conclusion):
                return step
            if not (step := step[: self.limits.affordable(self.account, self.quote)]):
                raise _OverBudget
            self.observer.planned(search, step)
            runs = self._run_round(step)
            rounds_lost = rounds_lost + 1 if all(run.outcome == "lost" for run in runs) else 0
            if rounds_lost == MAX_ROUNDS_LOST:
                why = f"{rounds_lost} rounds in a row were lost. The last: {runs[-1].reason}"
                return Stop("lost", why)

    def _run_round(self, positions: list[int]) -> list[CommitRun]:
        question, runs = self.question, []
        # Once a score is chosen, the controls of the others need not run.
        chosen = self._worse[0].name if self._worse else None
        scores = [score for score in question.scores if chosen in (None, score.name)]

        def note(run: CommitRun) -> None:
            runs.append(run)
            self.account.add(run)
            self.account.save(question.folder)
            self.observer.ran(run)

        self._round = {}
        for position in positions:
            if any(run.commit == question.line[position].sha for run in runs):
                continue  # It could not be prepared a moment ago.
            try:
                plan = self._sides.plan_at(position, scores)
                self._round[plan.id] = position, plan
                self._warn_of_uncommitted(position, plan)
            except NotPrepared as error:
                sha, why = question.line[position].sha, str(error)
                note(CommitRun(commit=sha, outcome="failed", reason=why, runs=0, own_recipe=True))
        retries = self.limits.retries_beside(len(self._round), self.account, self.quote)
        plans = [plan for _, plan in self._round.values()]
        with closing(replace(self._session, budget=retries).run(plans)) as outcomes:
            for outcome in outcomes:
                position, plan = self._round[outcome.record.id]
                with interrupts_deferred():
                    question.cache.add_outcome(self._key_at(position), plan, outcome)
                    note(self._scored(plan, outcome, scores))
        self._settle()
        self.account.under_way.clear()
        return runs

    def _key_at(self, position: int) -> str:
        """With every score's check, so that it stays the same once one is chosen."""
        return self.question.cache.key_of(self._sides.plan_at(position, self.question.scores))

    def _scored(self, plan: RunPlan, outcome: Outcome, scores: list[Score]) -> CommitRun:
        record, history = outcome.record, outcome.histories[0]
        run, checks = CommitRun.of(record, "lost"), {entry.check for entry in plan.recipe.checks}
        scores = [score for score in scores if score.check in checks]
        # Even a run that had failed a check by then has no score, so it is made again.
        if counts(record) and record.cause not in INFRASTRUCTURE:
            run.values = read_scores(scores, record, history, plan.schedule)
            run.outcome = "scored" if run.values else "failed"
            failed = {result.check for result in record.checks if result.status == "fail"}
            run.failing = [score.name for score in scores if score.check in failed]
        if not run.values:
            hint = self._about_missing_files(plan) if run.outcome == "failed" else ""
            run.reason = why_no_score(scores, record, history) + hint
        return run

    def _search(self) -> Search:
        question = self.question
        observations = [
            Observation(question.positions[run.commit], run.values, frozenset(run.failing))
            for run in self.account.ended
            if run.commit and run.outcome in ("scored", "failed")
        ]
        axes = [axis for score in question.scores for axis in score.axes]
        changing = [
            question.positions[commit]
            for change in self._narrowed.changes
            for commit in (*change.untried, change.commit)
        ]
        confidence = self.limits.confidence
        return Search(question.commits, axes, confidence, observations, self._worse, changing)

    def _hear(self, event: Event) -> None:
        """Notes each launch but a control's, so that every run is paid for."""
        if isinstance(event, Launched) and (event.plan.observing or event.plan.id in self._round):
            tree, folder = event.plan.template.tree, str(event.plan.run_dir)
            assert tree is not None and tree.commit is not None
            run = UnderWay(commit=tree.commit, run_dir=folder, is_short=bool(event.plan.observing))
            if run not in self.account.under_way:
                self.account.under_way.append(run)
                self.account.save(self.question.folder)
        self.listener(event)

    def _settle(self) -> None:
        """Counts the runs that have ended with no score: short, retried and interrupted ones."""
        for run in self.account.under_way:
            if run.run_dir and (record := record_around(Path(run.run_dir))):
                self.account.add(CommitRun.of(record, "compared" if run.is_short else "lost"))
        self.account.save(self.question.folder)

    def _warn_of_uncommitted(self, position: int, plan: RunPlan) -> None:
        question = self.question
        if position == question.commits:
            recipes = (training_of(one.template.outline) for one in (plan, question.plan))
            if edits := differences(*recipes):
                self._warn(
                    "Each commit trains with its own recipe, and yours differs from the bad end's: "
                    f"{some(edits, '; ')}. To change it at every commit, use --set."
                )
        # An uncommitted script imports its neighbours in the checkout, and so hides any change.
        for word in set(plan.job.command) - {sys.executable}:
            path = Path(word)
            is_users = path.is_relative_to(question.repository)
            is_users &= not path.is_relative_to(question.project.home)
            if is_users and os.path.isfile(word):  # noqa: PTH113  (a word may be too long for Path)
                self._warn(
                    f"{shown(path)} is not committed, so every run uses the one in your checkout, "
                    "with whatever that loads from its own folder."
                )

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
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
