"""Puts together the explanation of a verdict that is not a pass."""

from collections.abc import Collection, Sequence

from check_metrics import History, Verdict
from check_metrics.baseline import MIN_RUNS
from check_metrics.controls import without_controls
from check_metrics.names import is_checksum, is_training_level
from harness.runs.baselines.reference import BaselineSource
from harness.runs.explanation import Departure, Explanation

# A record keeps this many departures, which bounds its size.
MAX_DEPARTURES = 100
MAX_TIMINGS = 10


def explain_if_red(
    source: BaselineSource | None, attempts: Sequence[History], verdict: Verdict
) -> Explanation | None:
    """Never raises: whatever goes wrong here, the verdict must still be stored and shown."""
    if source is None or verdict.status == "pass" or not any(attempts):
        return None
    try:
        return compare_with_baseline(source, attempts, verdict)
    except Exception as error:
        fault = f"{type(error).__name__}: {error}"
        return Explanation(obstacle=f"The comparison broke, and the verdict stands. {fault:.300}")


def compare_with_baseline(
    source: BaselineSource, attempts: Sequence[History], verdict: Verdict
) -> Explanation:
    parted = [
        Departure(metric=reading.metric, step=check.parted_at, direction="parted", checked=True)
        for check in sorted(verdict.checks, key=lambda check: check.parted_at or 0)
        for reading in check.readings
        if check.parted_at is not None
    ]
    parted = list({one.metric: one for one in reversed(parted)}.values())[::-1]
    baseline = source.baseline
    if not any(attempts):
        return Explanation(obstacle="The run logged no metric.")
    if len(baseline.runs) < MIN_RUNS:
        return Explanation(departures=parted, obstacle=baseline.remedy)
    # They import numpy and scipy.
    from check_metrics.baseline.blocks import known_blocks, metrics_in
    from harness.judge.departures import find_departures

    attempts = [without_controls(attempt) for attempt in attempts]
    known, stored = known_blocks(baseline.runs, baseline.summary), baseline.summary
    found = find_departures(attempts, source.judge, verdict.checks)
    absent = [one for one in found.departures if one.direction == "absent"]
    departures = [one for one in found.departures if one.direction != "absent"]
    logged, notes = {m for m in metrics_in(attempts) if not is_checksum(m)}, []
    if stored is not None:
        absent += _new_metrics(attempts, {*known.blocks, *known.omitted})
    elif unknown := len(logged - known.blocks.keys()):
        notes.append(
            f"The baseline's file lacks {unknown} of the run's {len(logged)} metrics. "
            f"A new one would hold them, for `converge explain --again`. {baseline.remedy}"
        )
    if omitted := sorted(logged.intersection(known.omitted)):
        notes.append(
            f"Not compared, since some baseline run lacks them or its file is full: "
            f"{', '.join(omitted[:3])}{f' and {len(omitted) - 3} more' * (len(omitted) > 3)}."
        )
    if (count := len(departures) + len(absent)) > MAX_DEPARTURES:
        notes.append(f"Of {count} departures, the first {MAX_DEPARTURES} are kept.")
    # One that failed its check is kept however late it left.
    listed = [one for rank, one in enumerate(departures) if rank < MAX_DEPARTURES or one.checked]
    listed += parted + absent[: max(MAX_DEPARTURES - len(departures), 0)]
    timings = sorted(found.timings, key=lambda one: not one.checked)[:MAX_TIMINGS]
    return _changed(found, departures=listed, timings=timings, notes=notes)


def _new_metrics(attempts: Sequence[History], known: Collection[str]) -> list[Departure]:
    """Those that the attempts logged, and no baseline run did."""
    found = {}
    for history in attempts:
        for metric, logged in history.items():
            if metric not in known and logged != {} and is_training_level(metric):
                step = next(iter(logged)) if isinstance(logged, dict) else 0
                found[metric] = Departure(metric=metric, step=step, direction="new")
    return [found[metric] for metric in sorted(found)]


def _changed(explanation: Explanation, **changes: object) -> Explanation:
    return Explanation.model_validate(dict(explanation) | changes)
