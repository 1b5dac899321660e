"""A recipe's page: each check's value from night to night, any drift in it, and its runs."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from check_metrics.verdict import CheckResult
from harness.reports.comparison_page import changes_in
from harness.reports.drift import Drift, RecipeDrift, Watched
from harness.reports.output import Output, page_name
from harness.reports.recipe_notes import RecipeNotes
from harness.reports.render import render, sign_of
from harness.reports.triage import Finding
from harness.runs.record import RunRecord
from harness.tools.drift.measures import bounds_of, measure_of, own_value, same_check, side_of

Point = dict[str, Any]
_NOT_FINITE = "NaN or infinite"


@dataclass(frozen=True)
class Card:
    title: str
    is_check: bool
    points: list[Point]
    remark: str = ""
    drifts: list[Drift] = field(default_factory=list)

    @property
    def has_values(self) -> bool:
        return any(p["value"] is not None or p["gap"] == _NOT_FINITE for p in self.points)


def write_recipe_page(
    output: Output,
    finding: Finding,
    verdicts: Sequence[RunRecord],
    drift: RecipeDrift,
    notes: RecipeNotes,
) -> None:
    """`verdicts` are oldest first. The trends are those of the checks that it has now."""
    cards = [card for card in _cards(verdicts, drift.watched) if card.has_values]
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


def _cards(verdicts: Sequence[RunRecord], watched: Sequence[Watched]) -> Iterator[Card]:
    runs = {record.id: _run(record) | {"id": record.id} for record in verdicts}
    current = next((record.checks for record in reversed(verdicts) if record.checks), [])
    for text in dict.fromkeys(check.check for check in current):
        points = [
            runs[record.id] | _point(check, record)
            for record in verdicts
            if (check := same_check(text, record)) is not None or record.cause
        ]
        its = [each for each in watched if each.series.check == text]
        if its and its[0].series.kind == "value":
            yield _watched_card(text, its.pop(0), points, runs)
        else:
            yield Card(text, True, points)
        yield from (_watched_card(e.series.name, e, [], runs) for e in its if e.drifts)
    remark = ""
    for each in (each for each in watched if each.series.check is None):
        if each.series.kind == "wall time" and not each.drifts:
            remark = each.remark
            continue
        yield _watched_card(each.series.name, each, [], runs)
    durations = [
        runs[record.id] | {"value": record.seconds / 60}
        for record in verdicts
        if record.whole and math.isfinite(record.seconds)
    ]
    yield Card("Minutes that a whole run took", False, durations, remark)


def _watched_card(
    title: str, watched: Watched, points: list[Point], runs: dict[str, Point]
) -> Card:
    """A finding is drawn with the values it rests on: first attempts, old nights included."""
    by_id = {point["id"]: point for point in points}
    for night, value in watched.series.points:
        id_ = night.record.id
        if watched.drifts or (id_ in runs and id_ not in by_id):
            by_id[id_] = (by_id.get(id_) or runs.get(id_) or _run(night.record)) | {"value": value}
    return Card(
        title,
        watched.series.check is not None,
        sorted(by_id.values(), key=lambda point: point["when"]),
        "" if watched.drifts else watched.remark,
        watched.drifts,
    )


def _run(record: RunRecord) -> Point:
    return {"when": record.started.isoformat(), "sign": sign_of(record).style}


def _point(check: CheckResult | None, record: RunRecord) -> Point:
    """A night with no number keeps its place, and says why it has none."""
    if check is None:
        return {"value": None, "gap": "no value"}
    value = check.value
    if (measure := measure_of(check.check)) and measure.bound_side:
        value = own_value(check, measure, record, 0)
    point: Point = {"sign": check.status, "value": value}
    if check.baseline:
        # A failed check shows the look that decided it. A trend needs the same one every night.
        look = check.baseline[0]
        point["value"] = fmean(look.values)
        point |= {"band": [look.low, look.high]} if math.isfinite(look.high - look.low) else {}
    else:
        point["thresholds"] = _thresholds(check, record)
    if point["value"] is not None and math.isfinite(point["value"]):
        return point
    return point | {"value": None, "gap": _NOT_FINITE if _met_nan(check, record) else "no value"}


def _thresholds(check: CheckResult, record: RunRecord) -> list[float]:
    """In the units of the check's value, which may be a difference or a ratio."""
    if bounds := bounds_of(check.check):
        return list(bounds)
    marks = (mark for mark in record.sketch.marks.get(check.check, []) if mark.level == check.value)
    if levels := [level for mark in marks for level in mark.thresholds]:
        return levels
    side = side_of(check.check)
    if side and check.value is not None and check.margin is not None:
        return list(filter(math.isfinite, [check.value + side * check.margin]))
    return []


def _met_nan(check: CheckResult, record: RunRecord) -> bool:
    if check.value is not None or re.search(r"\b(nan|inf\w*)\b", check.message, re.IGNORECASE):
        return True
    curves = (record.sketch.curves.get(reading.metric) for reading in check.readings)
    return any(not math.isfinite(y) for curve in curves if curve for _, y in curve.points())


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
