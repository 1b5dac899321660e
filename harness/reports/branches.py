"""Sets each branch's latest verdicts against the base's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from check_metrics.verdict import CheckResult
from harness.reports.timeline import Timeline, standing_of
from harness.reports.triage import Finding, is_infrastructure
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun

# The most pressing first.
WORSE, UNJUDGED, ONLY_HERE, BOTH_RED, BETTER, GREEN = OUTCOMES = (
    "red here only",
    "lost to infrastructure",
    "red, with nothing to set it against",
    "red on both",
    "green here only",
    "green",
)


@dataclass(frozen=True)
class Pair:
    """One recipe's latest verdict on a branch, and on the base if it has one."""

    record: RunRecord
    base: Finding | None

    @property
    def outcome(self) -> str:
        base = self.base.record if self.base else None
        base_status = None if base is None or is_infrastructure(base) else base.status
        if is_infrastructure(self.record):
            return UNJUDGED
        if self.record.status == "pass":
            return GREEN if base_status in ("pass", None) else BETTER
        return ONLY_HERE if base_status is None else WORSE if base_status == "pass" else BOTH_RED

    @property
    def checks(self) -> list[tuple[CheckResult, CheckResult | None]]:
        on_base = {check.check: check for check in self.base.record.checks} if self.base else {}
        return [(check, on_base.get(check.check)) for check in self.record.checks]


@dataclass(frozen=True)
class Branch:
    name: str
    runs: list[StoredRun]  # oldest first
    pairs: list[Pair]

    @property
    def tally(self) -> list[tuple[str, int]]:
        return list(Counter(pair.outcome for pair in self.pairs).items())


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
        pairs = [Pair(record, counterpart(record, findings)) for record in records]
        pairs.sort(key=lambda pair: (OUTCOMES.index(pair.outcome), pair.record.recipe))
        branches.append(Branch(name, members, pairs))
    return sorted(branches, key=lambda branch: branch.runs[-1].started, reverse=True)


def counterpart(record: RunRecord, findings: Sequence[Finding]) -> Finding | None:
    """The same recipe on the base, on the same hardware if it runs on several."""
    same = [finding for finding in findings if finding.line.recipe == record.recipe]
    return min(same, key=lambda f: f.record.hardware != record.hardware, default=None)


def _name(run: StoredRun, timeline: Timeline) -> str:
    if run.branch is None:
        return f"commit {run.commit[:9]}" if run.commit else "no commit"
    return f"{run.branch} ({run.trigger} runs)" if run.branch == timeline.base else run.branch
