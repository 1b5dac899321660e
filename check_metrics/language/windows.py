"""The steps that a function of a series reads, and whether they were all logged."""

from dataclasses import dataclass

from check_metrics.history import Series
from check_metrics.pace import Pace
from check_metrics.schedule import Schedule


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
    earliest, latest = next(iter(series)), next(reversed(series))
    final = schedule.final_step(metric)
    overshot = schedule.overshoots(metric, series)
    if isinstance(window, Listed):
        logged = {step: latest if overshot and step == final else step for step in window.steps}
        absent = [step for step in window.steps if logged[step] not in series]
        return Selection(
            {step: series[at] for step, at in logged.items() if at in series},
            f"{metric!r} has no step {absent[0]}; it has {describe_steps(series)}."
            if absent
            else None,
        )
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
    if overshot and isinstance(window, Last):
        end = latest
    points = {step: value for step, value in series.items() if start <= step <= end}
    pace = Pace(series)
    if final is not None and follows_the_run(window) and pace.is_due_by(final, end - start):
        return Selection(points, f"{metric!r} stops at step {latest} of {final}.")
    if start == 0 and not isinstance(window, Last):
        # Step 0 is read where it was logged, but owed only where it is a training step.
        start = min(schedule.first_step, next(iter(points), end))
    return Selection(points, _hole(metric, series, points, start, end, pace))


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
    metric: str, series: Series, points: Series, start: int, end: int, pace: Pace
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
    if (hole := pace.first_hole(start, end)) is None:
        return None
    first, last, allowed = hole
    if pace.is_irregular:
        usually = f"at irregular steps, which may be {allowed} apart"
    else:
        usually = "at every step" if allowed == 1 else f"every {allowed} steps"
    starts_late = last + 1 == next(iter(series))
    advice = f" If it starts later by design, pass range_start={last + 1}." * starts_late
    gap = describe_span(first, last)
    return f"{metric!r} is logged {usually}, but has nothing at {gap}.{advice}"
