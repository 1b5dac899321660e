"""How far each parameter moved, as a multiple of what noise explains.

Noise is measured on runs of the base that were repeated or nudged. With none, only what float32
cannot resolve is allowed.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from harness.judge.tensors.contrast import QUANTITIES, UNITS, Contrast, Quantity, share
from harness.judge.tensors.updates import between_steps
from harness.runs.tensors import Floats, Tensors

Noise = Mapping[Tensors, int]  # further runs of the base, each with the step where it parts from it

# How many times its noise a difference must be. One block's noise is a rough estimate, and the
# average over a model's blocks is a good one.
BLOCK_MARGIN, MODEL_MARGIN, NORM_MARGIN = 3.0, 1.5, 3.0
LATER = 2.0  # After the first step the weights differ too.
# A clipped ratio or an expert's routing can tip over and move one step's gradient. So a difference
# counts if it is larger than any that the noise made, or if it returns in this share of the steps.
_RETURNS, _LOOK_AHEAD = 1 / 3, 7
# A run whose whole gradient is this far from the base's has parted from it.
PARTED = 0.25
_JUMP_FACTOR, _JUMP_SHARE = 100, 1e-2
# In units of the last place: a long sum, and the constants of a fused optimizer.
_SUM_UNITS, _UPDATE_UNITS = 200, 1000


def parts_at(contrast: Contrast, run: Tensors, unit: float) -> int:
    """The step from which another run of the base stays further from it than rounding goes.

    `unit` is one in the last place of the coarsest arithmetic, which bounds the first step.
    """
    gaps = contrast.gradient_gap(run)
    is_far = gaps > np.clip(_JUMP_FACTOR * np.append(unit, gaps[:-1]), _JUMP_SHARE, PARTED)
    stays = np.append(gaps[1:] > gaps[:-1] / 3, True)
    is_far[0] |= _start_excess(contrast, run).max() > 1
    return int(np.argmax(np.append(is_far & stays, True)))


def excesses(
    contrast: Contrast, noise: Noise, until: int, is_exact_start: bool
) -> dict[Quantity, Floats]:
    """Each pair's difference over what is allowed, at each step.

    From the step `until` the sides' gradients cannot be compared, but their optimizers can.
    With `is_exact_start`, the first forward passes were the same, so nothing could tip over.
    """
    is_compared = contrast.base.is_stepped & contrast.head.is_stepped
    is_early = np.arange(contrast.steps)[:, None] < until
    excesses: dict[Quantity, Floats] = {}
    if all(_start_excess(contrast, run).max() <= 1 for run in noise):
        excesses["weights"] = _start_excess(contrast, contrast.head_run)
    for quantity in QUANTITIES[1:3]:
        excess = _gradient_excess(contrast, quantity, noise, until, is_exact_start)
        excesses[quantity] = np.where(is_compared & is_early, excess, 0)
    excess, is_exact = _update_excess(contrast, noise)
    excesses["update"] = np.where(
        is_compared & (is_early | is_exact & ~adapts(contrast, noise)), excess, 0
    )
    return excesses


def adapts(contrast: Contrast, noise: Noise) -> NDArray[np.bool_]:
    """A rate that follows the run, and so differs between runs of the base, proves nothing."""
    apart = [steps for run in noise for steps in contrast.distance(run).settings.values()]
    steps: NDArray[np.bool_] = np.any([np.zeros(contrast.base.norms.shape, bool), *apart], axis=0)
    return np.maximum.accumulate(steps, axis=0)


def _last_places(contrast: Contrast) -> Floats:
    """One unit in the last place of each block's weights, as a share."""
    units = [
        UNITS[min(base.weight_bytes, head.weight_bytes)]
        for base, head in zip(contrast.base.copies, contrast.head.copies, strict=True)
    ]
    return np.array(units)[contrast.layout.owners]


def _start_excess(contrast: Contrast, run: Tensors) -> Floats:
    """The first weights may be computed too, so a part of the last working place is let go."""
    sizes = contrast.sizes["weights"]
    working = max(contrast.working_unit / 8, _SUM_UNITS * contrast.unit)
    allowed = 2 * _last_places(contrast) * sizes + working * (
        sizes + np.sqrt(np.mean(sizes**2)) / 4
    )
    return contrast.layout.most_of_blocks(share(contrast.distance(run).blocks["weights"], allowed))


def _update_excess(contrast: Contrast, noise: Noise) -> tuple[Floats, NDArray[np.bool_]]:
    """Each pair's difference over what is allowed, and whether a formula explains the base."""
    layout, sizes = contrast.layout, contrast.sizes["update"]
    floor = (
        1.5 * _last_places(contrast) * np.nan_to_num(layout.by_block(contrast.base.after), posinf=0)
    )
    floor += _UPDATE_UNITS * contrast.unit * sizes
    _, most = _spread_of({r: contrast.distance(r).blocks["update"] for r in noise}, noise, sizes)
    apart = contrast.distance(contrast.head_run).blocks["update"]
    excess = layout.most_of_blocks(share(apart, floor + BLOCK_MARGIN * _later(contrast) * most))
    if between_steps(contrast.base, layout).any() != between_steps(contrast.head, layout).any():
        excess[-1] = 0  # One side may yet do what the other did inside its step.
    left = layout.most_of_blocks(share(layout.by_block(contrast.base_values["update"]), floor))
    return excess, left.max(axis=0) <= 1


def _later(contrast: Contrast) -> Floats:
    return np.where(np.arange(contrast.steps) == 0, 1, LATER)[:, None]


def _gradient_excess(
    contrast: Contrast, quantity: Quantity, noise: Noise, until: int, is_exact_start: bool
) -> Floats:
    distances = {run: contrast.distance(run) for run in noise}
    blocks = _spread_of(
        {r: d.blocks[quantity] for r, d in distances.items()}, noise, contrast.sizes[quantity]
    )
    norms = _spread_of(
        {r: d.norms[quantity] for r, d in distances.items()}, noise, contrast.base_norms[quantity]
    )
    over_own = _excess_over(
        contrast,
        quantity,
        blocks[0],
        np.maximum(norms[0], _typical(norms[0], contrast.base_norms[quantity])),
    )
    over_most = _excess_over(contrast, quantity, blocks[1], norms[1])
    is_beyond = np.nan_to_num(over_own[:until]).max(axis=1) > 1
    counts = np.zeros(contrast.steps, bool)
    for step in range(len(is_beyond)):
        later = is_beyond[step + 1 :]
        counts[step] = later.sum() >= max(2, _RETURNS * len(later))
    counts[0] |= is_exact_start
    return np.where(counts[:, None], np.maximum(over_own, over_most), over_most)


def _excess_over(
    contrast: Contrast, quantity: Quantity, in_blocks: Floats, in_norms: Floats
) -> Floats:
    """Each pair's difference over what this noise allows, at each step."""
    layout, sizes, apart = (
        contrast.layout,
        contrast.sizes[quantity],
        contrast.distance(contrast.head_run),
    )
    # No block is held to less than the usual share, which a lucky draw could undercut.
    usual = _median(share(in_blocks, sizes), sizes > 0)
    measured = np.maximum(in_blocks, usual * sizes)
    # A gradient that should be zero, such as a key bias's, is whatever the kernel leaves.
    measured = np.where(measured > np.maximum(PARTED, 3 * usual) * sizes, 10 * measured, measured)
    typical = np.sqrt((sizes**2).mean(axis=1, keepdims=True))
    floor = contrast.unit * (_SUM_UNITS * sizes + 10 * typical)
    times = share(apart.blocks[quantity], _later(contrast) * measured + floor / MODEL_MARGIN)
    blocks = layout.most_of_blocks(times) / BLOCK_MARGIN
    # Rounding a constant scales a gradient, which a nudge does not, so norms have a floor too.
    norms = np.nan_to_num(contrast.base_norms[quantity], posinf=0)
    of_pairs = layout.most_of_blocks(
        np.where(sizes > 0, (measured + floor) / sizes, usual + _SUM_UNITS * contrast.unit)
    )
    least = np.column_stack([of_pairs, usual / 2 + _SUM_UNITS * contrast.unit])
    allowed = _later(contrast) * (NORM_MARGIN * in_norms + least * norms)
    by_norm = share(apart.norms[quantity], allowed + 10 * contrast.unit * norms[:, -1:])
    # What shows only in the whole model is laid on the parameters that moved most.
    model = np.maximum(_median(times, sizes > 0) / MODEL_MARGIN, by_norm[:, -1:])
    leading = share(blocks, blocks.max(axis=1, keepdims=True))
    excess: Floats = np.fmax(np.fmax(blocks, by_norm[:, :-1]), model * leading)
    return excess


def _spread_of(
    gaps: Mapping[Tensors, Floats], parted: Noise, sizes: Floats
) -> tuple[Floats, Floats]:
    """The noise at each step, and the same at the largest share of any earlier or nearby step.

    A run counts until it parts from the base. Steps that none reached get the largest share.
    """
    own, sizes = np.zeros(sizes.shape), np.nan_to_num(sizes, posinf=0)
    for run, gap in gaps.items():
        steps = slice(parted[run])
        own[steps] = np.maximum(own[steps], np.nan_to_num(gap[steps], posinf=0))
    shares = np.where(sizes > 0, own / sizes, 0).clip(max=2 * PARTED)
    reach = (2 * np.arange(len(own)) + _LOOK_AHEAD).clip(max=len(own) - 1)
    most = np.maximum(own, np.maximum.accumulate(shares, axis=0)[reach] * sizes)
    reached = max(parted.values(), default=0)
    own[reached:] = most[reached:]
    return own, most


def _typical(noise: Floats, sizes: Floats) -> Floats:
    """One number's noise is a rough guide, so this is its median share over the steps."""
    typical: Floats = _median(share(noise, sizes).T, sizes.T > 0).T * np.nan_to_num(sizes, posinf=0)
    return typical


def _median(table: Floats, is_counted: NDArray[np.bool_]) -> Floats:
    """Of each row, as a column."""
    rows = (row[counted] for row, counted in zip(table, is_counted, strict=True))
    return np.array([[np.median(row) if len(row) else 0.0] for row in rows])
