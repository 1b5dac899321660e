"""How far new runs lie from an old baseline, in the deviations that its checks would report."""

from collections.abc import Sequence
from contextlib import suppress

from check_metrics.baseline import DEFAULT_FALSE_ALARM
from check_metrics.baseline.alignment import CannotCompare, align
from check_metrics.baseline.compare import Seen, looks_at
from check_metrics.baseline.every_metric import look_at_all
from check_metrics.baseline.file import BlockSummary, Move
from check_metrics.history import History
from check_metrics.language import nodes
from check_metrics.schedule import Schedule

# A metric that was not asked for is listed if it moved by this many deviations.
NOTABLE = 4.0
# The last steps are shown unless another look moved this much further.
_CLEARLY_FURTHER = 1.1


def moves_of(
    runs: Sequence[History],
    baseline: tuple[Sequence[History], BlockSummary | None],
    checks: Sequence[nodes.Check],
    schedule: Schedule,
    wanted: Sequence[str],
) -> list[Move]:
    """Those of the `wanted` metrics, then any summary that are notable, the furthest first."""
    every = nodes.EveryMetricCheck()
    seen = look_at_all(every, runs, baseline, schedule, DEFAULT_FALSE_ALARM, 1).seen
    named: dict[str, list[Seen]] = {}
    for node in checks:
        if isinstance(node, nodes.BaselineCheck):
            with suppress(CannotCompare):
                aligned = align(node, runs, baseline[0], schedule, "")
                found = looks_at(node, aligned, DEFAULT_FALSE_ALARM, 1)
                named[node.metric] = named.get(node.metric, []) + found
    moves = []
    for metric, (late, *others) in (seen | named).items():
        furthest = max([late, *others], key=lambda one: abs(one.evidence.deviations))
        is_further = abs(furthest.evidence.deviations) > _CLEARLY_FURTHER * abs(
            late.evidence.deviations
        )
        shown = furthest if is_further else late
        evidence, (before, after) = shown.evidence, shown.means
        is_notable = abs(evidence.deviations) >= NOTABLE and abs(after - before) > shown.tolerance
        if metric in wanted or is_notable:
            span = (evidence.first_step, evidence.last_step)
            before, after = float(f"{before:.4g}"), float(f"{after:.4g}")
            deviations = round(evidence.deviations, 1)
            moves.append(Move(metric, *span, before, after, deviations, shown is late))
    return sorted(moves, key=lambda move: (move.metric not in wanted, -abs(move.deviations)))
