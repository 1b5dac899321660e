"""A recipe's page: each check's value from night to night, any drift in it, and its runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from check_metrics.verdict import CheckResult
from harness.reports.drift import Drift, RecipeDrift, Watched
from harness.reports.output import Output, page_name
from harness.reports.render import render, sign_of
from harness.reports.triage import Finding
from harness.runs.record import RunRecord
from harness.tools.drift.measures import measure_of, own_value

Point = dict[str, Any]


@dataclass(frozen=True)
class Card:
    title: str
    is_check: bool
    points: list[Point]
    remark: str = ""
    drifts: list[Drift] = field(default_factory=list)


def write_recipe_page(
    output: Output,
    finding: Finding,
    verdicts: Sequence[RunRecord],
    drift: RecipeDrift,
) -> None:
    """`verdicts` are oldest first. The trends are those of the checks that it has now."""
    cards = [card for card in _cards(verdicts, drift.watched) if card.points]
    trends = [{"points": card.points, "drifts": list(map(_fit, card.drifts))} for card in cards]
    page = render(
        "recipe.html",
        finding=finding,
        verdicts=verdicts,
        drift=drift,
        cards=cards,
        data={"trends": trends},
    )
    output.write(f"recipes/{page_name(finding.name)}", page)


def _cards(verdicts: Sequence[RunRecord], watched: Sequence[Watched]) -> Iterator[Card]:
    runs = {record.id: _run(record) | {"id": record.id} for record in verdicts}
    current = next((record.checks for record in reversed(verdicts) if record.checks), [])
    for text in dict.fromkeys(check.check for check in current):
        points = [
            runs[record.id] | point
            for record in verdicts
            if (check := _same_check(text, record)) and (point := _point(check, record))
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


def _same_check(text: str, record: RunRecord) -> CheckResult | None:
    """The check itself, or else the one that measured the same against another bound."""
    if exact := next((check for check in record.checks if check.check == text), None):
        return exact
    measure = measure_of(text)
    return next((c for c in record.checks if measure and measure_of(c.check) == measure), None)


def _point(check: CheckResult, record: RunRecord) -> Point | None:
    value = check.value
    if (measure := measure_of(check.check)) and measure.bound_side:
        value = own_value(check, measure, record, 0)
    point: Point = {"sign": check.status, "value": value}
    if check.baseline:
        # A failed check shows the look that decided it. A trend needs the same one every night.
        look = check.baseline[0]
        point |= {"value": fmean(look.values), "band": [look.low, look.high]}
    elif marks := record.sketch.marks.get(check.check):
        about_value = [mark for mark in marks if mark.level == check.value]
        point["thresholds"] = [level for mark in about_value for level in mark.thresholds]
    numbers = [point["value"], *point.get("band", ())]
    return point if all(n is not None and math.isfinite(n) for n in numbers) else None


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
