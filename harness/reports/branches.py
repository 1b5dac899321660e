"""Sets each branch's latest verdicts against the base's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.reports.branch_checks import CheckRow, check_rows
from harness.reports.render import SIGNS, Sign, sign_of
from harness.reports.timeline import Timeline, standing_of
from harness.reports.triage import Finding, is_infrastructure
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun

NIGHTS_COMPARED = 20
_NAMED = 3
# The most pressing first.
WORSE, UNJUDGED, ONLY_HERE, LOOSENED, SLIPPED, BOTH_RED, BETTER, GREEN = OUTCOMES = (
    "red here only",
    "lost to infrastructure",
    "red, with nothing to set it against",
    "with a check loosened or dropped",
    "green, but worse than usual",
    "red on both",
    "green here only",
    "green",
)


@dataclass(frozen=True)
class Pair:
    """One recipe's latest verdict on a branch, and on the base if it has one."""

    record: RunRecord
    base: Finding | None
    checks: list[CheckRow]

    @property
    def outcomes(self) -> list[str]:
        """A pass under a loosened check is not counted as green."""
        doubts = [LOOSENED] * any(row.is_loosened for row in self.checks)
        if self.record.status == "pass" and any(row.is_worse for row in self.checks):
            doubts.append(SLIPPED)
        plain = self._by_status()
        found = doubts if doubts and plain in (GREEN, BETTER) else [plain, *doubts]
        return sorted(found, key=OUTCOMES.index)

    def _by_status(self) -> str:
        base = self.base.record if self.base else None
        base_status = None if base is None or is_infrastructure(base) else base.status
        if is_infrastructure(self.record):
            return UNJUDGED
        if self.record.status == "pass":
            return GREEN if base_status in ("pass", None) else BETTER
        return ONLY_HERE if base_status is None else WORSE if base_status == "pass" else BOTH_RED


@dataclass(frozen=True)
class Branch:
    name: str
    runs: list[StoredRun]  # oldest first
    pairs: list[Pair]

    @property
    def sign(self) -> Sign:
        first = self.pairs[0]
        is_doubtful = first.record.status == "pass" and first.outcomes[0] in (LOOSENED, SLIPPED)
        return SIGNS["suspect"] if is_doubtful else sign_of(first.record)

    @property
    def summary(self) -> list[str]:
        """Each outcome with its count. Those that the branch is to blame for name their recipes."""
        phrases = []
        for outcome in OUTCOMES:
            if names := [pair.record.recipe for pair in self.pairs if outcome in pair.outcomes]:
                named = ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)
                is_named = outcome in (WORSE, LOOSENED, SLIPPED)
                phrases.append(f"{len(names)} {outcome}" + f" ({named})" * is_named)
        return phrases


def branches_of(
    runs: Sequence[StoredRun], timeline: Timeline, findings: Sequence[Finding], store: Store
) -> list[Branch]:
    """The most recently run first."""
    by_name: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        by_name[_name(run, timeline)].append(run)
    branches = []
    for name, members in by_name.items():
        by_recipe: dict[tuple[str, str | None], list[StoredRun]] = defaultdict(list)
        for run in members:
            by_recipe[run.recipe, run.hardware].append(run)
        records = store.records(standing_of(verdicts).id for verdicts in by_recipe.values())
        pairs = [_pair(record, counterpart(record, findings), store) for record in records]
        pairs.sort(key=lambda pair: (OUTCOMES.index(pair.outcomes[0]), pair.record.recipe))
        branches.append(Branch(name, members, pairs))
    return sorted(branches, key=lambda branch: branch.runs[-1].started, reverse=True)


def counterpart(record: RunRecord, findings: Sequence[Finding]) -> Finding | None:
    """The same recipe on the base, on the same hardware if it runs on several."""
    same = [finding for finding in findings if finding.line.recipe == record.recipe]
    return min(same, key=lambda f: f.record.hardware != record.hardware, default=None)


def _pair(record: RunRecord, base: Finding | None, store: Store) -> Pair:
    latest = list(base.line.standing.values())[::-1][:NIGHTS_COMPARED] if base else []
    nights = list(store.each_record((run.id for run in latest), sketches=False))
    return Pair(record, base, check_rows(record, nights, store))


def _name(run: StoredRun, timeline: Timeline) -> str:
    if run.branch is None:
        return f"commit {run.commit[:9]}" if run.commit else "no commit"
    return f"{run.branch} ({run.trigger} runs)" if run.branch == timeline.base else run.branch
