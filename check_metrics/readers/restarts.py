"""The restart rule: the later launch wins, and the earlier launch's tail is dropped.

Logs do not say which step axis a metric is on, so that is inferred: metrics on one axis
stop together, to within their logging intervals.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from check_metrics.history import Series
from check_metrics.readers.track import Rewind, Survivors, Track, find_rewinds

_EVALUATION = re.compile(r"(?<![a-z])(e?val|valid|validation|evaluation|test)(?![a-z])", re.I)
_RESTARTS_NOTED = 3


class Purge(NamedTuple):
    """A writer's own request to discard what it logged from `step` on."""

    row: int
    step: int


class _Axis(NamedTuple):
    """Where the earlier launch stopped on one axis, and the first step that was redone."""

    last_step: int
    interval: float
    redone_from: int
    redone_from_row: float


@dataclass
class _Launch:
    row: int
    rewinds: dict[str, Rewind] = field(default_factory=dict)
    purge_from: int | None = None


def settle(
    tracks: Mapping[str, Track], file_starts: Sequence[int], purges: Sequence[Purge]
) -> tuple[dict[str, Series], list[str]]:
    """One value a step for each metric, and notes on what that took."""
    rewinds = {name: find_rewinds(track, file_starts) for name, track in tracks.items()}
    launches = _launches(rewinds, purges)
    survivors = {name: Survivors(track, rewinds[name]) for name, track in tracks.items()}
    restarts = []
    for index, launch in enumerate(launches):
        end = launches[index + 1].row if index + 1 < len(launches) else math.inf
        if note := _drop_tails(launch, end, survivors):
            restarts.append(note)
    notes = restarts
    if len(restarts) > _RESTARTS_NOTED:
        notes = [f"The run restarted {len(restarts)} times; the last is described.", restarts[-1]]
    for kept in survivors.values():
        kept.advance(math.inf)
    if replaced := [(name, kept) for name, kept in survivors.items() if kept.replaced]:
        name, kept = replaced[0]
        more = sum(len(other.replaced) for _, other in replaced) - 1
        notes.append(
            f"{name!r} has two values at step {kept.replaced[0]}, and the later one is used."
            + (f" The same goes for {more} more." if more else "")
        )
    return {name: kept.series() for name, kept in survivors.items() if kept.steps}, notes


def _launches(rewinds: Mapping[str, list[Rewind]], purges: Sequence[Purge]) -> list[_Launch]:
    """Groups rewinds: after a restart every metric goes back, each when it is next logged."""
    events: list[tuple[int, str, Rewind | Purge]] = [(purge.row, "", purge) for purge in purges]
    events += [(rewind.row, name, rewind) for name, found in rewinds.items() for rewind in found]
    launches: list[_Launch] = []
    for row, name, event in sorted(events, key=lambda event: event[0]):
        if isinstance(event, Purge):
            launches.append(_Launch(row, purge_from=event.step))
            continue
        if not launches or event.previous_row >= launches[-1].row:
            launches.append(_Launch(row))
        launches[-1].rewinds[name] = event
    return launches


def _drop_tails(launch: _Launch, end: float, survivors: Mapping[str, Survivors]) -> str | None:
    for kept in survivors.values():
        kept.advance(launch.row)
    alive = {name: kept for name, kept in survivors.items() if kept.steps}
    axes = _axes(launch, alive)
    before = sum(len(kept.steps) for kept in alive.values())
    for name, kept in alive.items():
        cuts = [axis.redone_from for axis in axes if _is_on(axis, kept)]
        if name in launch.rewinds:
            cuts.append(launch.rewinds[name].step)
        if launch.purge_from is not None:
            cuts.append(launch.purge_from)
        if cuts:
            kept.drop_from_step(min(cuts))
        elif axes and not kept.is_logged_before(end):
            # Another axis, on which the new launch died before it logged. Its steps cannot be
            # compared, but what it logged during the work that was redone is just as stale.
            kept.drop_from_row(min(axis.redone_from_row for axis in axes))
    dropped = before - sum(len(kept.steps) for kept in alive.values())
    if not dropped:
        return None
    points = f"{dropped} earlier point{' was' if dropped == 1 else 's were'} dropped"
    if not launch.rewinds:
        return f"Restart: the writer purged from step {launch.purge_from} on; {points}."
    name, rewind = next(iter(launch.rewinds.items()))
    return (
        f"Restart: {name!r} went back from step {rewind.previous_step} to {rewind.step}. "
        f"The later launch wins; {points}."
    )


def _axes(launch: _Launch, alive: Mapping[str, Survivors]) -> set[_Axis]:
    finest: dict[int, float] = {}
    axes = set()
    for name, rewind in launch.rewinds.items():
        if (kept := alive.get(name)) is None:
            continue
        last, interval = kept.steps[-1], kept.interval()
        if last not in finest:
            finest[last] = min(o.interval() for o in alive.values() if o.steps[-1] >= last)
        # A resumed run often begins by evaluating its checkpoint, whose own step stays good.
        evaluates = interval >= 2 * finest[last] and finest[last] < math.inf
        redone_from = rewind.step + bool(evaluates or _EVALUATION.search(name))
        index = bisect_left(kept.steps, redone_from)
        row = kept.rows[index] if index < len(kept.rows) else launch.row
        axes.add(_Axis(last, interval, redone_from, row))
    return axes


def _is_on(axis: _Axis, kept: Survivors) -> bool:
    """The one that stopped first must not have been due again before the other stopped."""
    lead = axis.last_step - kept.steps[-1]
    return lead <= kept.interval() if lead >= 0 else -lead <= axis.interval
