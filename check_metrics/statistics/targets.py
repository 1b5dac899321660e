"""Chooses what paired seeds are compared by, from a recipe's checks and a run's metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from check_metrics import names
from check_metrics.controls import without_controls
from check_metrics.history import History
from check_metrics.language import nodes
from check_metrics.language.windows import Everything, Window

# If neither names nor checks say which metrics measure learning, a two-sided test takes this many.
_STAND_INS = 3
_SIDE_OF_BOUND = {">": -1, ">=": -1, "<": 1, "<=": 1}


@dataclass(frozen=True)
class Target:
    """`side` is -1 if lower is worse, 1 if higher is, 0 if both are.

    Any target can show that the head is worse. A `required` one must also be shown not to be.
    """

    metric: str
    side: int
    required: bool
    window: Window = Everything()  # noqa: RUF009 (it is frozen)
    tolerance: float = 0.0
    is_relative: bool = False  # the tolerance is a share of the metric's level


def targets_of(
    base: History, checks: Sequence[nodes.Check], metrics: Sequence[str], two_sided: bool
) -> list[Target]:
    """The `metrics` if any are named. Otherwise those of the checks, and the base's others."""
    logged = [name for name, values in without_controls(base).items() if values != {}]
    read = nodes.metrics_of(*checks)
    usable = [name for name in logged if names.is_training_level(name, read)]
    sides = {name: names.worse_side(name, logged) for name in [*usable, *metrics]}
    checked = [one for check in checks for one in _of_check(check, sides, two_sided)]
    sides |= {one.metric: one.side for one in checked if one.side}
    if two_sided:
        sides = dict.fromkeys(sides, 0)
    if metrics:
        return [Target(name, sides[name], required=True) for name in dict.fromkeys(metrics)]
    required = [one.metric for one in checked if one.required] or names.headline_metrics(logged)
    if two_sided and not required:
        varying = [m for m in usable if isinstance(s := base[m], dict) and len({*s.values()}) > 1]
        required = [name for name in varying if not names.is_counter(name)][:_STAND_INS]
    covered = {one.metric for one in checked}
    others = [
        Target(name, sides[name], name in required)
        for name in usable
        if name not in covered and (two_sided or sides[name])
    ]
    return sorted(dict.fromkeys([*checked, *others]), key=lambda one: not one.required)


def _of_check(check: nodes.Check, sides: dict[str, int], two_sided: bool) -> Iterator[Target]:
    match check:
        case nodes.BaselineCheck(metric=metric) if not names.is_checksum(metric):
            # A change that is meant to alter training may move what near_baseline holds still.
            if two_sided or check.side:
                side = 0 if two_sided else check.side
                required = bool(check.side)
                yield Target(metric, side, required, check.window, check.tolerance, check.log)
        case nodes.Logic("and", operands):
            for operand in operands:
                yield from _of_check(operand, sides, two_sided)
        case nodes.Comparison(
            (nodes.Reduction("mean" | "median", metric) | nodes.Point(metric), nodes.Constant()),
            (symbol,),
        ) if symbol in _SIDE_OF_BOUND and metric in sides:
            # A ceiling on a norm or on a KL is a guard rail: it does not say that less is better.
            side = _SIDE_OF_BOUND[symbol]
            is_unknown = not sides[metric] and names.stage_of(metric) is None
            if is_unknown or (side == sides[metric] and names.measures_learning(metric, sides)):
                yield Target(metric, 0 if two_sided else side, required=True)
