"""The steps that a function of a series reads, and whether they were all logged."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from check_metrics.history import Series
from check_metrics.schedule import Schedule

JITTER = 1.5


@dataclass(frozen=True)
class Everything:
    """Every logged step, 0 included."""


@dataclass(frozen=True)
class Range:
    """NeMo-RL's window: `end` is left out, and both may count back from the last logged step."""

    start: int
    end: int


@dataclass(frozen=True)
class First:
    count: int


@dataclass(frozen=True)
class Last:
    count: int


@dataclass(frozen=True)
class Listed:
    steps: tuple[int, ...]


Window = Everything | Range | First | Last | Listed


@dataclass(frozen=True)
class Selection:
    """The points in a window. `lack` says what is missing from it, if anything."""

    points: Series
    lack: str | None = None


def select(metric: str, series: Series, window: Window, schedule: Schedule) -> Selection:
    """The points of a series, which is not empty, that fall in the window."""
    if isinstance(window, Listed):
        absent = [step for step in window.steps if step not in series]
        return Selection(
            {step: series[step] for step in window.steps if step in series},
            f"{metric!r} has no step {absent[0]}; it has {describe_steps(series)}."
            if absent
            else None,
        )
    earliest, latest = next(iter(series)), next(reversed(series))
    final = schedule.final_step(metric)
    match window:
        case Everything():
            start, end = min(earliest, earliest if final is None else schedule.first_step), latest
        case First(count):
            start, end = schedule.first_step, schedule.first_step + count - 1
        case Last(count):
            end = latest if final is None else final
            start = end - count + 1
        case Range():
            start = window.start + (latest + 1 if window.start < 0 else 0)
            end = window.end - 1 + (latest + 1 if window.end <= 0 else 0)
    points = {step: value for step, value in series.items() if start <= step <= end}
    interval = logging_interval(series)
    if final is not None and follows_the_run(window) and latest + interval <= final:
        return Selection(points, f"{metric!r} stops at step {latest} of {final}.")
    if start == 0 and not isinstance(window, Last):
        # Step 0 is read where it was logged, but owed only where it is a training step.
        start = min(schedule.first_step, next(iter(points), end))
    return Selection(points, _hole(metric, series, points, start, end, interval))


def logging_interval(series: Series) -> int:
    """The commonest gap between steps. On a tie the smallest, which asks for the most evidence."""
    gaps = Counter(later - earlier for earlier, later in pairwise(series))
    return min(gaps, key=lambda gap: (-gaps[gap], gap), default=1)


def describe_steps(series: Series) -> str:
    return describe_span(next(iter(series)), next(reversed(series)))


def describe_span(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first} to {last}"


def follows_the_run(window: Window) -> bool:
    """Whether the window depends on where the run ends."""
    if isinstance(window, Range):
        return window.start < 0 or window.end <= 0
    return not isinstance(window, First | Listed)


def _hole(
    metric: str, series: Series, points: Series, start: int, end: int, interval: int
) -> str | None:
    if not points:
        where = f"in {describe_span(start, end)}" if start <= end else "in the window"
        return f"{metric!r} has no point {where}; it has {describe_steps(series)}."
    if start < 0 <= next(iter(series)):
        return f"The window holds {end - start + 1} steps, but {metric!r} stops at step {end}."
    if len(points) == 1 and start < end:
        (step,) = points
        return (
            f"{metric!r} has one point in {describe_span(start, end)}, at step {step}. "
            f"Log it more often, widen the window, or check data[{metric!r}][{step}]."
        )
    for before, after in pairwise([start - 1, *points, end + 1]):
        # A metric that is logged by the clock has uneven gaps, with no point missing from them.
        is_jitter = start <= before and after <= end and after - before < JITTER * interval
        if after - before > interval and not is_jitter:
            pace = "at every step" if interval == 1 else f"every {interval} steps"
            advice = (
                f" If it starts later by design, pass range_start={after}."
                if after == next(iter(series))
                else ""
            )
            gap = describe_span(before + 1, after - 1)
            return f"{metric!r} is logged {pace}, but has nothing at {gap}.{advice}"
    return None
