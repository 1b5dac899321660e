"""Which failures a channel has not been told of, and which of those it knows have ended."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.reports.causes import causes_of, shared_causes
from harness.reports.change_wording import list_changes
from harness.reports.changes import reproduce_command
from harness.reports.triage import Finding, Triage, is_infrastructure
from harness.runs.store import Notice


@dataclass(frozen=True)
class Alert:
    """A red recipe. A lost node and a recipe in quarantine are nobody's alert."""

    finding: Finding
    cause: str
    owners: Sequence[str]

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Labels, each with text that may come from users or logs."""
        finding, changes = self.finding, self.finding.changes
        facts = [
            ("First signs", finding.first_signs),
            ("Since the last green run", list_changes(changes) if changes else ""),
            ("Reproduce", reproduce_command(finding.record)),
        ]
        return [(label, text) for label, text in facts if text]

    def is_known_to(self, channel: str, notices: Iterable[Notice]) -> bool:
        spell = _red_runs(self.finding)
        return any(notice.channel == channel and notice.first_red in spell for notice in notices)

    def notice(self, channel: str, issue: int | None = None) -> Notice:
        first_red = self.finding.first_red or self.finding.record
        return Notice(first_red.id, channel, self.finding.line.recipe, issue)


def alerts_of(triage: Triage, owners: dict[str, list[str]]) -> list[Alert]:
    """Older failures are among them, so that a delivery that failed is made the next time."""
    red = [
        found
        for found in triage.of("new", "still", "missing")
        if found.line.state.is_red and found.record.trigger == "nightly"
        if not (found.record.quarantine or is_infrastructure(found.record))
    ]
    causes = shared_causes([causes_of(found.record) for found in red])
    alerts = [
        Alert(found, cause, owners.get(found.line.recipe, []))
        for found, cause in zip(red, causes, strict=True)
    ]
    return sorted(alerts, key=lambda alert: alert.cause)


def ended(triage: Triage, notices: Iterable[Notice]) -> list[Notice]:
    """Those whose recipe has passed since. One that merely did not run is not green."""
    judged = {finding.line.recipe for finding in triage.findings}
    still_red = {run for finding in triage.findings for run in _red_runs(finding)}
    return [one for one in notices if one.recipe in judged and one.first_red not in still_red]


def _red_runs(finding: Finding) -> set[str]:
    return {run.id for run in finding.line.state.open}
