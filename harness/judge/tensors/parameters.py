"""Which parameters moved further between two runs than noise moves them.

Noise is measured on runs of the base that were repeated or nudged. With none, only what float32
cannot resolve is allowed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.judge.tensors.pairing import Layout, Tables, copy_of, pair_up
from harness.judge.tensors.updates import Replay, between_steps
from harness.runs.tensors import Floats, Samples, Tensors

# In the order in which a step comes to them.
Quantity = Literal["weights", "gradient", "clipped gradient", "update"]
QUANTITIES: tuple[Quantity, ...] = ("weights", "gradient", "clipped gradient", "update")
Row = tuple[str, Quantity, float, float]  # a parameter, its difference as a share, and its excess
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
_UNITS = {1: 2.0**-3, 2: 2.0**-7, 4: 2.0**-23, 8: 2.0**-52}  # in the last place, by bytes
# In units of the last place: a long sum, and the constants of a fused optimizer.
_SUM_UNITS, _UPDATE_UNITS = 200, 1000


@dataclass(frozen=True)
class Shift:
    """One quantity of one parameter, at the first step where noise does not explain it."""

    step: int
    quantity: Quantity
    name: str
    ranks: tuple[int, ...]
    size: float  # the norm of the difference, as a share of the base's norm
    part: float  # the same, in the block where it is largest
    ratio: float  # the head's norm over the base's
    excess: float  # the difference over what was allowed
    setting: tuple[str, float, float] | None = None  # an option of its optimizer, on each side


@dataclass(frozen=True)
class _Distance:
    """How far a run is from the base, at each step."""

    blocks: Mapping[Quantity, Floats]
    norms: Mapping[Quantity, Floats]  # for each pair, and last for the whole model
    whole: Floats  # of the raw gradient, as a share of its size


def difference(one: Floats, other: Floats) -> Floats:
    """NaN equals NaN, and is infinitely far from any number."""
    apart: Floats = other - one
    if not np.isfinite(apart).all():
        is_same = (one == other) | (np.isnan(one) & np.isnan(other))
        apart = np.where(is_same, 0, np.where(np.isfinite(apart), apart, np.inf))
    return apart


def share(part: Any, whole: Any) -> Floats:
    return np.where(part == 0, 0, np.where(np.isfinite(part), part / whole, np.inf))


class Contrast:
    """The base's parameters against the head's. Call it under `np.errstate(all="ignore")`."""

    def __init__(self, base: Tensors, head: Tensors, working_unit: float) -> None:
        self._runs, self._working_unit = (base, head), working_unit
        self.pairing = pair_up(base, head)
        self.pairs, self.steps = self.pairing.pairs, min(base.steps, head.steps)
        self._distances: dict[Tensors, _Distance] = {}

    @cached_property
    def _base(self) -> Tables:
        return self._tables(self._runs[0])

    @cached_property
    def _head(self) -> Tables:
        return Tables(
            [copy_of(self._runs[1], p.head_name, p.ranks[0]) for p in self.pairs], self.steps
        )

    def _tables(self, run: Tensors) -> Tables:
        return Tables([copy_of(run, pair.name, pair.ranks[0]) for pair in self.pairs], self.steps)

    @cached_property
    def _layout(self) -> Layout:
        return Layout([copy.before.shape[1] for copy in self._base.copies])

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self._layout, self._base)

    @cached_property
    def _unit(self) -> float:
        """Gradients are compared no finer than float32, unless the model is in float64."""
        return _UNITS[max(4, min(copy.weight_bytes for copy in self._base.copies))]

    @cached_property
    def _is_raw(self) -> NDArray[np.bool_]:
        """A side that clips with code of its own shows only the clipped gradient."""
        return np.asarray(self._base.is_clipped == self._head.is_clipped)

    @cached_property
    def _weights_in_norm(self) -> Floats:
        """So that replicas count once."""
        names = [pair.name for pair in self.pairs]
        _, places, counts = np.unique(names, return_inverse=True, return_counts=True)
        return 1 / counts[places]

    def _values(self, run: Tables) -> dict[Quantity, Floats]:
        is_raw = self._is_raw
        outside = between_steps(run, self._layout)
        return {
            "weights": run.before[:1],
            "gradient": run.raw
            if is_raw.all()
            else np.where(self._layout.spread(is_raw), run.raw, run.applied),
            "clipped gradient": run.applied,
            "update": self._replay.unexplained(run) + outside,
        }

    def _norms(self, run: Tables) -> dict[Quantity, Floats]:
        def with_total(norms: Floats) -> Floats:
            return np.column_stack([norms, np.sqrt(norms**2 @ self._weights_in_norm)])

        raw = np.where(self._is_raw, run.norms, run.applied_norms)
        return {"gradient": with_total(raw), "clipped gradient": with_total(run.applied_norms)}

    @cached_property
    def _base_values(self) -> dict[Quantity, Floats]:
        return self._values(self._base)

    @cached_property
    def _base_norms(self) -> dict[Quantity, Floats]:
        return self._norms(self._base)

    @cached_property
    def _sizes(self) -> dict[Quantity, Floats]:
        values = dict(self._base_values)
        values["update"] = self._base.after - self._base.before
        return {
            name: np.nan_to_num(self._layout.by_block(table), posinf=0)
            for name, table in values.items()
        }

    def _whole(self, blocks: Floats) -> Floats:
        """The norm of the whole model's tensor, estimated from its blocks."""
        layout = self._layout
        elements = np.array([copy.elements for copy in self._base.copies]) * self._weights_in_norm
        whole: Floats = np.sqrt(
            blocks**2 @ (layout.block_lengths * (elements / layout.lengths)[layout.owners])
        )
        return whole

    def _distance(self, run: Tensors) -> _Distance:
        if run not in self._distances:
            tables = self._head if run is self._runs[1] else self._tables(run)
            blocks = {
                name: self._layout.by_block(difference(self._base_values[name], table))
                for name, table in self._values(tables).items()
            }
            norms = {
                n: abs(difference(self._base_norms[n], t)) for n, t in self._norms(tables).items()
            }
            # A step whose samples all earned the same reward has next to no gradient.
            sizes = self._whole(self._sizes["gradient"])
            usual = np.median(sizes[sizes > 0]) if sizes.any() else 0
            whole = share(self._whole(blocks["gradient"]), np.maximum(sizes, usual))
            self._distances[run] = _Distance(blocks, norms, whole)
        return self._distances[run]

    def gradient_gap(self, run: Tensors) -> Floats:
        """How far the run's whole gradient is from the base's at each step, as a share."""
        return self._distance(run).whole

    def gradient_ratio(self) -> Floats:
        """The norm of the head's whole gradient over the base's, at each step."""
        return self._norms(self._head)["gradient"][:, -1] / self._base_norms["gradient"][:, -1]

    def clips_alone(self, step: int) -> str | None:
        """The side whose gradient was made smaller by a clip, if the other's was not."""
        norms = [self._norms(run)["clipped gradient"][step, -1] for run in (self._base, self._head)]
        for side, own, other, unclipped in (
            ("base", self._base, self._head, norms[1]),
            ("head", self._head, self._base, norms[0]),
        ):
            raw = np.sqrt(own.norms[step] ** 2 @ self._weights_in_norm)
            is_alone = own.is_clipped[step].any() and not other.is_clipped[step].any()
            if is_alone and abs(unclipped - raw) < abs(norms[0] - norms[1]) / 10:
                return side
        return None

    def parts_at(self, run: Tensors, unit: float) -> int:
        """The step from which another run of the base stays further from it than rounding goes.

        `unit` is one in the last place of the coarsest arithmetic, which bounds the first step.
        """
        gaps = self.gradient_gap(run)
        is_far = gaps > np.clip(_JUMP_FACTOR * np.append(unit, gaps[:-1]), _JUMP_SHARE, PARTED)
        stays = np.append(gaps[1:] > gaps[:-1] / 3, True)
        is_far[0] |= self._start_excess(run).max() > 1
        return int(np.argmax(np.append(is_far & stays, True)))

    def excesses(self, noise: Noise, until: int, is_exact_start: bool) -> dict[Quantity, Floats]:
        """Each pair's difference over what is allowed, at each step.

        From the step `until` the sides' gradients cannot be compared, but their optimizers can.
        With `is_exact_start`, the first forward passes were the same, so nothing could tip over.
        """
        is_compared = self._base.is_stepped & self._head.is_stepped
        is_early = np.arange(self.steps)[:, None] < until
        excesses: dict[Quantity, Floats] = {}
        if all(self._start_excess(run).max() <= 1 for run in noise):
            excesses["weights"] = self._start_excess(self._runs[1])
        for quantity in QUANTITIES[1:3]:
            excess = self._gradient_excess(quantity, noise, until, is_exact_start)
            excesses[quantity] = np.where(is_compared & is_early, excess, 0)
        excess, is_exact = self._update_excess(noise)
        excesses["update"] = np.where(
            is_compared & (is_early | is_exact & ~self._adapts(noise)), excess, 0
        )
        return excesses

    def table(self, excesses: Mapping[Quantity, Floats], step: int) -> list[Row]:
        rows: dict[tuple[str, Quantity], Row] = {}
        layout, apart = self._layout, self._distance(self._runs[1]).blocks
        for quantity in (name for name in excesses if step < len(excesses[name])):
            with np.errstate(all="ignore"):
                gap, size = (
                    np.add.reduceat(t[quantity][step] ** 2, layout.first_blocks)
                    for t in (apart, self._sizes)
                )
                sizes = np.sqrt(share(gap, size))
            for place in np.argsort(
                np.nan_to_num(excesses[quantity][step])
            ):  # The worst copy wins.
                name, excess = self.pairs[place].name, excesses[quantity][step, place]
                rows[name, quantity] = (
                    name,
                    quantity,
                    float(sizes[place]),
                    float(np.nan_to_num(excess, posinf=np.inf)),
                )
        names = dict.fromkeys(pair.name for pair in self.pairs)
        return [rows[n, q] for n in names for q in QUANTITIES if (n, q) in rows]

    def _adapts(self, noise: Noise) -> NDArray[np.bool_]:
        """A rate that follows the run, and so differs between runs of the base, proves nothing."""
        apart = [
            steps for run in noise for steps in self._settings_apart(self._tables(run)).values()
        ]
        adapts: NDArray[np.bool_] = np.any([np.zeros(self._base.norms.shape, bool), *apart], axis=0)
        return np.maximum.accumulate(adapts, axis=0)

    def shifts(self, excesses: Mapping[Quantity, Floats], noise: Noise) -> list[Shift]:
        found = list(self._changed_settings(self._adapts(noise)))
        for quantity, excess in excesses.items():
            for place in np.flatnonzero((excess > 1).any(axis=0)):
                step = int(np.argmax(excess[:, place] > 1))
                found.append(self._shift(quantity, step, int(place), float(excess[step, place])))
        return sorted(found, key=lambda s: (s.step, QUANTITIES.index(s.quantity), -s.excess))

    @cached_property
    def _last_places(self) -> Floats:
        """One unit in the last place of each block's weights, as a share."""
        units = [_UNITS[min(base.weight_bytes, head.weight_bytes)] for base, head in self._copies()]
        return np.array(units)[self._layout.owners]

    def _start_excess(self, run: Tensors) -> Floats:
        """The first weights may be computed too, so a part of the last working place is let go."""
        sizes = self._sizes["weights"]
        working = max(self._working_unit / 8, _SUM_UNITS * self._unit)
        allowed = 2 * self._last_places * sizes + working * (sizes + np.sqrt(np.mean(sizes**2)) / 4)
        return self._layout.most_of_blocks(share(self._distance(run).blocks["weights"], allowed))

    def _update_excess(self, noise: Noise) -> tuple[Floats, NDArray[np.bool_]]:
        """Each pair's difference over what is allowed, and whether a formula explains the base."""
        layout, sizes = self._layout, self._sizes["update"]
        floor = 1.5 * self._last_places * np.nan_to_num(layout.by_block(self._base.after), posinf=0)
        floor += _UPDATE_UNITS * self._unit * sizes
        _, most = _spread_of({r: self._distance(r).blocks["update"] for r in noise}, noise, sizes)
        apart = self._distance(self._runs[1]).blocks["update"]
        excess = layout.most_of_blocks(share(apart, floor + BLOCK_MARGIN * self._later * most))
        if between_steps(self._base, layout).any() != between_steps(self._head, layout).any():
            excess[-1] = 0  # One side may yet do what the other did inside its step.
        left = layout.most_of_blocks(share(layout.by_block(self._base_values["update"]), floor))
        return excess, left.max(axis=0) <= 1

    def _copies(self) -> Iterator[tuple[Samples, Samples]]:
        return zip(self._base.copies, self._head.copies, strict=True)

    @property
    def _later(self) -> Floats:
        return np.where(np.arange(self.steps) == 0, 1, LATER)[:, None]

    def _gradient_excess(
        self, quantity: Quantity, noise: Noise, until: int, is_exact_start: bool
    ) -> Floats:
        distances = {run: self._distance(run) for run in noise}
        blocks = _spread_of(
            {r: d.blocks[quantity] for r, d in distances.items()}, noise, self._sizes[quantity]
        )
        norms = _spread_of(
            {r: d.norms[quantity] for r, d in distances.items()}, noise, self._base_norms[quantity]
        )
        over_own = self._excess_over(
            quantity,
            blocks[0],
            np.maximum(norms[0], _typical(norms[0], self._base_norms[quantity])),
        )
        over_most = self._excess_over(quantity, blocks[1], norms[1])
        is_beyond = np.nan_to_num(over_own[:until]).max(axis=1) > 1
        counts = np.zeros(self.steps, bool)
        for step in range(len(is_beyond)):
            later = is_beyond[step + 1 :]
            counts[step] = later.sum() >= max(2, _RETURNS * len(later))
        counts[0] |= is_exact_start
        return np.where(counts[:, None], np.maximum(over_own, over_most), over_most)

    def _excess_over(self, quantity: Quantity, in_blocks: Floats, in_norms: Floats) -> Floats:
        """Each pair's difference over what this noise allows, at each step."""
        layout, sizes, apart = self._layout, self._sizes[quantity], self._distance(self._runs[1])
        # No block is held to less than the usual share, which a lucky draw could undercut.
        usual = _median(share(in_blocks, sizes), sizes > 0)
        measured = np.maximum(in_blocks, usual * sizes)
        # A gradient that should be zero, such as a key bias's, is whatever the kernel leaves.
        measured = np.where(
            measured > np.maximum(PARTED, 3 * usual) * sizes, 10 * measured, measured
        )
        typical = np.sqrt((sizes**2).mean(axis=1, keepdims=True))
        floor = self._unit * (_SUM_UNITS * sizes + 10 * typical)
        times = share(apart.blocks[quantity], self._later * measured + floor / MODEL_MARGIN)
        blocks = layout.most_of_blocks(times) / BLOCK_MARGIN
        # Rounding a constant scales a gradient, which a nudge does not, so norms have a floor too.
        norms = np.nan_to_num(self._base_norms[quantity], posinf=0)
        of_pairs = layout.most_of_blocks(
            np.where(sizes > 0, (measured + floor) / sizes, usual + _SUM_UNITS * self._unit)
        )
        least = np.column_stack([of_pairs, usual / 2 + _SUM_UNITS * self._unit])
        allowed = self._later * (NORM_MARGIN * in_norms + least * norms)
        by_norm = share(apart.norms[quantity], allowed + 10 * self._unit * norms[:, -1:])
        # What shows only in the whole model is laid on the parameters that moved most.
        model = np.maximum(_median(times, sizes > 0) / MODEL_MARGIN, by_norm[:, -1:])
        leading = share(blocks, blocks.max(axis=1, keepdims=True))
        excess: Floats = np.fmax(np.fmax(blocks, by_norm[:, :-1]), model * leading)
        return excess

    def _settings_apart(self, run: Tables) -> dict[str, NDArray[np.bool_]]:
        is_used = self._base.has_gradient & run.has_gradient
        return {
            name: is_used & (abs(values - run.settings[name]) > 1e-6 * abs(values))
            for name, values in self._base.settings.items()
            if name in run.settings
        }

    def _changed_settings(self, adapts: NDArray[np.bool_]) -> Iterator[Shift]:
        """A setting may differ if the head's weights follow the base's value all the same."""
        base, head = self._base, self._head
        changed = {name: steps & ~adapts for name, steps in self._settings_apart(head).items()}
        if not any(steps.any() for steps in changed.values()):
            return
        outside = between_steps(head, self._layout)
        as_base, as_head = (
            np.linalg.norm(
                self._layout.by_pair(self._replay.unexplained(head, s) + outside), axis=0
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
                yield self._shift("update", step, int(place), np.inf, (name, old, new))

    def _shift(
        self,
        quantity: Quantity,
        step: int,
        place: int,
        excess: float,
        setting: tuple[str, float, float] | None = None,
    ) -> Shift:
        pair, copies = self.pairs[place], (self._base.copies[place], self._head.copies[place])
        is_raw = quantity == "gradient" and self._is_raw[step, place]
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
        blocks = Layout([len(base)])
        part = np.nan_to_num(share(blocks.by_block(apart), blocks.by_block(base)), posinf=0).max()
        return Shift(
            step,
            quantity,
            pair.name,
            ranks,
            float(size),
            float(part),
            float(ratio),
            excess,
            setting,
        )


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
    return _median(share(noise, sizes).T, sizes.T > 0).T * np.nan_to_num(sizes, posinf=0)


def _median(table: Floats, is_counted: NDArray[np.bool_]) -> Floats:
    """Of each row, as a column."""
    rows = (row[counted] for row, counted in zip(table, is_counted, strict=True))
    return np.array([[np.median(row) if len(row) else 0.0] for row in rows])
