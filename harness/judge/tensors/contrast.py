"""Measures how far any run's parameters are from the base's. It decides nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.judge.tensors.pairing import Layout, Tables, copy_of, pair_up
from harness.judge.tensors.updates import Replay, between_steps
from harness.runs.tensors import Floats, Tensors

# In the order in which a step comes to them.
Quantity = Literal["weights", "gradient", "clipped gradient", "update"]
QUANTITIES: tuple[Quantity, ...] = ("weights", "gradient", "clipped gradient", "update")
_FLIPS = 4  # of a sign, that even the smallest parameter is allowed in a step
UNITS = {1: 2.0**-3, 2: 2.0**-7, 4: 2.0**-23, 8: 2.0**-52}  # in the last place, by bytes


@dataclass(frozen=True)
class Distance:
    """How far a run is from the base, at each step."""

    blocks: Mapping[Quantity, Floats]
    norms: Mapping[Quantity, Floats]  # for each pair, and last for the whole model
    whole: Floats  # of the raw gradient, as a share of its size
    settings: Mapping[str, NDArray[np.bool_]]  # whether each of the optimizer's settings differs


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
        self.base_run, self.head_run, self.working_unit = base, head, working_unit
        self.pairing = pair_up(base, head)
        self.pairs, self.steps = self.pairing.pairs, min(base.steps, head.steps)
        self._distances: dict[Tensors, Distance] = {}

    @cached_property
    def base(self) -> Tables:
        return self.tables(self.base_run)

    @cached_property
    def head(self) -> Tables:
        return Tables(
            [copy_of(self.head_run, p.head_name, p.ranks[0]) for p in self.pairs], self.steps
        )

    def tables(self, run: Tensors) -> Tables:
        return Tables([copy_of(run, pair.name, pair.ranks[0]) for pair in self.pairs], self.steps)

    @cached_property
    def layout(self) -> Layout:
        return Layout([copy.before.shape[1] for copy in self.base.copies])

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.layout, self.base)

    @cached_property
    def unit(self) -> float:
        """Gradients are compared no finer than float32, unless the model is in float64."""
        return UNITS[max(4, min(copy.weight_bytes for copy in self.base.copies))]

    @cached_property
    def is_raw(self) -> NDArray[np.bool_]:
        """A side that clips with code of its own shows only the clipped gradient."""
        return np.asarray(self.base.is_clipped == self.head.is_clipped)

    @cached_property
    def _weights_in_norm(self) -> Floats:
        """So that replicas count once."""
        names = [pair.name for pair in self.pairs]
        _, places, counts = np.unique(names, return_inverse=True, return_counts=True)
        return 1 / counts[places]

    def _values(self, run: Tables) -> dict[Quantity, Floats]:
        is_raw = self.is_raw
        outside = between_steps(run, self.layout)
        return {
            "weights": run.before[:1],
            "gradient": run.raw
            if is_raw.all()
            else np.where(self.layout.spread(is_raw), run.raw, run.applied),
            "clipped gradient": run.applied,
            "update": self.replay.unexplained(run) + outside,
        }

    def _norms(self, run: Tables) -> dict[Quantity, Floats]:
        def with_total(norms: Floats) -> Floats:
            return np.column_stack([norms, np.sqrt(norms**2 @ self._weights_in_norm)])

        raw = np.where(self.is_raw, run.norms, run.applied_norms)
        return {"gradient": with_total(raw), "clipped gradient": with_total(run.applied_norms)}

    @cached_property
    def base_values(self) -> dict[Quantity, Floats]:
        return self._values(self.base)

    @cached_property
    def base_norms(self) -> dict[Quantity, Floats]:
        return self._norms(self.base)

    @cached_property
    def sizes(self) -> dict[Quantity, Floats]:
        values = dict(self.base_values)
        values["update"] = self.base.after - self.base.before
        return {
            name: np.nan_to_num(self.layout.by_block(table), posinf=0)
            for name, table in values.items()
        }

    def _whole(self, blocks: Floats) -> Floats:
        """The norm of the whole model's tensor, estimated from its blocks."""
        layout = self.layout
        elements = np.array([copy.elements for copy in self.base.copies]) * self._weights_in_norm
        whole: Floats = np.sqrt(
            blocks**2 @ (layout.block_lengths * (elements / layout.lengths)[layout.owners])
        )
        return whole

    def distance(self, run: Tensors) -> Distance:
        if run not in self._distances:
            tables = self.head if run is self.head_run else self.tables(run)
            apart = {n: difference(self.base_values[n], t) for n, t in self._values(tables).items()}
            self._trim(apart["update"])
            blocks = {name: self.layout.by_block(table) for name, table in apart.items()}
            norms = {
                n: abs(difference(self.base_norms[n], t)) for n, t in self._norms(tables).items()
            }
            # A step whose samples all earned the same reward has next to no gradient.
            sizes = self._whole(self.sizes["gradient"])
            usual = np.median(sizes[sizes > 0]) if sizes.any() else 0
            whole = share(self._whole(blocks["gradient"]), np.maximum(sizes, usual))
            self._distances[run] = Distance(blocks, norms, whole, self._settings_apart(tables))
        return self._distances[run]

    def _trim(self, apart: Floats) -> None:
        """Cuts down the largest differences in updates that no formula explains.

        Such an optimizer may step by the gradient's sign, which rounding flips in a few elements.
        """
        for place in np.flatnonzero(~self.replay.has_formula):
            start, length = self.layout.starts[place], self.layout.lengths[place]
            own = apart[:, start : start + length]
            kept = length - max(length // 10, _FLIPS) - 1
            most = np.partition(abs(own), kept)[:, kept, None] if kept >= 0 else 0
            own[:] = np.where(np.isfinite(own), own.clip(-most, most), own)

    def gradient_gap(self, run: Tensors) -> Floats:
        """How far the run's whole gradient is from the base's at each step, as a share."""
        return self.distance(run).whole

    def gradient_ratio(self) -> Floats:
        """The norm of the head's whole gradient over the base's, at each step."""
        return self._norms(self.head)["gradient"][:, -1] / self.base_norms["gradient"][:, -1]

    def clips_alone(self, step: int) -> str | None:
        """The side whose gradient was made smaller by a clip, if the other's was not."""
        norms = [self._norms(run)["clipped gradient"][step, -1] for run in (self.base, self.head)]
        for side, own, other, unclipped in (
            ("base", self.base, self.head, norms[1]),
            ("head", self.head, self.base, norms[0]),
        ):
            raw = np.sqrt(own.norms[step] ** 2 @ self._weights_in_norm)
            is_alone = own.is_clipped[step].any() and not other.is_clipped[step].any()
            if is_alone and abs(unclipped - raw) < abs(norms[0] - norms[1]) / 10:
                return side
        return None

    def _settings_apart(self, run: Tables) -> dict[str, NDArray[np.bool_]]:
        is_used = self.base.has_gradient & run.has_gradient
        return {
            name: is_used & (abs(values - run.settings[name]) > 1e-6 * abs(values))
            for name, values in self.base.settings.items()
            if name in run.settings
        }
