"""What the probe sampled of a run's tensors, as plain data. Steps count optimizer steps from 0."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from check_metrics import History

Floats = NDArray[Any]  # of 32 or 64 bits
PREFIX = "probe/"


@dataclass(frozen=True, eq=False)
class Samples:
    """One copy of a parameter. Each table has a row for each step and a column for each position.

    The shards of a DTensor are already joined. A missing gradient is zeros.
    """

    shape: tuple[int, ...]
    before: Floats  # the weights that the optimizer was given
    after: Floats
    raw: Floats  # the gradient, before any clip that the probe saw
    applied: Floats
    norms: Floats  # of the whole raw gradient
    has_gradient: NDArray[np.bool_]
    is_clipped: NDArray[np.bool_]
    settings: Sequence[Mapping[str, float]]  # of its parameter group
    weight_bytes: int = 4
    holders: NDArray[np.integer] | None = None  # each position's rank, if it is sharded

    @property
    def steps(self) -> int:
        return len(self.norms)

    @property
    def elements(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def applied_norms(self) -> Floats:
        """Exact when the gradient is clipped by its norm, and otherwise an estimate."""
        raw, applied = (np.linalg.norm(t.astype(float), axis=1) for t in (self.raw, self.applied))
        with np.errstate(all="ignore"):
            return np.where(raw > 0, self.norms * (applied / raw), self.norms)

    def equals(self, other: "Samples") -> bool:
        names = ("before", "after", "raw", "applied", "norms")
        tables = ((getattr(self, name), getattr(other, name)) for name in names)
        return self.settings == other.settings and all(
            np.array_equal(one, two) or np.array_equal(one, two, equal_nan=True)
            for one, two in tables
        )


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """One of a module's first forward passes."""

    name: str  # empty for the model itself
    kind: str  # its class
    options: str  # as it prints them
    source: Sequence[tuple[str, int, int]]  # the file, first line and last line of each method
    has_gradient: bool
    shape: tuple[int, ...]
    unit: float  # one unit in the last place of its output, as a share
    output: Floats
    input: Floats  # empty unless it was given floats by position


@dataclass(frozen=True, eq=False)
class Draws:
    """What torch.multinomial drew on one rank, on the way to one step."""

    step: int
    drawn: Sequence[Sequence[int]]  # by call
    overruled: int  # how many would have been others, had the run not followed the base's
    chances: Floats  # a sample of the probabilities of what was drawn


@dataclass(frozen=True, eq=False)
class Tensors:
    """It is false if the probe saw no optimizer step."""

    # By name and then by rank. Ranks whose copies are equal share one object.
    parameters: Mapping[str, Mapping[int, Samples]] = field(default_factory=dict)
    # Every parameter of the trained models, and whether it requires a gradient.
    in_model: Mapping[str, bool] = field(default_factory=dict)
    calls: Mapping[int, Sequence[ModuleCall]] = field(
        default_factory=dict
    )  # by rank, as they ended
    # By step, over all ranks: how many tokens were trained on, and a checksum that ignores order.
    tokens: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    draws: Mapping[int, Sequence[Draws]] = field(default_factory=dict)  # by rank
    # By rank, a checksum of the shape of every module's output on the way to the first step. It
    # changes with accumulation, padding and activation checkpointing.
    layouts: Mapping[int, int] = field(default_factory=dict)
    ranks: int = 0

    def __bool__(self) -> bool:
        return bool(self.parameters)

    @property
    def steps(self) -> int:
        return max((one.steps for one in self.first_copies()), default=0)

    def first_copies(self) -> list[Samples]:
        return [copies[min(copies)] for copies in self.parameters.values()]

    def distinct(self, name: str) -> list[Samples]:
        """One of each set of replicas. Plain tensors that began unlike are shards."""
        by_start = {
            one.before[0].tobytes(): one for one in reversed([*self.parameters[name].values()])
        }
        return list(by_start.values())

    @cached_property
    def fingerprints(self) -> list[int]:
        """For each step, a checksum of every sampled bit. Names and order do not matter."""
        sums = [0] * self.steps
        for one in {one for copies in self.parameters.values() for one in copies.values()}:
            for step in range(one.steps) if one.has_gradient.any() else ():
                tables = (one.before, one.applied, one.after, one.applied_norms[:, None])
                sums[step] += zlib.crc32(b"".join(table[step].tobytes() for table in tables))
        return sums

    def history(self) -> History:
        """The whole model's figures, for tables and plots. Its steps count from 1."""
        if not self:
            return History({})
        raw, applied, update, rate = np.zeros((4, self.steps))
        is_clipped = False
        with np.errstate(all="ignore"):
            for one in (one for name in sorted(self.parameters) for one in self.distinct(name)):
                steps, moved = slice(one.steps), one.after.astype(float) - one.before
                raw[steps] += one.norms.astype(float) ** 2
                applied[steps] += one.applied_norms**2
                update[steps] += (moved**2).sum(axis=1) * max(
                    one.elements / max(moved.shape[1], 1), 1
                )
                rate[steps] = np.maximum(rate[steps], [each.get("lr", 0) for each in one.settings])
                is_clipped |= bool(one.is_clipped.any())
        columns = {"grad_norm": applied**0.5, "update_norm": update**0.5, "lr": rate}
        # The trainer may clip without torch's functions, so we give this only if we saw the clip.
        columns |= {"grad_norm_before_clip": raw**0.5} if is_clipped else {}
        return History({PREFIX + k: dict(enumerate(v.tolist(), 1)) for k, v in columns.items()})
