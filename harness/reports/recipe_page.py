"""A recipe's page: each check's value from night to night, any drift in it, and its runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.reports.comparison_page import changes_in
from harness.reports.drift import Drift, RecipeDrift, Watched
from harness.reports.output import Output, page_name
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.render import render
from harness.reports.trends import NOT_FINITE, Point, in_order, point_of, trends_of
from harness.reports.triage import Finding
from harness.runs.record import RunRecord
from harness.runs.store import Store


@dataclass(frozen=True)
class Card:
    title: str
    is_check: bool
    points: list[Point]
    subject: str = ""  # what is drawn, where the title leaves that open
    remark: str = ""
    drifts: list[Drift] = field(default_factory=list)

    @property
    def has_values(self) -> bool:
        return any(p["value"] is not None or p["gap"] == NOT_FINITE for p in self.points)


def write_recipe_page(
    output: Output,
    finding: Finding,
    verdicts: Sequence[RunRecord],
    drift: RecipeDrift,
    notes: RecipeNotes,
    store: Store,
) -> None:
    """`verdicts` are oldest first. The trends are those of the checks that it has now."""
    cards = [*_check_cards(verdicts, drift.watched, store), *_time_cards(verdicts, drift.watched)]
    cards = [card for card in cards if card.has_values]
    trends = [{"points": card.points, "drifts": list(map(_fit, card.drifts))} for card in cards]
    page = render(
        "recipe.html",
        finding=finding,
        verdicts=verdicts,
        drift=drift,
        cards=cards,
        notes=notes,
        changes=changes_in(verdicts),
        data={"trends": trends, "events": list(_events(verdicts, notes))},
    )
    output.write(f"recipes/{page_name(finding.name)}", page)


def _events(verdicts: Sequence[RunRecord], notes: RecipeNotes) -> Iterator[Point]:
    """What is drawn across every trend."""
    for one in notes.accepted:
        if one.date >= verdicts[0].started:
            yield {"when": one.date.isoformat(), "kind": "accepted", "text": one.reason}
    for change, record in changes_in(verdicts):
        text = f"{change.commit[:9]} {change.subject}"
        yield {"when": record.started.isoformat(), "kind": "changed training", "text": text}


def _check_cards(
    verdicts: Sequence[RunRecord], watched: Sequence[Watched], store: Store
) -> Iterator[Card]:
    """The checks that the latest verdict failed come first."""
    current = next((record.checks for record in reversed(verdicts) if record.checks), [])
    for text in dict.fromkeys(check.check for check in sorted(current, key=bool)):
        by_look = {each.series.look: each for each in watched if each.series.check == text}
        margin = by_look.pop(None, None)
        drifting = {look for look, each in by_look.items() if each.drifts and look is not None}
        for trend in trends_of(text, verdicts, store.history, drifting):
            card = Card(text, True, trend.points, trend.subject)
            yield (
                _with_drift(card, by_look[trend.look], verdicts) if trend.look in by_look else card
            )
        if margin and margin.drifts:
            yield _with_drift(Card(margin.series.name, True, []), margin, verdicts)


def _time_cards(verdicts: Sequence[RunRecord], watched: Sequence[Watched]) -> Iterator[Card]:
    remark = ""
    for each in (each for each in watched if each.series.check is None):
        if each.series.kind == "wall time" and not each.drifts:
            remark = each.remark
        else:
            yield _with_drift(Card(each.series.name, False, []), each, verdicts)
    # A back-filled log may not say how long its run took, and is then stored as 0 seconds.
    timed = (record for record in verdicts if record.whole and 0 < record.seconds < math.inf)
    durations = [point_of(record, value=record.seconds / 60) for record in timed]
    yield Card("Minutes that a whole run took", False, durations, remark=remark)


def _with_drift(card: Card, watched: Watched, verdicts: Sequence[RunRecord]) -> Card:
    """A finding is drawn with the values it rests on: first attempts, old nights included."""
    by_id = {point["id"]: point for point in card.points}
    have_pages = {record.id for record in verdicts}
    for (_, record), value in watched.series.points:
        if record.id in by_id:
            if watched.drifts and by_id[record.id]["sign"] == "pass":
                by_id[record.id] = by_id[record.id] | {"value": value}
        elif record.id in have_pages:
            by_id[record.id] = point_of(record, value=value)
        elif watched.drifts:
            by_id[record.id] = point_of(record, value=value)
            del by_id[record.id]["id"]
    remark = "" if watched.drifts else watched.remark
    return replace(card, points=in_order([*by_id.values()]), remark=remark, drifts=watched.drifts)


def _fit(drift: Drift) -> dict[str, Any]:
    """The fitted levels as a line, and the stretch in which the shift began."""

    def when(index: int) -> str:
        return drift.night(index).record.started.isoformat()

    shift, (before, after) = drift.shift, drift.levels
    corners = [shift.since, shift.start - 1, shift.end, shift.until]
    return {
        "name": f"undone {drift.shape}" if drift.undone else drift.shape,
        "undone": bool(drift.undone),
        "x": list(map(when, corners)),
        "y": [before, before, after, after],
        "onset": [when(shift.earliest - 1), when(shift.latest)],
    }
