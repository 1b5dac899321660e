"""Tells tensors apart without keeping them alive, although Python hands out an `id` again."""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any

from .tensors import Tensor


class Identities:
    def __init__(self, torch: Any) -> None:
        self._torch, self._serials = torch, itertools.count()
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}

    def of(self, tensor: Tensor) -> int:
        """A number that no other tensor ever gets."""
        if id(tensor) not in self._known:
            self._watch(tensor, next(self._serials))
        return self._known[id(tensor)][1]

    def install(self) -> None:
        """`Module.to` swaps the contents of FSDP2's tensors, and refuses weakly referenced ones."""
        if not (swap := getattr(self._torch.utils, "swap_tensors", None)):
            return

        @functools.wraps(swap)
        def swap_tensors(t1: Tensor, t2: Tensor) -> None:
            held = [(t, self._known.pop(id(t))[1]) for t in (t1, t2) if id(t) in self._known]
            try:
                swap(t1, t2)
            finally:
                for tensor, serial in held:
                    self._watch(tensor, serial)

        self._torch.utils.swap_tensors = swap_tensors

    def _watch(self, tensor: Tensor, serial: int) -> None:
        key = id(tensor)
        self._known[key] = weakref.ref(tensor, lambda _: self._known.pop(key, None)), serial
