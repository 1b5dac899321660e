"""Sets each branch's latest verdicts against the base's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from harness.reports.branch_checks import CheckRow, check_rows
from harness.reports.branch_edits import MergeBases, edits_in_records
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.render import SIGNS, Sign, sign_of
from harness.reports.timeline import Timeline
from harness.reports.triage import Finding, is_infrastructure
from harness.runs.baselines.accepted import Acceptance
from harness.runs.record import RunRecord
from harness.runs.state import state_of
from harness.runs.store import Store, StoredRun

NIGHTS_COMPARED = 20
_NAMED = 3
# The most pressing first.
(
    DIFFERS,
    WORSE,
    UNJUDGED,
    ONLY_HERE,
    LOOSENED,
    EDITED,
    UNCOMMITTED,
    SLIPPED,
    ACCEPTED,
    BOTH_RED,
    BETTER,
    GREEN,
) = OUTCOMES = (
    "red in its comparison",
    "red here only",
    "lost to infrastructure",
    "red, with nothing to set it against",
    "with a check loosened or dropped",
    "with its recipe changed",
    "run only with --set or uncommitted edits",
    "green, but worse than usual",
    "accepted here",
    "red on both",
    "green here only",
    "green",
)
_DOUBTS = (LOOSENED, EDITED, UNCOMMITTED, SLIPPED)


@dataclass(frozen=True)
class Pair:
    """One recipe's state on a branch, beside its state on the base if it has one."""

    record: RunRecord  # the run that stands, or a comparison if it has had no run
    base: Finding | None
    checks: list[CheckRow]
    edits: list[str]  # to the recipe, since the branch left the base
    red_comparison: RunRecord | None = None
    remark: str = ""
    is_accepted: bool = False

    @property
    def outcomes(self) -> list[str]:
        """A pass under another recipe than the base's is not counted as green."""
        doubts = [LOOSENED] * any(row.is_loosened for row in self.checks)
        doubts += [EDITED] * bool(self.edits)
        doubts += [UNCOMMITTED] * bool(self.record.overrides or self.record.edits)
        doubts += [DIFFERS] * bool(self.red_comparison)
        if self.record.status == "pass" and any(row.is_worse for row in self.checks):
            doubts.append(SLIPPED)
        plain = GREEN if self.record.trigger == "compare" else self._by_status()
        found = doubts if doubts and plain in (GREEN, BETTER) else [plain, *doubts]
        return sorted(found, key=OUTCOMES.index)

    def _by_status(self) -> str:
        base = self.base.record if self.base and self.base.kind != "accepted" else None
        base_status = None if base is None or is_infrastructure(base) else base.status
        if self.is_accepted:
            return ACCEPTED
        if is_infrastructure(self.record):
            return UNJUDGED
        if self.record.status == "pass":
            return GREEN if base_status in ("pass", None) else BETTER
        return ONLY_HERE if base_status is None else WORSE if base_status == "pass" else BOTH_RED


@dataclass(frozen=True)
class Branch:
    name: str
    runs: list[StoredRun]  # its full runs, oldest first
    pairs: list[Pair]
    last_start: datetime

    @property
    def sign(self) -> Sign:
        first = self.pairs[0]
        record = first.red_comparison or first.record
        is_over = record.status == "pass" or first.is_accepted
        is_doubtful = is_over and first.outcomes[0] in (*_DOUBTS, ACCEPTED)
        return SIGNS["suspect"] if is_doubtful else sign_of(record)

    @property
    def summary(self) -> list[str]:
        """Each outcome with its count. Those that the branch is to blame for name their recipes."""
        phrases = []
        for outcome in OUTCOMES:
            if names := [pair.record.recipe for pair in self.pairs if outcome in pair.outcomes]:
                named = ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
                is_named = outcome in (DIFFERS, WORSE, *_DOUBTS)
                phrases.append(f"{len(names)} {outcome}" + f" ({named})" * is_named)
        edited: dict[str, list[str]] = defaultdict(list)
        for pair in self.pairs:
            for edit in pair.edits:
                edited[edit].append(pair.record.recipe)
        for edit, names in edited.items():
            phrases.append(f"{names[0] if len(names) == 1 else f'{len(names)} recipes'}: {edit}")
        return phrases


def branches_of(
    timeline: Timeline,
    since: date,
    findings: Sequence[Finding],
    store: Store,
    notes: Mapping[str, RecipeNotes],
    merge_bases: MergeBases | None = None,
) -> list[Branch]:
    """Those that have run since that night, the most recently run first."""
    branches = []
    for name, runs in timeline.aside.items():
        recent = [run for run in runs if timeline.night_of(run) >= since]
        full = [run for run in recent if run.trigger != "compare"]
        # A comparison of two of the base's commits is a question about its history.
        if not full and all(run.branch in (None, timeline.base) for run in recent):
            continue
        by_recipe: dict[tuple[str, str | None], list[StoredRun]] = defaultdict(list)
        for run in runs:
            by_recipe[run.recipe, run.hardware].append(run)
        commits, pairs = {run.commit for run in runs}, []
        for (recipe, _), verdicts in by_recipe.items():
            # What was accepted on another branch does not answer for this one.
            accepted = [one for one in notes[recipe].accepted if one.commit in commits]
            if pair := _pair(verdicts, accepted, findings, store, merge_bases):
                pairs.append(pair)
        pairs.sort(key=lambda pair: (OUTCOMES.index(pair.outcomes[0]), pair.record.recipe))
        shown = {pair.record.id for pair in pairs} | {run.id for run in full}
        full = [run for run in runs if run.id in shown and run.trigger != "compare"]
        branches += [Branch(name, full, pairs, runs[-1].started)] if pairs else []
    return sorted(branches, key=lambda branch: branch.last_start, reverse=True)


def counterpart(record: RunRecord, findings: Sequence[Finding]) -> Finding | None:
    """The same recipe on the base, on the same hardware if it runs on several."""
    same = [finding for finding in findings if finding.line.recipe == record.recipe]
    return min(same, key=lambda f: f.record.hardware != record.hardware, default=None)


def _pair(
    runs: Sequence[StoredRun],
    accepted: Sequence[Acceptance],
    findings: Sequence[Finding],
    store: Store,
    merge_bases: MergeBases | None,
) -> Pair | None:
    state = state_of(runs, accepted)
    red = next(iter(store.records(run.id for run in state.red_comparisons[-1:])), None)
    if not state.runs:
        return Pair(red, counterpart(red, findings), [], [], red) if red else None
    (record,) = store.records([state.runs[-1].id])
    base, remark = counterpart(record, findings), ""
    if runs[-1].started > record.started and (reason := state.set_aside.get(runs[-1].id)):
        remark = f"A later run {reason}, so it does not count."
    if state.accepted:
        remark = f"Accepted: {state.accepted.reason}"
    latest = list(base.line.standing.values())[::-1][:NIGHTS_COMPARED] if base else []
    nights = list(store.each_record((run.id for run in latest), sketches=False))
    edits = None
    if merge_bases and not (record.edits or record.overrides):
        edits = merge_bases.edits_of(record, latest[0].commit if latest else None)
    edits = edits or edits_in_records(record, nights)
    rows = check_rows(record, nights, edits.gating_before, store)
    return Pair(record, base, rows, edits.changes, red, remark, bool(state.accepted))
