"""Sees an audit through, from its scope to its stored result."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from check_metrics.baseline import RERUNS_TO_DECIDE
from check_metrics.english import counted
from harness.durations import format_duration
from harness.execution.budget import budget_for
from harness.execution.events import Listener, Notice
from harness.execution.run_cache import RunCache
from harness.execution.session import Session
from harness.execution.trial import Outcome
from harness.launchers.base import Launcher
from harness.launchers.signals import interrupts_deferred
from harness.recipe.project import Project
from harness.tools.audit.grading import cell_of, healthy_run_of, vouched
from harness.tools.audit.planning import Scope, Slot, cache_of, plan_slots
from harness.tools.audit.results import result_of
from harness.tools.audit.sources import Sources
from harness.tools.audit.stored import (
    AuditResult,
    Cell,
    Compared,
    HealthyRun,
    home_folder,
    write_result,
)
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair, see_through
from harness.tools.compare.request import Request

Entry = Cell | HealthyRun
# The audit's full runs say whether a fault does harm, so a comparison runs no seeds.
_REQUEST = Request(expect="same", max_pairs=0, allow_untested=True)


@dataclass
class Audit:
    project: Project
    scope: Scope
    launcher: Launcher
    listener: Listener
    at_once: int | None = None
    compares: bool = True

    def run(self, fresh: bool = False) -> AuditResult:
        cache = cache_of(self.scope, self.project, self.launcher)
        with cache.held("audit"), Sources(self.project) as sources:
            if fresh:
                cache.clear()
            slots = plan_slots(self.scope, self.project, self.launcher, sources, cache)
            if not (cache.is_empty or any(slot.finished for slot in slots)):
                self._say(
                    "An unfinished audit is started anew, since its code, recipes, data, packages "
                    "or environment variables have changed."
                )
            session = self._session_for([slot for slot in slots if slot.is_due])
            try:
                entries = self._train(session, slots, cache)
                if self.compares:
                    self._compare(Launches(session, cache), slots, entries)
            except KeyboardInterrupt:
                self._say("Interrupted. The same command will go on from the runs that are done.")
                raise
            result = result_of(self.scope, list(zip(slots, entries, strict=True)), self.project)
            with interrupts_deferred():
                write_result(result, home_folder(self.project))
                cache.clear()
        return result

    def _session_for(self, due: Sequence[Slot]) -> Session:
        """Raises BudgetError if the runs do not fit the suite's budget."""
        return Session(
            self.project,
            self.launcher,
            self.listener,
            trigger="audit",
            at_once=self.at_once,
            max_reruns=RERUNS_TO_DECIDE * len(due),
            budget=budget_for(self.scope.suite, [slot.costed for slot in due], self.project),
            stop_early=False,
        )

    def _train(self, session: Session, slots: Sequence[Slot], cache: RunCache) -> list[Entry]:
        """Makes the full runs that are due. Returns an entry for each slot."""
        done = {i: slot.known for i, slot in enumerate(slots) if slot.known}
        done |= {i: _graded(slot, slot.finished) for i, slot in enumerate(slots) if slot.finished}
        due = {s.plan.id: (i, s.plan) for i, s in enumerate(slots) if s.plan and s.is_due}
        total = sum(slot.plan is not None for slot in slots)
        before = total - len(due)
        resumed = f" {before} are done already; --fresh would run them again." * bool(before)
        self._say(f"The audit takes {counted(total, 'run')}.{resumed}")
        started = time.monotonic()
        with closing(session.run([plan for _, plan in due.values()])) as outcomes:
            for count, outcome in enumerate(outcomes, 1):
                index, plan = due[outcome.record.id]
                slot = slots[index]
                cache.add_outcome(slot.key, plan, outcome)
                done[index] = _graded(slot, outcome)
                left = (time.monotonic() - started) / count * (len(due) - count)
                news = f"{slot.label}: {_so_far(slot, done[index], list(done.values()))}"
                to_go = f" ({format_duration(left)} to go)" * (count < len(due))
                self._say(f"[{before + count}/{total}] {news}{to_go}")
        return [done[index] for index in range(len(slots))]

    def _compare(self, launches: Launches, slots: Sequence[Slot], entries: list[Entry]) -> None:
        """Compares each planted fault with the recipe without it, as a pull request would be."""
        cells = {
            Pair(self.project, *slot.sides, _REQUEST): (slot, entry)
            for slot, entry in zip(slots, entries, strict=True)
            if slot.sides and isinstance(entry, Cell) and entry.status not in ("not run", "crashed")
        }
        for count, pair in enumerate(see_through(launches, list(cells)), 1):
            slot, cell = cells[pair]
            facts = pair.result.model_dump(include={"finding", "first_step", "stage"})
            cell.compared = Compared(**facts, reason=next(iter(pair.result.problems), None))
            finding = cell.compared.finding or "not compared"
            self._say(f"Comparison {count} of {len(cells)}, {slot.label}: {finding}")

    def _say(self, line: str) -> None:
        self.listener(Notice(line, "headline"))


def _graded(slot: Slot, outcome: Outcome) -> Entry:
    assert slot.plan is not None
    return (cell_of if slot.fault else healthy_run_of)(slot.plan, outcome)


def _so_far(slot: Slot, entry: Entry, done: Sequence[Entry]) -> str:
    if isinstance(entry, Cell):
        entry = vouched(entry, [other for other in done if isinstance(other, HealthyRun)])
    failures = [failure for failure in entry.failed if failure.counts]
    is_harmless = slot.fault is not None and slot.fault.harmless
    if not failures:
        return "pass" if is_harmless and entry.status == "missed" else entry.status
    first = failures[0]
    since = "" if first.step is None else f" from step {first.step}"
    return f"{'false alarm' if is_harmless else entry.status}{since} by {first.check}"
