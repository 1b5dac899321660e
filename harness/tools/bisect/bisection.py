"""Sees a bisection through: asks the search, runs what it asks for, and writes it down."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from harness.execution.events import Listener
from harness.execution.session import Session
from harness.launchers.cluster import ClusterUnreachable
from harness.launchers.signals import interrupts_deferred
from harness.tools.bisect.changes import ChangeSearch, Inconclusive
from harness.tools.bisect.limits import Limits, Quote, cost_of_a_run, room_for
from harness.tools.bisect.prober import Prober, RetryAllowance
from harness.tools.bisect.question import Question
from harness.tools.bisect.result import Result, Stop, result_of
from harness.tools.bisect.scores import Score
from harness.tools.bisect.search import Conclusion, Observation, Search
from harness.tools.bisect.state import Narrowed, Pending, Probe, State, save_state
from harness.tools.compare.launching import Launches

# Each round has had the site's retries already.
MAX_ROUNDS_LOST = 3


class _OverBudget(Exception):
    pass


class Observer(Protocol):
    """Hears of the search's steps. The runs themselves go to a listener."""

    def narrowed(self, narrowed: Narrowed) -> None: ...
    def chose(self, search: Search) -> None: ...
    def planned(self, search: Search, positions: list[int]) -> None: ...
    def probed(self, probe: Probe) -> None: ...


@dataclass
class Bisection:
    question: Question
    state: State
    quote: Quote
    limits: Limits
    listener: Listener
    observer: Observer

    def __post_init__(self) -> None:
        self._prober = Prober(self.question, self.listener, self.limits.jobs)
        self._positions = {commit.sha: index for index, commit in enumerate(self.question.line)}

    def run(self) -> Result:
        self._take_up()
        ending: Conclusion | Stop
        try:
            with self.question.trees:
                ending = self._narrow() or self._search_to_the_end()
        except ClusterUnreachable as error:
            ending = Stop("lost", str(error))
        return result_of(self.question, self.state, self._search(), ending)

    def _narrow(self) -> Stop | None:
        """Compares short runs first, so that seeds need try only the commits that matter."""
        state, question = self.state, self.question
        has_seeds = state.pending or any(probe.outcome != "compared" for probe in state.probes)
        if state.narrowed is not None or not question.steps or has_seeds:
            return None
        session = Session(
            question.project,
            question.launcher,
            self.listener,
            "bisect",
            self.limits.jobs,
            stop_early=False,
        )

        def before_launching(count: int) -> None:
            self._note_short_runs(launches)
            if count > self.limits.affordable(state, self.quote):
                raise _OverBudget

        launches = Launches(session, None, before_launching)
        try:
            state.narrowed = Narrowed(changes=ChangeSearch(question, launches).find())
        except Inconclusive as reason:
            state.narrowed = Narrowed(note=str(reason))
        except _OverBudget:
            return Stop("budget", self.limits.why_spent(state, self.quote))
        finally:
            self._note_short_runs(launches)
        self.observer.narrowed(state.narrowed)
        return None

    def _note_short_runs(self, launches: Launches) -> None:
        known = {probe.run_dir for probe in self.state.probes}
        self.state.probes += [
            Probe(
                commit=record.commit,
                outcome="compared",
                run_dir=record.run_dir,
                seed=record.seed,
                gpu_hours=record.gpu_hours,
            )
            for record in (finished.record for finished in launches.finished)
            if record.run_dir not in known
        ]
        self._save()

    def _search_to_the_end(self) -> Conclusion | Stop:
        state, room, rounds_lost = self.state, room_for(self.question), 0
        while True:
            if not state.pending:
                search = self._search()
                step = search.step(room, self.limits.jobs)
                if search.worse and not state.worse:
                    state.worse = search.worse
                    self._save()
                    self.observer.chose(search)
                if isinstance(step, Conclusion):
                    return step
                self.observer.planned(search, step)
                state.pending = [Pending(commit=self.question.line[p].sha) for p in step]
            state.pending = state.pending[: self.limits.affordable(state, self.quote)]
            if not state.pending:
                self._save()
                return Stop("budget", self.limits.why_spent(state, self.quote))
            probes = self._run_pending()
            rounds_lost = rounds_lost + 1 if all(p.outcome == "lost" for p in probes) else 0
            if rounds_lost == MAX_ROUNDS_LOST:
                why = f"{rounds_lost} rounds in a row were lost. The last: {probes[-1].reason}"
                return Stop("lost", why)

    def _run_pending(self) -> list[Probe]:
        state, probes = self.state, []
        commits = [self.question.line[self._positions[p.commit]] for p in state.pending]
        retries = self._retries_beside(len(commits))

        def on_planned(pending: list[Pending]) -> None:
            state.pending = pending
            self._save()

        results = self._prober.run(commits, self._scores(), retries, on_planned)
        with closing(results):
            for probe, settled in results:
                with interrupts_deferred():
                    probes.append(probe)
                    state.probes.append(probe)
                    state.pending = [p for p in state.pending if p != settled]
                    self._save()
                self.observer.probed(probe)
        state.probes += [
            Probe(commit=None, outcome="lost", reason="It was retried.", gpu_hours=hours)
            for hours in retries.lost
        ]
        self._save()
        return probes

    def _retries_beside(self, planned: int) -> RetryAllowance:
        state, most = self.state, self.limits.gpu_hours
        committed = state.gpu_hours + planned * cost_of_a_run(state, self.quote)
        hours = math.inf if most is None else max(most - committed, 0)
        return RetryAllowance("--max-gpu-hours", hours, self.limits.runs - state.runs - planned)

    def _take_up(self) -> None:
        """Accounts for what an earlier call left half done."""
        state, ends = self.state, (self.question.line[0].sha, self.question.line[-1].sha)
        for probe in state.probes:
            # The user may have mended what kept an end from running.
            if probe.outcome == "failed" and probe.commit in ends:
                probe.outcome = "lost"
        unfinished = []
        for pending in state.pending:
            left = self._prober.left_by(pending, self._scores())
            state.probes += [left] if left else []
            if left is None or left.outcome == "lost":
                unfinished.append(Pending(commit=pending.commit))
        state.pending = unfinished
        self._save()

    def _scores(self) -> list[Score]:
        """Once one is chosen, the controls of the others need not run."""
        chosen = self.state.worse[0].name if self.state.worse else None
        return [score for score in self.question.scores if chosen in (None, score.name)]

    def _search(self) -> Search:
        observations = [
            Observation(self._positions[probe.commit], probe.values, frozenset(probe.failing))
            for probe in self.state.probes
            if probe.commit and probe.outcome in ("scored", "failed")
        ]
        axes = [axis for score in self.question.scores for axis in score.axes]
        changing = [
            self._positions[commit]
            for change in (self.state.narrowed.changes if self.state.narrowed else [])
            for commit in (*change.untried, change.commit)
        ]
        commits, confidence = self.question.commits, self.limits.confidence
        return Search(commits, axes, confidence, observations, self.state.worse, changing)

    def _save(self) -> None:
        save_state(self.question.folder, self.state)
