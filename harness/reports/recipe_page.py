"""A recipe's page: each check's value from night to night, and its runs."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from check_metrics.verdict import CheckResult
from harness.reports.output import Output, page_name
from harness.reports.render import render, sign_of
from harness.reports.triage import Finding
from harness.runs.record import RunRecord


def write_recipe_page(output: Output, finding: Finding, verdicts: Sequence[RunRecord]) -> None:
    """`verdicts` are oldest first. The trends are those of the checks that it has now."""
    current = next((record.checks for record in reversed(verdicts) if record.checks), [])
    trends: dict[str, list[dict[str, Any]]] = {check.check: [] for check in current}
    durations = []
    for record in verdicts:
        run = {"id": record.id, "when": record.started.isoformat(), "sign": sign_of(record).style}
        for check in record.checks:
            if check.check in trends and (point := _point(check, record)):
                trends[check.check].append(run | point)
        if record.whole and math.isfinite(record.seconds):
            durations.append(run | {"value": record.seconds / 60})
    titled = {title: points for title, points in trends.items() if points}
    page = render(
        "recipe.html",
        finding=finding,
        verdicts=verdicts,
        titles=list(titled),
        has_durations=bool(durations),
        data={"trends": [*titled.values(), durations]},
    )
    output.write(f"recipes/{page_name(finding.name)}", page)


def _point(check: CheckResult, record: RunRecord) -> dict[str, Any] | None:
    point: dict[str, Any] = {"sign": check.status, "value": check.value}
    if check.baseline:
        # A failed check shows the look that decided it. A trend needs the same one every night.
        look = check.baseline[0]
        point |= {"value": fmean(look.values), "band": [look.low, look.high]}
    elif marks := record.sketch.marks.get(check.check):
        about_value = [mark for mark in marks if mark.level == check.value]
        point["thresholds"] = [level for mark in about_value for level in mark.thresholds]
    numbers = [point["value"], *point.get("band", ())]
    return point if all(n is not None and math.isfinite(n) for n in numbers) else None
