"""The restart rule: the later launch wins, and the earlier launch's tail is dropped.

Logs do not say which step axis a metric is on, so that is inferred: metrics on one axis
stop together, to within their logging intervals, or are at one step at one time.
"""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from check_metrics.history import Series, json_number
from check_metrics.readers.out_of_order import EVALUATION, is_same_launch
from check_metrics.readers.track import (
    Purge,
    Rewind,
    Survivors,
    Track,
    find_non_rising,
    find_rewinds,
)

# NeMo-RL's GPU monitor counts seconds since the launch, so it starts over even on a clean resume.
_CLOCKED = "ray/"
_RESTARTS_NOTED = 3


class _Axis(NamedTuple):
    """A step axis that the restart took back. `metric` is one of the metrics that are on it."""

    metric: Survivors
    redone_from: int
    redone_from_row: int


class _Launch(NamedTuple):
    row: int
    rewinds: dict[str, Rewind]
    purge_from: int | None = None


def settle(
    tracks: Mapping[str, Track],
    file_starts: Sequence[int],
    purges: Sequence[Purge],
    apart: Collection[str],
) -> tuple[dict[str, Series], list[str]]:
    """One value a step for each metric, and notes on what that took."""
    rewinds, survivors = {}, {}
    # Most metrics are logged at the same steps, so what depends on those alone is done once.
    non_rising_of: dict[bytes, list[int]] = {}
    for name, track in tracks.items():
        if (steps := track.steps.tobytes()) not in non_rising_of:
            non_rising_of[steps] = find_non_rising(track)
        rewinds[name] = find_rewinds(track, file_starts) if non_rising_of[steps] else []
        survivors[name] = Survivors(track, non_rising_of[steps], rewinds[name])
    # A restart reaches only the metrics of its own group.
    groups: dict[str | bool, dict[str, Survivors]] = defaultdict(dict)
    for name, metric in survivors.items():
        groups[name if name in apart else name.startswith(_CLOCKED)][name] = metric
    notes: list[str] = []
    for group in groups.values():
        for launch, end in _launches(group, rewinds, purges):
            notes += filter(None, [_drop_tails(group, launch, end)])
    if len(notes) > _RESTARTS_NOTED:
        notes = [f"There were {len(notes)} restarts, of which the last follows.", notes[-1]]
    series, replaced = _finish(survivors)
    if late := [(name, metric.late[0]) for name, metric in survivors.items() if metric.late]:
        name, rewind = late[0]
        notes.append(
            f"{name!r} went back from step {rewind.previous_step} to {rewind.step} while the run "
            "went on. That is no restart, so its points are put in order of step."
        )
    if replaced:
        name, step = replaced[0]
        more = f" The same goes for {len(replaced) - 1} more." if replaced[1:] else ""
        value = series.get(name, {}).get(step, 0)
        used = "the later one" if math.isfinite(value) else json_number(value)
        notes.append(f"{name!r} has two values at step {step}, and {used} is used.{more}")
    for name, metric in survivors.items():
        for step, value in metric.non_finite[:1]:
            notes.append(f"Before a restart, {name!r} was {json_number(value)} at step {step}.")
    return series, notes


def _finish(survivors: Mapping[str, Survivors]) -> tuple[dict[str, Series], list[tuple[str, int]]]:
    """The series, and the points whose value was replaced."""
    series = {}
    replaced: list[tuple[str, int]] = []
    # Series with equal steps start as copies of one dict. So they share their int objects, which
    # saves a third of a history's memory, and their tables never have to grow.
    first_with: dict[bytes, Series] = {}
    for name, metric in survivors.items():
        steps, values = metric.finish()
        replaced += ((name, step) for step in metric.replaced)
        if twin := first_with.get(key := steps.tobytes()):
            series[name] = twin.copy()
            series[name].update(zip(twin, values, strict=True))
        elif steps:
            series[name] = first_with[key] = dict(zip(steps, values, strict=True))
        metric.truncate(0)
    return series, replaced


def _launches(
    survivors: Mapping[str, Survivors], rewinds: Mapping[str, list[Rewind]], purges: Sequence[Purge]
) -> Iterator[tuple[_Launch, float]]:
    """Each restart, with the survivors as they stood before it, and the row at which it ends.

    After a restart every metric goes back, each when it is next logged.
    """
    found: list[tuple[int, str, Rewind | Purge]] = [(purge.row, "", purge) for purge in purges]
    found += [(rewind.row, name, rewind) for name in survivors for rewind in rewinds[name]]
    events = deque(sorted(found, key=lambda event: event[0]))
    while events:
        row, _, opener = events[0]
        for metric in survivors.values():
            metric.advance(row)
        if isinstance(opener, Purge):
            events.popleft()
            launch = _Launch(row, {}, opener.step)
        else:
            in_row = takewhile(lambda event: event[0] == events[0][0], events)
            first = {name: event for _, name, event in in_row if isinstance(event, Rewind)}
            if is_same_launch(first, survivors):
                while events and events[0][0] == row:
                    _, name, event = events.popleft()
                    assert isinstance(event, Rewind)
                    survivors[name].mark_as_late(event)
                continue
            launch = _Launch(row, {events.popleft()[1]: opener})
        while events and isinstance(event := events[0][2], Rewind) and event.previous_row < row:
            launch.rewinds[events.popleft()[1]] = event
        yield launch, events[0][0] if events else math.inf


def _drop_tails(survivors: Mapping[str, Survivors], launch: _Launch, end: float) -> str | None:
    """Applies one restart, whose launch logs until row `end`. Returns the note on it."""
    alive = {name: metric for name, metric in survivors.items() if metric.steps}
    axes = _axes(launch, alive)
    # The last steps of the metrics that the restart did not affect.
    undisturbed = sorted(
        metric.steps[-1]
        for name, metric in alive.items()
        if name not in launch.rewinds
        and metric.is_logged_before(end)
        and not any(_share_axis(axis.metric, metric) for axis in axes)
    )
    keeps = {}
    for name, metric in alive.items():
        cuts = _cuts(metric, launch.rewinds.get(name), axes, undisturbed)
        if launch.purge_from is not None:
            cuts.append(launch.purge_from)
        if cuts:
            keeps[metric] = bisect_left(metric.steps, min(cuts))
        elif axes and not undisturbed and not metric.is_logged_before(end):
            # Another axis, on which the new launch died before it logged. Its steps cannot be
            # compared, but what it logged during the work that was redone is just as stale.
            keeps[metric] = bisect_left(metric.rows, min(axis.redone_from_row for axis in axes))
    dropped = sum(len(metric.steps) - points for metric, points in keeps.items())
    for metric, points in keeps.items():
        metric.keep(points)
    return _note(launch, dropped) if dropped else None


def _cuts(
    metric: Survivors, own: Rewind | None, axes: list[_Axis], undisturbed: list[int]
) -> list[int]:
    """Steps from which this metric's earlier points are stale."""
    shared = [axis for axis in axes if _share_axis(axis.metric, metric)]
    if own:
        # A sparser metric says less about where the run resumed than this one does itself.
        finer = [axis for axis in shared if axis.metric.interval() <= metric.interval()]
        return [own.step, *(axis.redone_from for axis in finer)]
    last = metric.steps[-1]
    # A metric that fits several axes belongs to the one that stopped soonest after it.
    index = bisect_left(undisturbed, last)
    nearest = undisturbed[index] if index < len(undisturbed) else math.inf
    return [axis.redone_from for axis in shared if axis.metric.steps[-1] <= nearest]


def _axes(launch: _Launch, alive: Mapping[str, Survivors]) -> list[_Axis]:
    # For each last step, the finest interval among the metrics that got at least as far.
    finest: dict[int, float] = {}
    interval = math.inf
    for metric in sorted(alive.values(), key=lambda metric: -metric.steps[-1]):
        interval = finest[metric.steps[-1]] = min(interval, metric.interval())
    axes: list[_Axis] = []
    for name in sorted(filter(alive.get, launch.rewinds), key=lambda name: alive[name].interval()):
        metric, step = alive[name], launch.rewinds[name].step
        last = metric.steps[-1]
        is_sparse = finest[last] < math.inf and metric.interval() >= 2 * finest[last]
        if is_sparse and step == last:
            continue  # Such as set-up times, which every launch logs at step 0.
        # A resumed run often begins by evaluating its checkpoint, whose own step stays good.
        redone_from = step + bool(is_sparse or EVALUATION.search(name))
        if not any(a.redone_from <= redone_from and _share_axis(a.metric, metric) for a in axes):
            index = bisect_left(metric.steps, redone_from)
            row = metric.rows[index] if index < len(metric.rows) else launch.row
            axes.append(_Axis(metric, redone_from, row))
    return axes


def _share_axis(rewound: Survivors, other: Survivors) -> bool:
    step = other.steps[-1]
    if other.interval() <= rewound.interval() and other.carries_on():
        return False
    # On one axis, two metrics stop within one logging interval of each other.
    lead = rewound.steps[-1] - step
    if 0 <= lead <= other.interval() or 0 <= -lead <= rewound.interval():
        return True
    index = bisect_left(rewound.rows, other.rows[-1])
    return step in rewound.steps[max(index - 1, 0) : index + 1]


def _note(launch: _Launch, dropped: int) -> str:
    points = f"{dropped} earlier point{' was' if dropped == 1 else 's were'} dropped"
    if not launch.rewinds:
        return f"A restart purged the steps from {launch.purge_from} on: {points}."
    name, rewind = max(launch.rewinds.items(), key=lambda it: it[1].previous_step > it[1].step)
    return (
        f"A restart took {name!r} back to step {rewind.step}, after it had reached "
        f"{rewind.previous_step}. The later launch wins: {points}."
    )
