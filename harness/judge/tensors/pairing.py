"""Pairs the parameters of two runs, and lays the pairs side by side in tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.runs.tensors import Floats, Samples, Tensors

# A fused weight holds several, such as the queries, keys and values, so each part is judged alone.
BLOCKS = 8
_SMALLEST_BLOCK = 32
_PADDING = 0.01  # what a flat shard may add to the number of elements


class Pair(NamedTuple):
    name: str  # on the base
    head_name: str
    ranks: tuple[int, ...]  # that hold this copy


@dataclass(frozen=True)
class Pairing:
    pairs: Sequence[Pair]
    only_base: Sequence[str]
    only_head: Sequence[str]
    # The rest hold as many numbers on both sides: they were fused, split or sharded by hand.
    is_regrouped: bool


def copy_of(run: Tensors, name: str, rank: int) -> Samples:
    copies = run.parameters[name]
    return copies.get(rank) or copies[min(copies)]


def pair_up(base: Tensors, head: Tensors) -> Pairing:
    """By name, and what is left by its first weights, so that a renaming changes nothing."""

    def shape(run: Tensors, name: str) -> tuple[int, ...]:
        return copy_of(run, name, 0).shape

    def start(run: Tensors, name: str) -> tuple[tuple[int, ...], bytes]:
        return shape(run, name), copy_of(run, name, 0).before[0].astype(np.float32).tobytes()

    partners = {
        name: name
        for name in base.parameters
        if name in head.parameters and shape(base, name) == shape(head, name)
    }
    if base.ranks != head.ranks and len(partners) < max(len(base.parameters), len(head.parameters)):
        # Under a sharding of the trainer's own, one name means other numbers on each rank.
        partners = {n: n for n in partners if len(base.distinct(n)) == len(head.distinct(n)) == 1}
    spare: dict[tuple[tuple[int, ...], bytes], list[str]] = {}
    for name in (name for name in head.parameters if name not in partners):
        spare.setdefault(start(head, name), []).append(name)
    for name in (name for name in base.parameters if name not in partners):
        if (alike := spare.get(start(base, name))) and (
            base.ranks == head.ranks
            or len(base.distinct(name)) == len(head.distinct(alike[0])) == 1
        ):
            partners[name] = alike.pop(0)
    pairs = []
    for name in (name for name in base.parameters if name in partners):
        ranks: dict[tuple[int, int], list[int]] = {}
        for rank in sorted({*base.parameters[name], *head.parameters[partners[name]]}):
            key = id(copy_of(base, name, rank)), id(copy_of(head, partners[name], rank))
            ranks.setdefault(key, []).append(rank)
        if copy_of(base, name, 0).before.size:
            pairs += [Pair(name, partners[name], tuple(group)) for group in ranks.values()]
    taken = set(partners.values())
    only_base = [n for n in base.parameters if n not in partners and _learns(base, n)]
    only_head = [n for n in head.parameters if n not in taken and _learns(head, n)]
    sizes = [
        sum(one.elements for name in names for one in run.distinct(name))
        for run, names in ((base, only_base), (head, only_head))
    ]
    is_as_many = abs(sizes[0] - sizes[1]) <= _PADDING * sizes[0] * (base.ranks != head.ranks)
    # If each side has the other's parameters and does not train them, they were not regrouped.
    is_swapped = base.ranks == head.ranks and any(
        name in head.in_model and name not in head.parameters for name in only_base
    )
    is_named = not any(name.startswith("unnamed") for name in only_head)
    is_regrouped = bool(only_base and is_as_many and not (is_swapped and is_named))
    return Pairing(pairs, only_base, only_head, is_regrouped)


def _learns(run: Tensors, name: str) -> bool:
    """A parameter that the model never uses may come and go."""
    return any(one.has_gradient.any() for one in run.parameters[name].values())


class Layout:
    """Where each pair, and each of its blocks, lies among the columns of a table."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = np.array(lengths, dtype=int)
        self.starts = np.cumsum(self.lengths) - self.lengths
        counts = np.clip(self.lengths // _SMALLEST_BLOCK, 1, BLOCKS)
        self.owners = np.repeat(np.arange(len(lengths)), counts)  # each block's pair
        self.first_blocks = np.cumsum(counts) - counts
        within = np.arange(len(self.owners)) - self.first_blocks[self.owners]
        offsets = self.lengths[self.owners] * within // counts[self.owners]
        self.block_starts = self.starts[self.owners] + offsets
        self.block_lengths = np.diff(self.block_starts, append=self.lengths.sum())

    def by_block(self, table: Floats) -> Floats:
        """The root mean square of each block."""
        return _root_mean_squares(table, self.block_starts, self.block_lengths)

    def by_pair(self, table: Floats) -> Floats:
        return _root_mean_squares(table, self.starts, self.lengths)

    def most_of_blocks(self, blocks: Floats) -> Floats:
        return np.maximum.reduceat(blocks, self.first_blocks, axis=-1)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each pair becomes one for each column."""
        return np.repeat(values, self.lengths, axis=-1)


def _root_mean_squares(table: Floats, starts: NDArray[np.int_], counts: NDArray[np.int_]) -> Floats:
    sums: Floats = np.add.reduceat(np.square(table, dtype=float), starts, axis=-1)
    return np.sqrt(sums / counts)


def _setting(name: str, copy: Samples) -> Floats:
    return np.array([settings.get(name, np.nan) for settings in copy.settings])


class Tables:
    """One run's samples of the paired parameters. A step that one never took is zeros."""

    def __init__(self, copies: Sequence[Samples], steps: int) -> None:
        self.copies, self.steps = copies, steps
        self.before, self.after = self._wide(lambda c: c.before), self._wide(lambda c: c.after)
        self.raw, self.applied = self._wide(lambda c: c.raw), self._wide(lambda c: c.applied)
        self.norms = self._narrow(lambda c: c.norms)
        self.has_gradient = self._narrow(lambda c: c.has_gradient)
        self.is_clipped = self._narrow(lambda c: c.is_clipped)
        self.is_stepped = self._narrow(lambda c: np.ones(c.steps, bool))

    @cached_property
    def applied_norms(self) -> Floats:
        return self._narrow(lambda c: c.applied_norms)

    @cached_property
    def settings(self) -> Mapping[str, Floats]:
        """By name, for each step and pair. NaN where a group has no such setting."""
        names = {name: None for copy in self.copies for name in copy.settings[0]}
        return {name: self._narrow(partial(_setting, name)) for name in names}

    def _wide(self, part: Callable[[Samples], NDArray[Any]]) -> NDArray[Any]:
        tables = (part(copy)[: self.steps] for copy in self.copies)
        return np.hstack(
            [
                table
                if len(table) == self.steps
                else np.pad(table, [(0, self.steps - len(table)), (0, 0)])
                for table in tables
            ]
        )

    def _narrow(self, part: Callable[[Samples], NDArray[Any]]) -> NDArray[Any]:
        return self._wide(lambda copy: part(copy)[:, None])
