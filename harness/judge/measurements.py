"""Picks from a trace the numbers that are compared, and puts them on one axis of steps."""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

from check_metrics import History
from check_metrics.history import Series
from check_metrics.names import (
    is_checksum,
    is_counter,
    is_evaluation,
    is_learning_rate,
    is_machine_quantity,
    stage_of,
    words_of,
)
from check_metrics.rounding import Measurements
from check_metrics.schedule import Schedule
from harness.runs.tensors import PREFIX, Tensors
from harness.runs.trace import Trace

# A trainer may log one figure under this prefix for each stage, untouched by the later stages.
STAGE_CHECKSUM = "checksum/"
OPTIMIZER_STEPS = f"{PREFIX}optimizer_steps"
FINGERPRINT = f"{PREFIX}fingerprint"  # It shows when tensors differ at all, and never by how much.
_AMBIGUOUS = {"speed", "memory", "mem", "cache", "cached", "queue", "wait", "idle", "date", "clock"}
_OF_HARDWARE = {
    *("time", "timing", "sec", "seconds", "ms", "s", "gb", "gib", "mb", "mib", "bytes", "peak"),
    *("allocated", "reserved", "used", "usage", "gpu", "cpu", "cuda", "kv", "perf", "system"),
}


def logged_steps(history: History) -> list[int]:
    series = (logged for logged in history.values() if isinstance(logged, dict))
    return sorted(set[int]().union(*series))


def last_step_wanted(history: History, schedule: Schedule, steps: int) -> int | None:
    """Where to cut the log of a trainer that went on past its end. None if it did not.

    A trainer may count in larger units, such as frames, so at least `steps` points are kept.
    """
    ends = [schedule.final_step(metric) for metric in history]
    final = max((end for end in ends if end is not None), default=schedule.first_step + steps - 1)
    logged = logged_steps(history)
    last = max([final, *logged[:steps]])
    return last if logged and logged[-1] > last else None


def doubtful_names(base: History, head: History, checked: Set[str]) -> list[str]:
    """Metrics that differ, and that are named like a reading of the machine but need not be one.

    A robot has a `speed` and an agent a `memory`. Those repeat, and the machine's do not.
    The name of a metric that a check reads is never taken on trust.
    """
    return [
        metric
        for metric in base.keys() & head.keys()
        if is_machine_quantity(metric) and base[metric] != head[metric]
        if metric in checked
        or (words_of(metric) & _AMBIGUOUS and not words_of(metric) & _OF_HARDWARE)
    ]


def measurements_of(
    trace: Trace, ignore: Sequence[str], checked: Set[str], steady: Set[str] = frozenset()
) -> Measurements:
    """The metrics and the tensors' fingerprint, on the trainer's own steps.

    Readings of the machine are left out. `steady` metrics have been seen to repeat, so are none.
    """
    history, tensors, schedule = trace.history, tensors_of(trace, ignore), trace.schedule
    cut = last_step_wanted(history, schedule, trace.steps) if trace.steps else None
    logged = logged_steps(history) or [schedule.first_step]
    final = schedule.final_step("")
    last = logged[-1] if final is None else max(logged[-1], final)
    series: dict[str, Series] = {}
    on_other_axes: dict[str, dict[int, int]] = {}
    for metric, points in history.items():
        if (is_machine_quantity(metric) and metric not in steady) or (
            cut is not None and not isinstance(points, dict)
        ):
            continue
        series[metric] = points if isinstance(points, dict) else {last: points}
        if final and (own_end := schedule.final_step(metric)) and own_end != final:
            on_other_axes[metric] = _spread(series[metric], own_end, final, schedule.first_step)
    if final and on_other_axes:
        last = final
    from_zero = schedule.first_step == 0 or any(
        0 in points and not is_evaluation(metric) for metric, points in series.items()
    )
    for metric in [name for name in series.keys() - checked if _is_ignored(name, ignore)]:
        del series[metric]
    if count := tensors.steps:
        series[FINGERPRINT] = dict(enumerate(tensors.fingerprints, 1))
        first = 0 if from_zero and (schedule.first_step == 0 or count % (last + 1) == 0) else 1
        on_other_axes[FINGERPRINT] = _training_steps(series[FINGERPRINT], count, first, last)
        if cut is None:
            series[OPTIMIZER_STEPS] = {last: count}
    probed = frozenset([FINGERPRINT] if tensors else [])
    return up_to(
        Measurements(series, on_other_axes, frozenset(filter(_is_hash, series)), probed), cut
    )


def tensors_of(trace: Trace, ignore: Sequence[str]) -> Tensors:
    """Without the parameters that the recipe ignores as `probe/NAME`."""
    globs = tuple(glob for glob in ignore if glob.startswith(PREFIX.rstrip("/")))
    return _without_parameters(trace.tensors, globs) if globs else trace.tensors


@lru_cache(maxsize=8)
def _without_parameters(tensors: Tensors, globs: tuple[str, ...]) -> Tensors:
    kept = {n: c for n, c in tensors.parameters.items() if not _is_ignored(PREFIX + n, globs)}
    return replace(tensors, parameters=kept)


def _is_ignored(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def without(run: Measurements, metrics: Iterable[str]) -> Measurements:
    dropped = set(metrics)
    return replace(run, series={m: s for m, s in run.series.items() if m not in dropped})


def up_to(run: Measurements, last: int | None) -> Measurements:
    if last is None:
        return run
    kept = {
        metric: {at: value for at, value in points.items() if run.step_of(metric, at) <= last}
        for metric, points in run.series.items()
    }
    return replace(run, series={metric: points for metric, points in kept.items() if points})


def shared_metrics(base: Measurements, head: Measurements) -> list[str]:
    """Those with a point at the same step on both sides."""
    return [m for m, points in base.series.items() if points.keys() & head.series.get(m, {}).keys()]


def says_something(run: Measurements, metric: str) -> bool:
    """Two runs agree on a step counter, a schedule or a NaN however differently they train."""
    if is_counter(metric) or is_learning_rate(metric) or metric == OPTIMIZER_STEPS:
        return False
    return any(map(math.isfinite, run.series[metric].values()))


def _is_hash(metric: str) -> bool:
    """A hash of floats is wholly different after any rounding."""
    if metric.startswith(PREFIX):
        return metric == FINGERPRINT
    of_floats = stage_of(metric) in ("gradient", "update")
    return is_checksum(metric) and of_floats and not metric.startswith(STAGE_CHECKSUM)


def _spread(points: Series, own_end: int, final: int, first: int) -> dict[int, int]:
    own, count = own_end - first + 1, final - first + 1
    return {at: first + max(at - first, 0) * count // own for at in points}


def _training_steps(points: Series, count: int, first: int, last: int) -> dict[int, int]:
    """Optimizer steps are taken to be shared evenly among the training steps."""
    span = max(last - first + 1, 1)
    each = round(count / span) if count >= 0.8 * span else count / span
    return {at: min(first + math.ceil(at / each) - 1, last) for at in points}
