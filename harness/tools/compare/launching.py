"""Gets the runs that judges ask for: from the cache where it has them, and else by launching."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from check_metrics import History
from harness.execution.controls import joined_legs
from harness.execution.events import Notice
from harness.execution.run_cache import RunCache, would_end_alike
from harness.execution.session import Session
from harness.runs.disposal import discard_checkpoints
from harness.runs.folder import reopen_folder, save_history, save_record
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.runs.trace import Trace
from harness.tools.compare.side_runs import fault_of, trace_of


@dataclass(frozen=True)
class Launch:
    legs: tuple[RunPlan, ...]  # A second resumes the first.
    key: str
    may_reuse: bool
    recording: Path | None = None  # the run whose rollouts it replays


@dataclass(frozen=True)
class Finished:
    plan: RunPlan
    record: RunRecord
    trace: Trace
    launches: int  # that it took now, which is 0 if it was made before


class Launches:
    """`before_launching` is told how many runs are about to start, and may raise to stop that."""

    def __init__(
        self,
        session: Session,
        cache: RunCache | None = None,
        before_launching: Callable[[int], None] | None = None,
    ) -> None:
        self.session, self.cache = session, cache or RunCache(session.project, session.launcher)
        self.run_dirs: list[Path] = []  # of every run that was launched
        self._before_launching = before_launching

    def get(self, wanted: Sequence[Launch]) -> list[Finished]:
        """In the order given. Of several with one key, only the first is launched."""
        done: dict[str, Finished] = {}
        due: dict[str, Launch] = {}
        for one in wanted:
            if one.key in done or one.key in due:
                continue
            if one.may_reuse and (found := self.cache.find(one.key)):
                trace = trace_of(one.legs[-1], *found, one.recording)
                is_own = self.cache.series or one.key in self.cache.made
                trace = replace(trace, is_cached=not is_own)
                done[one.key] = Finished(one.legs[-1], found[0], trace, 0)
            else:
                due[one.key] = one
        if due and self._before_launching:
            self._before_launching(len(due))
        # A recipe's `setup` may build into a folder outside its tree, so such sides take turns.
        turns: dict[str, list[Launch]] = {}
        for one in due.values():
            plan = one.legs[0]
            turn = plan.template.tree.key if plan.template.tree and plan.recipe.setup else ""
            turns.setdefault(turn, []).append(one)
        for launches in turns.values():
            done |= self._launch(launches)
        results = []
        for one in wanted:
            results.append(done[one.key])
            done[one.key] = replace(done[one.key], launches=0)
        return results

    def _launch(self, launches: Sequence[Launch]) -> dict[str, Finished]:
        done: dict[str, Finished] = {}
        stopped: dict[str, History] = {}
        due = {one.legs[0].id: (one, one.legs[0]) for one in launches}
        while due:
            started, due = due, {}
            with closing(self.session.run([plan for _, plan in started.values()])) as outcomes:
                for outcome in outcomes:
                    (one, plan), record = started[outcome.record.id], outcome.record
                    history, run_dir = outcome.histories[0], Path(record.run_dir)
                    if plan.pauses and not fault_of(plan, record, history):
                        stopped[one.key] = history
                        reopen_folder(run_dir)
                        second = one.legs[1].again(self.session.project, plan.seed, run_dir)
                        due[second.id] = one, second
                        continue
                    if one.key in stopped:
                        record, history = _resumed(record, stopped[one.key], history)
                    done[one.key] = self._finish(one, plan, record, history)
        return done

    def _finish(self, one: Launch, plan: RunPlan, record: RunRecord, history: History) -> Finished:
        trace = trace_of(plan, record, history, one.recording)
        # A crash is a finding of its series, which a resumed call should not pay for again.
        if not trace.fault or (self.cache.series and would_end_alike(record)):
            self.cache.add(one.key, plan, record, self._inputs_of(trace))
        if not trace.fault:
            for problem in discard_checkpoints(plan):  # The trace has what they held.
                self.session.listener(Notice(problem, "warning"))
        self.run_dirs.append(Path(record.run_dir))
        return Finished(plan, record, trace, 1 + plan.resumes)

    def _inputs_of(self, trace: Trace) -> list[str]:
        if (code := trace.code) is None:
            return []
        read = (code.loaded_outside | code.read_outside | code.sites) - code.written_outside
        return sorted(p for p in read if not Path(p).is_relative_to(self.session.project.home))


def _resumed(record: RunRecord, before: History, after: History) -> tuple[RunRecord, History]:
    """Makes the folder of two launches read as that of one run."""
    history, problem = joined_legs(before, after)
    own = record.own_account()
    if problem and not own.problems:
        record = record.model_copy(update={"own": own.model_copy(update={"problems": [problem]})})
    reopen_folder(Path(record.run_dir))
    save_history(Path(record.run_dir), history)
    save_record(record)
    return record, history
