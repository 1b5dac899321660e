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
from harness.execution.session import Session
from harness.launchers.base import Launcher
from harness.launchers.signals import interrupts_deferred
from harness.recipe.project import Project
from harness.tools.audit.grading import cell_of, control_of, is_worth_keeping, vouched
from harness.tools.audit.noticing import compare_slots
from harness.tools.audit.planning import Scope, Slot, plan_slots
from harness.tools.audit.results import result_of
from harness.tools.audit.resume import Ledger, code_of
from harness.tools.audit.stored import AuditResult, Cell, Control, home_folder, write_result
from harness.tools.audit.trees import Scratch

Entry = Cell | Control


@dataclass
class Audit:
    project: Project
    scope: Scope
    launcher: Launcher
    listener: Listener
    at_once: int | None = None
    compares: bool = True

    def run(self, fresh: bool = False) -> AuditResult:
        ledger = Ledger(self.scope, self.project)
        with ledger.held(), Scratch(self.project.home) as scratch:
            code, earlier = code_of(self.scope, self.project), ledger.earlier_code()
            change = code.change_since(earlier) if earlier else None
            if change and not fresh:
                self._say(f"An unfinished audit is started anew, since {change}.")
            if fresh or change or earlier is None:
                ledger.start(code)
            slots = plan_slots(self.scope, self.project, self.launcher, scratch)
            entries = self._fill(slots, ledger, scratch)
            notes = []
            if change := code_of(self.scope, self.project).change_since(code):
                notes.append(f"While it ran, {change}. Its runs may not all be of the same code.")
            filled = list(zip(slots, entries, strict=True))
            result = result_of(self.scope, filled, notes, self.project)
            with interrupts_deferred():
                write_result(result, home_folder(self.project))
                ledger.clear()
        return result

    def _fill(self, slots: Sequence[Slot], ledger: Ledger, scratch: Scratch) -> list[Entry]:
        done = {i: e for i, slot in enumerate(slots) if (e := slot.known or ledger.find(slot))}
        due = {s.plan.id: (i, s.plan) for i, s in enumerate(slots) if s.plan and i not in done}
        total = sum(slot.plan is not None for slot in slots)
        before = total - len(due)
        budget = budget_for(
            self.scope.suite, [slots[index].costed for index, _ in due.values()], self.project
        )
        resumed = f" {before} are done already; --fresh would run them again." * bool(before)
        self._say(f"The audit takes {counted(total, 'run')}.{resumed}")
        session = Session(
            self.project,
            self.launcher,
            self.listener,
            trigger="audit",
            at_once=self.at_once,
            max_reruns=RERUNS_TO_DECIDE * len(due),
            budget=budget,
            stop_early=False,
        )
        started = time.monotonic()
        try:
            with closing(session.run([plan for _, plan in due.values()])) as outcomes:
                for count, outcome in enumerate(outcomes, 1):
                    index, plan = due[outcome.record.id]
                    slot = slots[index]
                    with interrupts_deferred():
                        done[index] = (cell_of if slot.fault else control_of)(plan, outcome)
                        if is_worth_keeping(outcome):
                            ledger.keep(slot, done[index])
                    left = (time.monotonic() - started) / count * (len(due) - count)
                    news = f"{slot.label}: {_so_far(slot, done[index], list(done.values()))}"
                    to_go = f" ({format_duration(left)} to go)" * (count < len(due))
                    self._say(f"[{before + count}/{total}] {news}{to_go}")
            if self.compares:
                self._compare(session, slots, done, ledger, scratch)
        except KeyboardInterrupt:
            self._say("Interrupted. The same command will go on from the runs that are done.")
            raise
        return [done[index] for index in range(len(slots))]

    def _compare(
        self,
        session: Session,
        slots: Sequence[Slot],
        done: dict[int, Entry],
        ledger: Ledger,
        scratch: Scratch,
    ) -> None:
        cells = {
            index: entry
            for index, entry in done.items()
            if isinstance(entry, Cell) and slots[index].plan and not entry.compared
            if entry.status not in ("not run", "crashed")
        }
        due = {index: slots[index] for index in sorted(cells)}
        found = compare_slots(session, due, scratch)
        for count, (index, compared) in enumerate(found, 1):
            done[index] = cells[index].model_copy(update={"compared": compared})
            if ledger.find(slots[index]):
                ledger.keep(slots[index], done[index])
            finding = compared.finding or "not compared"
            self._say(f"Comparison {count} of {len(due)}, {slots[index].label}: {finding}")

    def _say(self, line: str) -> None:
        self.listener(Notice(line, "headline"))


def _so_far(slot: Slot, entry: Entry, done: Sequence[Entry]) -> str:
    if isinstance(entry, Cell):
        entry = vouched(entry, [other for other in done if isinstance(other, Control)])
    failures = [failure for failure in entry.failed if failure.counts]
    is_harmless = slot.fault is not None and slot.fault.harmless
    if not failures:
        return "pass" if is_harmless and entry.status == "missed" else entry.status
    first = failures[0]
    since = "" if first.step is None else f" from step {first.step}"
    return f"{'false alarm' if is_harmless else entry.status}{since} by {first.check}"
