"""Writes the morning page and the pages behind it, as a static site."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

from check_metrics.english import counted
from harness.reports.audit_page import Audits, write_audit_page
from harness.reports.branch_edits import MergeBases
from harness.reports.branches import Branch, branches_of, counterpart
from harness.reports.comparison_page import changes_in, changing_commits, write_comparison_page
from harness.reports.drift import drift_of
from harness.reports.drift_tally import Tally
from harness.reports.output import ALL_NIGHTS, INDEX, Output, page_name
from harness.reports.overview import Summary, common_changes, grid_of, spending
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.recipe_page import write_recipe_page
from harness.reports.render import render, sign_of, write_assets
from harness.reports.run_page import Place, write_run_page
from harness.reports.timeline import Line, ReportError, Timeline, read_timeline
from harness.reports.triage import Finding, Triage, triage_of
from harness.reports.unusual_costs import unusual_costs
from harness.reports.verification_page import write_verification_page
from harness.reports.workers import spread
from harness.runs.comparison import Change
from harness.runs.curves.sketch import Sketch, curves_of
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun

# The first page keeps to this many nights, so that it opens at once. A second has them all.
NIGHTS_ON_FIRST_PAGE = 21
RUNS_FOR_WORKERS = 1000
MAX_COMPARISONS = 100

_Changes = list[tuple[Change, RunRecord]]


def write_report(
    store: Store,
    folder: Path,
    nights: int,
    base: str | None = None,
    audits: Audits | None = None,
    notes: Mapping[str, RecipeNotes] | None = None,
    checkout: Path | None = None,
) -> Triage:
    """Every verdict of the last `nights` nights gets a page. Returns what the first page says.

    In `checkout`, git says what each branch has changed in its recipes.
    """
    timeline = read_timeline(store, base, notes)
    window = timeline.nights[-nights:]
    everything = triage_of(timeline, store, notes)
    findings = [f for f in everything.findings if f.kind != "idle" or f.night >= window[0]]
    triage = replace(everything, findings=findings)
    output, audits = Output(folder), audits or Audits()
    try:
        output.claim()
        write_assets(output)
        write_audit_page(output, audits)
        comparisons = _latest_comparisons(timeline, store)
        for record in comparisons:
            is_compared = record.comparison is not None
            (write_comparison_page if is_compared else write_verification_page)(output, record)
        triage = replace(triage, otherwise=_without_runs(comparisons, audits) or triage.otherwise)
        if window:
            known = defaultdict(RecipeNotes, notes or {})
            merge_bases = MergeBases(checkout, timeline.base) if checkout else None
            _Writer(store, output, timeline, triage, window, audits, known, merge_bases).write(
                comparisons
            )
        else:
            output.write(ALL_NIGHTS, render("empty.html"))
            output.write(
                INDEX,
                render("audit_only.html", triage=triage, audits=audits, comparisons=comparisons),
            )
        output.remove_stale()
    except OSError as error:
        raise ReportError(
            f"{error.filename or folder} cannot be written: {error.strerror}. "
            "Give --out a folder that you can write to."
        ) from None
    return triage


def _without_runs(comparisons: Sequence[RunRecord], audits: Audits) -> str | None:
    """The headline of a store in which no recipe has run in full."""
    latest = {record.recipe: record for record in reversed(comparisons)}
    statuses = Counter(record.status for record in latest.values())
    tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    how = sorted(
        {"compared" if one.trigger == "compare" else "verified" for one in latest.values()}
    )
    done = [f"{counted(len(latest), 'recipe')} {' or '.join(how)} ({tally})"] * bool(latest)
    done += [counted(len(audits.views), "audit")] * bool(audits.views)
    return f"{' and '.join(done)}, but no recipe has run in full" if done else None


def _latest_comparisons(timeline: Timeline, store: Store) -> list[RunRecord]:
    """Those that are not part of a night, and verifications too."""
    ids = [run.id for run in reversed(timeline.everything) if run.trigger in ("compare", "verify")]
    records = store.records(ids[:MAX_COMPARISONS])
    return [one for one in records if one.comparison is not None or one.verification is not None]


@dataclass
class _Writer:
    store: Store
    output: Output
    timeline: Timeline
    triage: Triage
    nights: list[date]
    audits: Audits
    notes: Mapping[str, RecipeNotes]
    merge_bases: MergeBases | None
    changes: _Changes = field(default_factory=list)
    shown: dict[str, Summary] = field(default_factory=dict)
    drift: Tally = field(default_factory=Tally)
    unusual: dict[str, list[str]] = field(default_factory=dict)  # by run

    def write(self, comparisons: list[RunRecord]) -> None:
        count = len(self.triage.findings)
        if len(self.timeline.ids) < RUNS_FOR_WORKERS:
            parts = [self._write_part(number) for number in range(count)]
        else:
            parts = spread(self._write_part, count)
        for shown, written, drift, changes, unusual in parts:
            self.unusual |= unusual
            self.changes += changes
            self.shown |= shown
            self.drift += drift
            self.output.written |= written
        branches = branches_of(
            self.timeline,
            self.nights[0],
            self.triage.findings,
            self.store,
            self.notes,
            self.merge_bases,
        )
        for branch in branches:
            self._write_branch(branch)
        self._write_overview(branches, comparisons)

    def _write_part(
        self, number: int
    ) -> tuple[dict[str, Summary], set[str], Tally, _Changes, dict[str, list[str]]]:
        """One recipe's pages. A worker shares no memory, so it hands back what it wrote."""
        part = replace(self, output=Output(self.output.folder), shown={}, drift=Tally(), changes=[])
        part.unusual = {}
        part._write_line(self.triage.findings[number])
        return part.shown, part.output.written, part.drift, part.changes, part.unusual

    def _write_line(self, finding: Finding) -> None:
        line = finding.line
        since = min(self.nights[0], finding.night)
        runs = [run for night, runs in line.runs.items() if night >= since for run in runs]
        verdicts = self._verdicts(runs)
        parent = f"recipes/{page_name(line.name)}"
        known = {attempts[0].id: attempts[0] for attempts in verdicts}
        ids = [None, *known, None]
        for index, (run, attempts) in enumerate(zip(runs, verdicts, strict=True)):
            green = self._green(line, run, known)
            has_page = green is not None and green.id in self.shown
            around = ids[index], ids[index + 2]
            place = Place(line.name, parent, green, has_page, *around, run.distrusted)
            self._write_run(attempts, place)
        others = [run for run in line.set_aside if self.timeline.night_of(run) >= since]
        others += line.state.red_comparisons[-1:]
        for run, attempts in zip(others, self._verdicts(others), strict=True):
            self._write_run(
                attempts, Place(line.name, parent, None, False, distrusted=run.distrusted)
            )
        drift = drift_of(line, self.store, known)
        self.drift.add(drift)
        firsts = [attempts[0] for attempts in verdicts]
        notes = self.notes[line.recipe]
        write_recipe_page(self.output, finding, firsts, drift, notes, self.store)
        self.changes += changes_in(firsts)
        if finding.night == self.triage.night and (said := unusual_costs(finding.record, firsts)):
            self.unusual[finding.record.id] = said

    def _write_branch(self, branch: Branch) -> None:
        page = f"branches/{page_name(branch.name)}"
        verdicts = self._verdicts(branch.runs)
        known: dict[str, RunRecord] = {}
        for run, attempts in zip(branch.runs, verdicts, strict=True):
            base = counterpart(attempts[0], self.triage.findings)
            green = self._green(base.line, run, known) if base else None
            has_page = green is not None and green.id in self.shown
            place = Place(branch.name, page, green, has_page, distrusted=run.distrusted)
            self._write_run(attempts, place)
        for record in filter(None, (pair.red_comparison for pair in branch.pairs)):
            write_comparison_page(self.output, record)
        ran = {pair.record.recipe for pair in branch.pairs}
        text = render(
            "branch.html",
            branch=branch,
            base=self.timeline.base or "the nightly",
            verdicts=[attempts[0] for attempts in verdicts],
            not_run=[f for f in self.triage.findings if f.line.recipe not in ran],
        )
        self.output.write(page, text)

    def _write_run(self, attempts: list[RunRecord], place: Place) -> None:
        write_run_page(self.output, attempts, place)
        spent = sum(attempt.gpu_hours for attempt in attempts)
        self.shown[attempts[0].id] = Summary(sign_of(attempts[0]), spent)

    def _write_overview(self, branches: list[Branch], comparisons: list[RunRecord]) -> None:
        grid = partial(grid_of, self.triage.findings, self.shown)
        tonight = [f.record for f in self.triage.findings if f.night == self.triage.night]
        self.output.write(
            ALL_NIGHTS, render("nights.html", grid=grid(self.nights), notes=self.notes)
        )
        page = render(
            "index.html",
            timeline=self.timeline,
            triage=self.triage,
            commits=list(dict.fromkeys(record.commit for record in tonight if record.commit)),
            last_start=max(f.record.started for f in self.triage.findings),
            common_changes=partial(common_changes, store=self.store),
            drift=self.drift,
            unusual=self.unusual,
            branches=branches,
            notes=self.notes,
            changing=changing_commits(self.changes),
            is_accepted=self._was_accepted_since,
            comparisons=comparisons,
            audits=self.audits,
            grid=grid(self.nights[-NIGHTS_ON_FIRST_PAGE:]),
            nights=self.nights,
            spending=spending(self.timeline, self.nights, self.shown),
            built=datetime.now(UTC),
        )
        self.output.write(INDEX, page)

    def _was_accepted_since(self, record: RunRecord) -> bool:
        return any(one.date > record.started for one in self.notes[record.recipe].accepted)

    def _verdicts(self, runs: Sequence[StoredRun]) -> list[list[RunRecord]]:
        """For each run, the stored attempts that were judged with it, itself first."""
        firsts = self.store.records(run.id for run in runs)
        wanted = {id_ for first in firsts for id_ in first.judged_with} & self.timeline.ids
        others = {record.id: record for record in self.store.records(wanted)}
        return [
            [
                self._sketched(record)
                for record in (first, *(others[id_] for id_ in first.judged_with if id_ in others))
            ]
            for first in firsts
        ]

    def _sketched(self, record: RunRecord) -> RunRecord:
        """A record that was stored with no sketch gets one from its history, with no band."""
        read = [reading.metric for check in record.checks for reading in check.readings]
        if record.sketch.curves or not read:
            return record
        curves = curves_of(self.store.history(record.id), read)
        return record.model_copy(update={"sketch": Sketch(curves=curves)})

    def _green(self, line: Line, run: StoredRun, known: dict[str, RunRecord]) -> RunRecord | None:
        green = line.last_green(run)
        if green and green.id not in known:
            (known[green.id],) = self.store.records([green.id])
        return known[green.id] if green else None
