"""Measures gradients as torch is asked to clip them, since a clipped norm is constant."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .graphs import is_building_graph, uncompiled
from .log import ProcessLog
from .tensors import Size, Tensor, TensorMeter, gradient_of

_FUNCTIONS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")
_TASK = "measure the gradient before clipping"


class _Nesting(threading.local):
    is_clipping = False  # One of the functions calls another.


class ClipHooks:
    def __init__(
        self, torch: Any, meter: TensorMeter, log: ProcessLog, on_clip: Callable[[], None]
    ) -> None:
        self._on_clip = on_clip
        self._torch, self._meter, self._log = torch, meter, log
        self._nesting = _Nesting()
        # By parameter: the gradient that was clipped, its version after that, and its size before.
        self._clipped: dict[int, tuple[Any, int, Size]] = {}

    def install(self) -> None:
        utils = self._torch.nn.utils
        for name in _FUNCTIONS:
            if clip := getattr(utils, name, None):
                wrapped = self._measuring(clip)
                setattr(utils, name, wrapped)
                setattr(utils.clip_grad, clip.__name__, wrapped)

    def take_sizes(self, parameters: list[Tensor]) -> dict[int, Size]:
        """The size before clipping of each gradient that nothing has touched since."""
        sizes = {}
        for parameter in parameters:
            gradient = gradient_of(parameter)
            if (clipped := self._clipped.pop(id(parameter), None)) and gradient is not None:
                reference, version, size = clipped
                if reference() is gradient and gradient._version == version:
                    sizes[id(parameter)] = size
        return sizes

    def _measuring(self, clip: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clip)
        def clipped(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            if is_building_graph(self._torch) or self._nesting.is_clipping:
                return clip(parameters, *args, **kwargs)
            if isinstance(parameters, Iterator):
                parameters = list(parameters)
            sizes = self._before(parameters)
            self._nesting.is_clipping = True
            try:
                result = clip(parameters, *args, **kwargs)
            finally:
                self._nesting.is_clipping = False
            self._after(sizes)
            return result

        return clipped

    @uncompiled
    def _before(self, parameters: Any) -> list[tuple[Tensor, Size]]:
        with self._log.guard(_TASK):
            listed = [parameters] if self._torch.is_tensor(parameters) else list(parameters)
            # Of two clips in a row, the first has the size that is wanted.
            sizes = self._meter.gradient_sizes(listed) | self.take_sizes(listed)
            return [(each, sizes[id(each)]) for each in listed if id(each) in sizes]
        return []

    @uncompiled
    def _after(self, sizes: list[tuple[Tensor, Size]]) -> None:
        with self._log.guard(_TASK):
            for parameter, size in sizes:
                gradient = gradient_of(parameter)
                self._clipped[id(parameter)] = weakref.ref(gradient), gradient._version, size
        self._on_clip()
