"""A comparison's page, and the commits that comparisons have found to change training."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.reports import comparison_wording, cost_wording, parameter_map
from harness.reports.output import INDEX, Output
from harness.reports.render import render, write_assets
from harness.reports.timeline import ReportError
from harness.runs.comparison import Change, Comparison, CurvePair
from harness.runs.folder import record_around
from harness.runs.record import RunRecord


@dataclass(frozen=True)
class NamedCommit:
    """`records` hold the comparisons that first named it, one for each recipe."""

    change: Change
    records: list[RunRecord]


@dataclass(frozen=True)
class Plot:
    curves: CurvePair
    parts_at: int | None
    caption: str


def write_lone_page(comparison: Comparison, folder: Path) -> Path | None:
    """Adds one comparison's page to the report in `folder`, where a full report also puts it.

    None if nothing ran, or if it cannot be written, which must not cost anyone the result.
    """
    run_dir = comparison.head.run_dir
    record = record_around(Path(run_dir)) if run_dir else None
    if record is None or record.comparison is None:
        return None
    output = Output(folder)
    try:
        output.claim()
        write_assets(output)
        return write_comparison_page(output, record, has_overview=(folder / INDEX).is_file())
    except (OSError, ReportError):
        return None


def write_comparison_page(output: Output, record: RunRecord, has_overview: bool = True) -> Path:
    comparison = record.comparison
    assert comparison is not None
    plots = [_plot_of(curves, comparison) for curves in comparison.curves]
    page = render(
        "comparison.html",
        record=record,
        has_overview=has_overview,
        comparison=comparison,
        words=comparison_wording,
        costs=cost_wording,
        layout=parameter_map,
        plots=plots,
        data={
            "plots": plots,
            "lastStep": comparison.last_step,
            "secondSide": "base again" if comparison.finding == "unrepeatable" else "head",
        },
    )
    output.write(name := f"comparisons/{record.id}.html", page)
    return output.folder / name


def _plot_of(curves: CurvePair, comparison: Comparison) -> Plot:
    """Each metric parts at a step of its own, which may be later than the comparison's first."""
    last = math.inf if comparison.last_step is None else comparison.last_step
    gaps = [
        (step, not abs(head - base) <= allowed)
        for step, base, head, allowed in zip(
            curves.steps, curves.base, curves.head, curves.allowed, strict=True
        )
        if step <= last and base != head and not (math.isnan(base) and math.isnan(head))
    ]
    if comparison.finding in ("changed", "unrepeatable") and curves.metric in comparison.metrics:
        # Only the first moves are kept, so that of a later metric is read off its curves.
        steps = [move.step for move in comparison.moves if move.metric == curves.metric]
        if steps := steps or [step for step, is_beyond in gaps if is_beyond]:
            return Plot(curves, steps[0], f"Parts at step {steps[0]}.")
    if gaps:
        return Plot(curves, None, f"Differs only by rounding, from step {gaps[0][0]}.")
    return Plot(curves, None, "The same at every compared step.")


def changes_in(verdicts: Iterable[RunRecord]) -> list[tuple[Change, RunRecord]]:
    """Each commit once, with the first of one recipe's verdicts that named it."""
    found: dict[str, tuple[Change, RunRecord]] = {}
    for record in verdicts:
        for change in record.comparison.commits if record.comparison is not None else ():
            found.setdefault(change.commit, (change, record))
    return list(found.values())


def changing_commits(changes: Iterable[tuple[Change, RunRecord]]) -> list[NamedCommit]:
    """The latest to be found first."""
    commits: dict[str, NamedCommit] = {}
    for change, record in sorted(changes, key=lambda pair: pair[1].started):
        commits.setdefault(change.commit, NamedCommit(change, [])).records.append(record)
    return list(commits.values())[::-1]
