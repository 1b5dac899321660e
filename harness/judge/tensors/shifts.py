"""Lists the parameters that moved beyond their tolerance, and by how much."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from harness.judge.tensors.contrast import QUANTITIES, Contrast, Quantity, difference, share
from harness.judge.tensors.pairing import Layout
from harness.judge.tensors.tolerances import Noise, adapts
from harness.judge.tensors.updates import between_steps
from harness.runs.tensors import Floats

Row = tuple[str, Quantity, float, float]  # a parameter, its difference as a share, and its excess


@dataclass(frozen=True)
class Shift:
    """One quantity of one parameter, at the first step where noise does not explain it."""

    step: int
    quantity: Quantity
    name: str
    ranks: tuple[int, ...]
    size: float  # the norm of the difference, as a share of the base's norm
    part: float  # the same, in the blocks where it is far larger, if there are any
    ratio: float  # the head's norm over the base's
    excess: float  # the difference over what was allowed
    setting: tuple[str, float, float] | None = None  # an option of its optimizer, on each side


def shifts_of(contrast: Contrast, excesses: Mapping[Quantity, Floats], noise: Noise) -> list[Shift]:
    found = list(_changed_settings(contrast, adapts(contrast, noise)))
    for quantity, excess in excesses.items():
        for place in np.flatnonzero((excess > 1).any(axis=0)):
            step = int(np.argmax(excess[:, place] > 1))
            found.append(_shift(contrast, quantity, step, int(place), float(excess[step, place])))
    return sorted(found, key=lambda s: (s.step, QUANTITIES.index(s.quantity), -s.excess))


def table_of(contrast: Contrast, excesses: Mapping[Quantity, Floats], step: int) -> list[Row]:
    rows: dict[tuple[str, Quantity], Row] = {}
    layout, apart = contrast.layout, contrast.distance(contrast.head_run).blocks
    for quantity in (name for name in excesses if step < len(excesses[name])):
        with np.errstate(all="ignore"):
            gap, size = (
                np.add.reduceat(t[quantity][step] ** 2, layout.first_blocks)
                for t in (apart, contrast.sizes)
            )
            sizes = np.sqrt(share(gap, size))
        excess = np.nan_to_num(excesses[quantity][step], posinf=np.inf)
        for place in np.argsort(excess):  # Of several copies, the worst comes last and stays.
            name = contrast.pairs[place].name
            rows[name, quantity] = name, quantity, float(sizes[place]), float(excess[place])
    names = dict.fromkeys(pair.name for pair in contrast.pairs)
    return [rows[n, q] for n in names for q in QUANTITIES if (n, q) in rows]


def _changed_settings(contrast: Contrast, is_adaptive: NDArray[np.bool_]) -> Iterator[Shift]:
    """A setting may differ if the head's weights follow the base's value all the same."""
    base, head = contrast.base, contrast.head
    changed = {
        name: steps & ~is_adaptive
        for name, steps in contrast.distance(contrast.head_run).settings.items()
    }
    if not any(steps.any() for steps in changed.values()):
        return
    outside = between_steps(head, contrast.layout)
    as_base, as_head = (
        np.linalg.norm(
            contrast.layout.by_pair(contrast.replay.unexplained(head, s) + outside), axis=0
        )
        for s in (base.settings, head.settings)
    )
    for name, steps in changed.items():
        places = np.flatnonzero(steps.any(axis=0))
        if not len(places) or np.median(share(as_base, as_head)[places]) < 0.5:
            continue
        for place in places:
            step = int(np.argmax(steps[:, place]))
            old, new = (float(side.settings[name][step, place]) for side in (base, head))
            yield _shift(contrast, "update", step, int(place), np.inf, (name, old, new))


@cache
def _layout_of(length: int) -> Layout:
    return Layout([length])


def _shift(
    contrast: Contrast,
    quantity: Quantity,
    step: int,
    place: int,
    excess: float,
    setting: tuple[str, float, float] | None = None,
) -> Shift:
    pair, copies = contrast.pairs[place], (contrast.base.copies[place], contrast.head.copies[place])
    is_raw = quantity == "gradient" and contrast.is_raw[step, place]
    base, head = (c.raw[step] if is_raw else c.applied[step] for c in copies)
    if quantity == "weights":
        base, head = (copy.before[0] for copy in copies)
    elif quantity == "update":
        base, head = (copy.after[step] - copy.before[step] for copy in copies)
        if not setting and step + 1 < min(copy.steps for copy in copies):
            outside = [copy.before[step + 1] - copy.after[step] for copy in copies]
            if difference(*outside).any():
                step, quantity = step + 1, "weights"
                base, head = (c.before[step] - c.before[step - 1] for c in copies)
    apart = abs(difference(base, head))
    holders = next((copy.holders for copy in copies[::-1] if copy.holders is not None), None)
    ranks = pair.ranks
    if holders is not None:
        by_rank = {int(rank): apart[holders == rank].max() for rank in np.unique(holders)}
        ranks = tuple(rank for rank, most in by_rank.items() if most >= apart.max() / 10)
    size, ratio = (share(np.linalg.norm(t), np.linalg.norm(base)) for t in (apart, head))
    blocks = _layout_of(len(base))
    parts = share(blocks.by_block(apart), blocks.by_block(base))
    # The largest share is often that of a block whose gradient is only noise.
    part = min(parts[parts > 3 * size], default=size)
    return Shift(
        step, quantity, pair.name, ranks, float(size), float(part), float(ratio), excess, setting
    )
