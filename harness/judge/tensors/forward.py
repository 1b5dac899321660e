"""Compares what two runs computed before a gradient: modules' outputs, and sampled tokens."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from harness.judge.tensors.contrast import difference, share
from harness.runs.tensors import Floats, ModuleCall, Tensors

MARGIN = 3.0
# An output that is wholly different may only be laid out differently, so the gradients decide.
_SLIGHT = 0.1
_FEWEST_NUMBERS = 64
_SUM_UNITS = 100  # in the last place of a float32
_SPARE_FLIPS = 3
# Sizes and flags, such as `inplace`, may differ harmlessly. A wrong size shows in the parameters.
_OPTION = re.compile(r"\b(eps|approximate|negative_slope|alpha|p)=([^,)\s]+)")

_Key = tuple[int, str, bool, int]  # a rank, a name, whether it had gradients, and which call


@dataclass(frozen=True)
class ModuleShift:
    name: str
    source: Sequence[tuple[str, int, int]]
    rank: int
    has_gradient: bool
    size: float  # the norm of the difference, as a share of the base's norm
    excess: float  # the difference over what was allowed
    is_proof: bool  # of a change, whatever the gradients show


@dataclass(frozen=True)
class DrawShift:
    step: int
    rank: int
    size: float  # how far the probabilities are apart, as a share
    overruled: float | None  # the share of other tokens, if the probabilities agree


def coarsest_unit(run: Tensors) -> float | None:
    """One unit in the last place, as a share. None if the probe saw no forward pass."""
    return max((call.unit for calls in run.calls.values() for call in calls), default=None)


def _keyed(run: Tensors) -> dict[_Key, ModuleCall]:
    keyed, counts = {}, Counter[tuple[int, str, bool]]()
    for rank, calls in sorted(run.calls.items()):
        for call in calls:
            counts[key := (rank, call.name, call.has_gradient)] += 1
            keyed[*key, counts[key]] = call
    return keyed


def _apart(one: Floats, other: Floats) -> float:
    return float(
        share(
            np.linalg.norm(difference(one, other)),
            np.linalg.norm(np.nan_to_num(one, posinf=0, neginf=0)),
        )
    )


def forward_is_identical(base: Tensors, head: Tensors) -> bool:
    """False also if the probe saw no forward pass."""
    ours, theirs = _keyed(base), _keyed(head)
    return (
        bool(ours)
        and ours.keys() == theirs.keys()
        and all(call.output.tobytes() == theirs[key].output.tobytes() for key, call in ours.items())
    )


def changed_option(base: Tensors, head: Tensors) -> tuple[ModuleCall, str, str, str] | None:
    """A module of one class whose option differs, such as `eps`, and its value on each side."""
    ours, theirs = _keyed(base), _keyed(head)
    for key, call in ours.items() if not forward_is_identical(base, head) else ():
        if call.has_gradient and (twin := theirs.get(key)) and twin.kind == call.kind:
            old, new = (dict(_OPTION.findall(each.options)) for each in (call, twin))
            for option in (name for name in old if new.get(name, old[name]) != old[name]):
                return twin, option, old[option], new[option]
    return None


def first_module(base: Tensors, head: Tensors, noise: Sequence[Tensors]) -> ModuleShift | None:
    """In training, the first whose output is beyond noise, or else that differs at all."""
    shifts = list(_module_shifts(base, head, noise)) if base.ranks == head.ranks else []
    return min(shifts, key=lambda s: (not s.has_gradient, s.excess <= 1), default=None)


def sampler_rounded(base: Tensors, head: Tensors, noise: Sequence[Tensors]) -> bool:
    """Whether the first passes without gradients begin to differ by no more than rounding."""
    shifts = _module_shifts(base, head, noise) if base.ranks == head.ranks else ()
    return next((shift.excess <= 1 for shift in shifts if not shift.has_gradient), False)


def _module_shifts(base: Tensors, head: Tensors, noise: Sequence[Tensors]) -> Iterator[ModuleShift]:
    ours, theirs, others = _keyed(base), _keyed(head), [_keyed(run) for run in noise]
    by_name = {call.name: call for call in theirs.values()}
    previous = ""
    for key, call in ours.items():
        came_after, previous, twin = previous, call.name, theirs.get(key)
        if (
            twin is None
            or twin.shape != call.shape
            or not (size := _apart(call.output, twin.output))
        ):
            continue
        if key[3] > 1 and ours.keys() != theirs.keys():
            continue  # The sides call other modules, so their second calls need not correspond.
        # A pass without gradients is seldom nudged, so it borrows the noise of one with them.
        keys = dict.fromkeys([key, (key[0], key[1], True, 1)])
        pairs = [(ours[k], run[k]) for run in others for k in keys if k in run and k in ours]
        alike = [(a.output, b.output) for a, b in pairs if a.shape == b.shape]
        unit = max(call.unit, twin.unit)
        floor = max(unit, _SUM_UNITS * min(unit, 2.0**-23))
        excess = size / (MARGIN * max([floor, *(_apart(*pair) for pair in alike)]))
        gaps = abs(difference(call.output, twin.output))
        is_everywhere = np.median(gaps) > np.sqrt((gaps**2).mean()) / 10
        is_proof = excess > 1 and size < _SLIGHT and is_everywhere and len(gaps) >= _FEWEST_NUMBERS
        name = call.name
        if len(call.input) == len(twin.input) > 0 and _apart(call.input, twin.input) > size / 4:
            # It was given other numbers, by the code that ran since the previous module ended.
            parts = zip(came_after.split("."), name.split("."), strict=False)
            name = ".".join(part for part, _ in takewhile(lambda both: both[0] == both[1], parts))
            while name and name not in by_name:  # A list of layers has no code.
                name = name.rpartition(".")[0]
        source = by_name[name].source if name in by_name else ()
        yield ModuleShift(name, source, key[0], key[2], size, excess, bool(is_proof and key[2]))


def could_follow(base: Tensors, head: Tensors) -> bool:
    """Whether the sides drew other tokens in a call of the same size, as when one flips."""
    for rank, draws in base.draws.items() if base.ranks == head.ranks else ():
        ours, theirs = (
            [c for step in run for c in step.drawn] for run in (draws, head.draws.get(rank, ()))
        )
        if first := next(((a, b) for a, b in zip(ours, theirs, strict=False) if a != b), None):
            return len(first[0]) == len(first[1])
    return False


def drew_alike(base: Tensors, other: Tensors) -> bool:
    """False also if the probe saw no draws."""
    ours, theirs = (
        {r: [d.drawn for d in draws] for r, draws in run.draws.items()} for run in (base, other)
    )
    return bool(ours) and ours == theirs


def tokens_part_at(base: Tensors, other: Tensors) -> int | None:
    """The first step at which the two runs trained on other tokens."""
    steps = (
        step for step, tokens in base.tokens.items() if other.tokens.get(step, tokens) != tokens
    )
    return min(steps, default=None)


def first_draw_shift(base: Tensors, head: Tensors, noise: Sequence[Tensors]) -> DrawShift | None:
    """Where runs that drew or followed the same tokens disagree about how likely those were."""
    found, floor = [], _SUM_UNITS * 2.0**-23
    for rank in base.draws if base.ranks == head.ranks else ():
        measured, flips = floor, 0.0
        others = [_draw_gaps(base, run, rank) for run in noise]
        for place, (gap, overruled) in enumerate(_draw_gaps(base, head, rank)):
            seen = [each for gaps in others for each in gaps[: place + 2]]
            measured = max([measured, *(size for size, _ in seen)])
            flips = max([flips, *(count for _, count in seen)])
            step, count = base.draws[rank][place].step, sum(map(len, base.draws[rank][place].drawn))
            if gap > MARGIN * measured:
                found.append(DrawShift(step, rank, gap, None))
            elif overruled > _SPARE_FLIPS + MARGIN * max(flips, gap * count):
                found.append(DrawShift(step, rank, gap, overruled / count))
    return min(found, key=lambda shift: shift.step, default=None)


def _draw_gaps(base: Tensors, other: Tensors, rank: int) -> list[tuple[float, int]]:
    gaps = []
    for ours, theirs in zip(base.draws[rank], other.draws.get(rank, ()), strict=False):
        if ours.drawn != theirs.drawn:
            break
        apart = difference(np.log(ours.chances), np.log(theirs.chances))
        gaps.append((float(np.sqrt(np.mean(apart**2))) if len(apart) else 0.0, theirs.overruled))
    return gaps
