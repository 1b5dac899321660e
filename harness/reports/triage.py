"""Sorts a store's recipes by what the last night asks of the person on rotation.

for kind, groups in triage(store).sections():
    print(HEADINGS[kind], [(group.cause, len(group.findings)) for group in groups])
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import dropwhile, takewhile
from typing import Literal

from check_metrics.english import counted
from harness.reports import wording
from harness.reports.attendance import Attendance
from harness.reports.causes import causes_of, checks_gone, shared_causes
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.timeline import Line, Timeline, read_timeline
from harness.runs.changes import Changes, what_changed
from harness.runs.record import RunRecord
from harness.runs.state import same_code
from harness.runs.store import Store, StoredRun

Kind = Literal[
    "new",
    "still",
    "infrastructure",
    "missing",
    "cleared",
    "fixed",
    "edited",
    "accepted",
    "quarantined",
    "green",
    "idle",
]
HEADINGS: dict[Kind, str] = {
    "new": "Newly red",
    "still": "Still red",
    "infrastructure": "Infrastructure",
    "missing": "Did not run",
    "cleared": "Cleared by reruns",
    "fixed": "Fixed",
    "edited": "Check changed",
    "accepted": "Accepted",
    "quarantined": "In quarantine",
    "green": "Green",
    "idle": "Not due, or retired",
}
TO_DO: tuple[Kind, ...] = ("new", "still", "infrastructure", "missing")


@dataclass(frozen=True)
class Finding:
    """One recipe as it stands. `record` is its latest verdict, which is from `night`.

    `red_since` and `first_red` start the red spell that it is in, or that it has just left.
    """

    kind: Kind
    line: Line
    night: date
    record: RunRecord
    red_since: date | None
    first_red: StoredRun | None
    last_green: StoredRun | None
    remark: str
    changes: Changes | None = None  # from `last_green` to `record`, if that is red
    causes: dict[str, date] = field(default_factory=dict)  # each with the night that it began

    @property
    def name(self) -> str:
        return self.line.name

    @property
    def latest_causes(self) -> list[str]:
        """An old cause must not hide one that came later."""
        latest = max(self.causes.values(), default=None)
        return [cause for cause, since in self.causes.items() if since == latest]

    @property
    def first_signs(self) -> str:
        """The line that explains a red finding. Empty if there was nothing to compare."""
        explanation = self.record.explanation
        is_red = self.kind in ("new", "still", "quarantined")
        if is_red and explanation and wording.says_something(explanation):
            return wording.line_of(explanation)
        return ""


@dataclass(frozen=True)
class Group:
    """`cause` is empty where there is nothing to blame."""

    cause: str
    findings: list[Finding]
    since: date | None = None  # of an old failure: the night on which this cause began


@dataclass(frozen=True)
class Triage:
    night: date | None  # None for a store with no verdict
    findings: list[Finding]
    branch: str | None = None
    never_ran: list[str] = field(default_factory=list)  # planned recipes that have no run at all
    otherwise: str = "Nothing has been checked"  # the headline where no recipe was due
    unmerged: int = 0  # accepted recipes whose acceptance the branch does not hold yet

    def of(self, *kinds: Kind) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    @property
    def headline(self) -> str:
        to_do, green = (
            len(self.of(*TO_DO)) + len(self.never_ran),
            len(self.of("green", "cleared", "fixed")),
        )
        due = len(self.findings) - len(self.of("idle")) + len(self.never_ran)
        if not due:
            return self.otherwise
        if to_do:
            return f"{to_do} of {counted(due, 'recipe')} need{'s' * (to_do == 1)} attention"
        if edited := len(self.of("edited")):
            return f"{counted(edited, 'recipe')} passed only without the check that failed"
        if self.unmerged:
            return f"The accepted change of {counted(self.unmerged, 'recipe')} is not committed"
        rest = {"accepted": self.of("accepted"), "in quarantine": self.of("quarantined")}
        rest["retired while red"] = [f for f in self.of("idle") if f.line.state.is_red]
        held = "".join(f", and {len(found)} {words}" for words, found in rest.items() if found)
        return f"Nothing to do: {green} recipe{' is' if green == 1 else 's are'} green{held}"

    def groups(self, kind: Kind) -> list[Group]:
        """The largest first. Old failures are one group only if its cause began on one night."""
        findings = self.of(kind)
        causes = shared_causes([finding.latest_causes for finding in findings])
        grouped: dict[tuple[str, date | None], list[Finding]] = defaultdict(list)
        for finding, cause in zip(findings, causes, strict=True):
            cause = "" if kind in ("missing", "idle") else cause
            grouped[cause, finding.causes.get(cause) if kind == "still" else None].append(finding)
        groups = [Group(cause, members, since) for (cause, since), members in grouped.items()]
        return sorted(groups, key=lambda group: -len(group.findings))

    def sections(self) -> Iterator[tuple[Kind, list[Group]]]:
        """Each kind that has a recipe, the most urgent first."""
        return ((kind, groups) for kind in HEADINGS if (groups := self.groups(kind)))


def triage(
    store: Store, base: str | None = None, notes: Mapping[str, RecipeNotes] | None = None
) -> Triage:
    return triage_of(read_timeline(store, base, notes), store, notes)


def triage_of(
    timeline: Timeline, store: Store, notes: Mapping[str, RecipeNotes] | None = None
) -> Triage:
    """`notes` are of the recipes that the project has now, if they are known."""
    if not timeline.nights:
        return Triage(None, [])
    spells = [_last_spell(line) for line in timeline.lines]
    ids = [run.id for spell in spells for _, run in spell]
    ids += [
        green.id
        for line, ((_, latest), *_) in zip(timeline.lines, spells, strict=True)
        if latest.status != "pass" and (green := line.last_green(latest))
    ]
    records = dict(zip(ids, store.records(ids), strict=True))
    notes = notes or {}
    attendance = Attendance(timeline, notes)
    findings = [
        _finding(line, spell, records, attendance)
        for line, spell in zip(timeline.lines, spells, strict=True)
    ]
    unmerged = 0
    for index, found in enumerate(findings):
        recipe, acceptance = found.line.recipe, found.line.state.accepted
        if found.kind == "accepted" and recipe in notes and acceptance in notes[recipe].unmerged:
            findings[index] = replace(found, remark=f"{found.remark} (in this checkout only)")
            unmerged += 1
    return Triage(
        attendance.last_night, findings, timeline.base, attendance.never_ran, unmerged=unmerged
    )


def is_infrastructure(record: RunRecord) -> bool:
    """A check that failed before the node did is still a failure."""
    return record.status == "incomplete" and record.infrastructure


_Dated = tuple[date, StoredRun]


def _last_spell(line: Line) -> list[_Dated]:
    """The verdict that stands, then the red ones that led up to it."""
    state, latest = line.state, line.state.runs[-1]
    night = line.dates[latest.id]
    if state.red_comparisons and not state.red_runs:
        return [(night, comparison) for comparison in reversed(state.red_comparisons)]
    if state.red_runs:
        return [(line.dates[run.id], run) for run in reversed(state.red_runs)]

    def was_open(dated: _Dated) -> bool:
        is_outdated = state.restarted is not None and dated[1].started < state.restarted
        return dated[1].status != "pass" and not is_outdated

    def is_trial(dated: _Dated) -> bool:
        """A pass by hand between two nights must not hide from the morning what has ended."""
        return bool(latest.night) and not dated[1].night and dated[1].status == "pass"

    return [(night, latest), *takewhile(was_open, dropwhile(is_trial, line.before(latest)))]


def _finding(
    line: Line, spell: list[_Dated], records: dict[str, RunRecord], attendance: Attendance
) -> Finding:
    (night, latest), state = spell[0], line.state
    record, age = records[latest.id], attendance.age_of(night)
    # A lost node neither starts a red spell nor ends one.
    reds = [
        (when, run)
        for when, run in spell
        if run.status != "pass" and not is_infrastructure(records[run.id])
    ]
    red_since, first_red = reds[-1] if reds else (None, None)
    absence = attendance.absence_of(line)
    kind: Kind
    remark = ""
    if absence == "missing":
        kind = "missing"
    elif absence == "retired" or (age and not (state.is_red or state.accepted)):
        kind = "idle"
    elif state.accepted and not state.is_red:
        kind, remark = "accepted", state.accepted.reason
    elif latest.status == "pass" and reds:
        kind = "fixed"
        if gone := checks_gone(records[reds[0][1].id], record):
            kind, remark = "edited", f"It no longer checks: {'; '.join(gone)}"
        elif same_code(latest, reds[0][1]):
            remark = "It was red on this same commit, so it may be flaky."
        elif latest.fingerprint != reds[0][1].fingerprint:
            remark = "The recipe now trains with other settings."
    elif latest.status == "pass":
        retried = any(when == night for when, _ in spell[1:])
        kind = "cleared" if record.judged_with or retried else "green"
    elif record.quarantine:
        kind = "quarantined"
    elif is_infrastructure(record):
        kind = "infrastructure"
    else:
        began_now = first_red is latest or (
            first_red is not None and red_since == night and same_code(first_red, latest)
        )
        kind = "new" if began_now and not age else "still"
    if kind in TO_DO and line.set_aside and line.set_aside[-1].started > latest.started:
        remark = f"A later run {state.set_aside[line.set_aside[-1].id]}, so it does not count."
    green = line.last_green(latest)
    changes = what_changed(records[green.id], record) if green and latest.status != "pass" else None
    causes = _dated_causes(night, record, [(when, records[run.id]) for when, run in reds])
    return Finding(kind, line, night, record, red_since, first_red, green, remark, changes, causes)


def _dated_causes(
    night: date, record: RunRecord, reds: list[tuple[date, RunRecord]]
) -> dict[str, date]:
    """Each of the record's causes goes back as far as every red night, newest first, has it."""
    dated = dict.fromkeys(causes_of(record), night)
    unbroken = set(dated)
    for when, red in reds:
        unbroken &= set(causes_of(red))
        dated |= dict.fromkeys(unbroken, when)
    return dated
