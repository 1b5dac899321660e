"""`matches_control`: compares a run with its control run, step by step."""

import math
from dataclasses import dataclass, replace

from check_metrics.controls import has_control, prefix_of, without_controls
from check_metrics.english import some
from check_metrics.history import History, Series
from check_metrics.language.measure import Measurer
from check_metrics.language.nodes import ControlCheck
from check_metrics.language.windows import Selection, describe_span, select
from check_metrics.names import is_checksum, is_machine_quantity
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult, Reading

MAX_METRICS_NAMED = 4


@dataclass(frozen=True)
class _Pair:
    """One metric in both runs. `parted_at` is the first step at which they differ."""

    reading: Reading
    distance: float
    parted_at: int | None
    absent_at: int | None


def match_control(
    text: str, node: ControlCheck, history: History, schedule: Schedule
) -> CheckResult:
    """Its value is the largest difference, as a share of the larger of the two numbers."""
    name, prefix = f"the control {node.control!r}", prefix_of(node.control)
    if not has_control(history, node.control):
        return CheckResult(text, "incomplete", message=f"There are no metrics of {name}.")
    compared, missing = _points_to_compare(node, without_controls(history), schedule)
    twins = {m: twin if isinstance(twin := history.get(prefix + m), dict) else {} for m in compared}
    pairs = {m: _pair(m, points, twins[m], node) for m, points in compared.items()}
    missing += [
        f"{metric!r} has no step {pair.absent_at} in {name}."
        for metric, pair in pairs.items()
        if pair.absent_at is not None
    ][:1]
    distance = max((pair.distance for pair in pairs.values()), default=math.inf)
    value = distance if math.isfinite(distance) else None
    margin = None if value is None else node.rtol - value

    parted = [pair.parted_at for pair in pairs.values() if pair.parted_at is not None]
    if parted:
        step = min(parted)
        first, *others = sorted(
            (metric for metric, pair in pairs.items() if pair.parted_at == step),
            key=lambda metric: -_distance(compared[metric][step], twins[metric][step], node),
        )
        message = (
            f"At step {step}, {first!r} is {compared[first][step]:.7g}, and "
            f"{twins[first][step]:.7g} in {name}.{_also(others)}"
        )
        readings = tuple(pairs[m].reading for m in [first, *others][:MAX_METRICS_NAMED])
        return CheckResult(text, "fail", value, margin, message, readings, parted_at=step)
    if missing or not pairs:
        message = " ".join(missing) or f"No metric is left to compare with {name}."
        return CheckResult(text, "incomplete", message=message)
    furthest = max(pairs.values(), key=lambda pair: pair.distance)
    steps = [step for points in compared.values() for step in points]
    span = describe_span(min(steps), max(steps))
    message = f"{len(pairs)} metrics agree with {name} at {span}." if len(pairs) > 1 else ""
    # The reading names the metric that came closest to parting, and counts the points of all.
    reading = Reading(furthest.reading.metric, min(steps), max(steps), len(steps))
    return CheckResult(text, "pass", value, margin, message, (reading,))


def _points_to_compare(
    node: ControlCheck, run: History, schedule: Schedule
) -> tuple[dict[str, Series], list[str]]:
    """The run's points by metric, and what a metric that was asked for by name lacks."""
    measurer = Measurer(run, schedule)
    if node.metric is None:
        wanted = {
            metric: series
            for metric, series in run.items()
            if isinstance(series, dict) and _is_comparable(metric, node)
        }
    else:
        wanted = {node.metric: measurer.series(node.metric) or {}}
    chosen = {m: _selection(m, series, node, schedule) for m, series in wanted.items() if series}
    if node.metric in chosen and (lack := chosen[node.metric].lack):
        measurer.missing.append(lack)
    return {m: found.points for m, found in chosen.items() if found.points}, measurer.missing


def _is_comparable(metric: str, node: ControlCheck) -> bool:
    if node.ignores(metric) or is_machine_quantity(metric):
        return False
    # A checksum is of no use where a tolerance applies.
    return not (is_checksum(metric) and (node.rtol or node.atol))


def _selection(metric: str, series: Series, node: ControlCheck, schedule: Schedule) -> Selection:
    """A control that was planned to be shorter is owed only the steps up to its own end."""
    prefix = prefix_of(node.control)
    ends = {axis: step for axis, step in schedule.final_steps.items() if axis.startswith(prefix)}
    end = Schedule(first_step=schedule.first_step, final_steps=ends).final_step(prefix + metric)
    if end is not None:
        end = min(end, schedule.final_step(metric) or end)
        series = {step: value for step, value in series.items() if step <= end}
        schedule = replace(schedule, final_steps={metric: end})
        if not series:
            return Selection({}, f"{metric!r} has no point up to step {end}, where controls end.")
    return select(metric, series, node.window, schedule)


def _pair(metric: str, points: Series, twin: Series, node: ControlCheck) -> _Pair:
    distances = {s: _distance(value, twin[s], node) for s, value in points.items() if s in twin}
    return _Pair(
        Reading(metric, next(iter(points)), next(reversed(points)), len(points)),
        max(distances.values(), default=0.0),
        next((step for step, distance in distances.items() if distance > node.rtol), None),
        next((step for step in points if step not in twin), None),
    )


def _distance(own: float, twin: float, node: ControlCheck) -> float:
    """At most `rtol` just where `math.isclose` holds. NaN and infinity match nothing."""
    if not (math.isfinite(own) and math.isfinite(twin)):
        return math.inf
    difference = abs(own - twin)
    relative = difference and difference / max(abs(own), abs(twin))
    # Near 0 a share means little, so a difference within `atol` is scaled to lie within `rtol`.
    is_tiny = 0 < difference <= node.atol
    return min(relative, node.rtol * difference / node.atol) if is_tiny else relative


def _also(others: list[str]) -> str:
    named = some([*map(repr, others)], most=MAX_METRICS_NAMED - 1)
    return f" Also apart there: {named}." if others else ""
