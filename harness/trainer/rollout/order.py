"""Which problems a step draws. A pure function, so a resumed run or any actor draws the same."""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def derive_seed(*path: int | str) -> int:
    """An independent 63-bit seed for each path, such as (run seed, "tokens", step)."""
    return int.from_bytes(hashlib.sha256(repr(path).encode()).digest()[:8]) >> 1


def draw(size: int, count: int, step: int, seed: int) -> list[int]:
    """The step's `count` indices on a walk through `size` items, reshuffled each epoch."""
    places = (divmod(place, size) for place in range((step - 1) * count, step * count))
    return [int(_shuffled(size, derive_seed(seed, epoch))[index]) for epoch, index in places]


@lru_cache(maxsize=32)
def _shuffled(size: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(size)
