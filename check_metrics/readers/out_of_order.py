"""Steps that go back although the run did not restart.

If we mistook a restart for one of these, a launch that died early would keep the last launch's
ending, and could pass. So each rule needs evidence that the same launch went on, and anything
that fits no rule is a restart.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise

from check_metrics.readers.track import Rewind, Survivors

EVALUATION = re.compile(r"(?<![a-z])(e?val|valid|validation|evaluation|test)(?![a-z])", re.I)
# A point that comes late may have been overtaken by this many later points of its metric.
_MAX_OVERTAKEN = 8


def is_same_launch(rewinds: Mapping[str, Rewind], survivors: Mapping[str, Survivors]) -> bool:
    """`survivors` stand as they did just before the row that holds these rewinds."""
    others = {name: metric for name, metric in survivors.items() if name not in rewinds}
    rules = (_came_late, _training_carries_on, _is_another_kind_of_row, _follows_an_outer_count)
    return all(
        # An earlier restart may have dropped all that this step went back behind.
        not survivors[name].steps
        or survivors[name].steps[-1] < rewind.step
        or any(rule(survivors[name], rewind, others) for rule in rules)
        for name, rewind in rewinds.items()
    )


def _came_late(metric: Survivors, rewind: Rewind, others: Mapping[str, Survivors]) -> bool:
    """A recent step that the metric had not logged, as when evaluations finish out of order."""
    index = bisect_left(metric.steps, rewind.step)
    if metric.has_step(rewind.step) or len(metric.steps) - index > _MAX_OVERTAKEN:
        return False
    # A launch that resumes between two logged steps may keep its interval from there.
    gaps = [later - earlier for earlier, later in pairwise(metric.steps[max(index - 3, 0) :])]
    had_no_room = len(gaps) > 1 and len(set(gaps)) == 1 and (index > 0 or rewind.step < gaps[0])
    is_sparse = any(len(other.steps) >= 2 * len(metric.steps) for other in others.values())
    redoes_more = any(map(metric.has_step, metric.upcoming(3)))
    return (is_sparse or not had_no_room) and not redoes_more


def _training_carries_on(metric: Survivors, _: Rewind, others: Mapping[str, Survivors]) -> bool:
    """A metric that is logged more often takes its next step, and this one redoes no stretch."""
    following = metric.upcoming(2)
    redoes_a_stretch = len(following) > 1 and all(map(metric.has_step, following))
    return not redoes_a_stretch and any(
        len(other.steps) > len(metric.steps)
        and other.carries_on()
        # A count of seconds could carry on through a restart, but is far from this one's steps.
        and other.steps[-1] <= metric.steps[-1] + _MAX_OVERTAKEN * metric.interval()
        for other in others.values()
    )


def _is_another_kind_of_row(
    metric: Survivors, rewind: Rewind, others: Mapping[str, Survivors]
) -> bool:
    """MMEngine logs `time` by iteration with the loss, and by epoch with validation metrics."""
    return any(
        other.is_in_row(rewind.row) and not other.is_in_row(rewind.previous_row)
        for other in others.values()
    ) and any(
        other.is_in_row(rewind.previous_row)
        and not other.is_in_row(rewind.row)
        and 2 * len(other.steps) >= len(metric.steps) + 1
        for other in others.values()
    )


def _follows_an_outer_count(
    metric: Survivors, rewind: Rewind, others: Mapping[str, Survivors]
) -> bool:
    """miles works out its optimizer step from the rollout's number, which has just gone up.

    Each launch logs a rollout before it trains on it, so a restart would take that back first.
    """
    return any(
        len(other.steps) > 1
        and other.rows[0] <= metric.rows[0]
        and other.rows[-1] > rewind.previous_row
        and other.steps[-1] - other.steps[-2] == 1
        and other.steps[-1] <= rewind.step < rewind.previous_step
        and not EVALUATION.search(name)
        for name, other in others.items()
    )
