"""Samples gradients before they are clipped, since clipping hides a wrong scale."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .graphs import is_building_graph, uncompiled
from .identities import Identities
from .log import ProcessLog
from .tensors import Sampler, Tensor, gradient_of

_FUNCTIONS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")
_MEGATRON, _MEGATRON_CLIP = "megatron.core.optimizer.optimizer", "clip_grad_by_total_norm_fp32"
_TASK = "sample the gradient before clipping"


class Gradient(NamedTuple):
    sample: Tensor
    norm: Tensor


class _Nesting(threading.local):
    is_clipping = False  # One of the functions calls another.


def measure_gradients(sampler: Sampler, parameters: list[Tensor]) -> dict[int, Gradient]:
    """By the id of each parameter that has one."""
    present = {id(each): g for each in parameters if (g := gradient_of(each)) is not None}
    gradients = list(present.values())
    return dict(
        zip(present, map(Gradient, map(sampler.sample, gradients), sampler.norms(gradients)))
    )


class ClipHooks:
    def __init__(
        self,
        torch: Any,
        sampler: Sampler,
        identities: Identities,
        log: ProcessLog,
        on_clip: Callable[[], None],
    ) -> None:
        self._on_clip, self._identity = on_clip, identities.of
        self._torch, self._sampler, self._log = torch, sampler, log
        self._nesting = _Nesting()
        # By parameter: the gradient that was clipped, its version after that, and what it was.
        self._clipped: dict[int, tuple[int, int, Gradient]] = {}

    def install(self) -> None:
        utils = self._torch.nn.utils
        for name in _FUNCTIONS:
            if clip := getattr(utils, name, None):
                wrapped = self._measuring(clip)
                setattr(utils, name, wrapped)
                setattr(utils.clip_grad, clip.__name__, wrapped)

    def install_in_megatron(self) -> None:
        """Megatron clips with a function of its own, loaded before its optimizer is made."""
        module = sys.modules.get(_MEGATRON)
        clip = getattr(module, _MEGATRON_CLIP, None)
        if clip and not hasattr(clip, "__wrapped__"):
            setattr(module, _MEGATRON_CLIP, self._measuring(clip))

    def take_unclipped(self, parameters: list[Tensor]) -> dict[int, Gradient]:
        """Each gradient as it was before clipping, if nothing has touched it since."""
        unclipped = {}
        for parameter in parameters:
            gradient = gradient_of(parameter)
            if (clipped := self._clipped.pop(id(parameter), None)) and gradient is not None:
                identity, version, before = clipped
                if self._identity(gradient) == identity and gradient._version == version:
                    unclipped[id(parameter)] = before
        return unclipped

    def _measuring(self, clip: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clip)
        def clipped(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            if is_building_graph(self._torch) or self._nesting.is_clipping:
                return clip(parameters, *args, **kwargs)
            if isinstance(parameters, Iterator):
                parameters = list(parameters)
            measured = self._before(parameters)
            self._nesting.is_clipping = True
            try:
                result = clip(parameters, *args, **kwargs)
            finally:
                self._nesting.is_clipping = False
            self._after(measured)
            return result

        return clipped

    @uncompiled
    def _before(self, parameters: Any) -> list[tuple[Tensor, Gradient]]:
        with self._log.guard(_TASK):
            listed = [parameters] if self._torch.is_tensor(parameters) else list(parameters)
            # Of two clips in a row, the first sees the gradient that we want.
            found = measure_gradients(self._sampler, listed) | self.take_unclipped(listed)
            return [(each, found[id(each)]) for each in listed if id(each) in found]
        return []

    @uncompiled
    def _after(self, measured: list[tuple[Tensor, Gradient]]) -> None:
        with self._log.guard(_TASK):
            for parameter, before in measured:
                gradient = gradient_of(parameter)
                self._clipped[id(parameter)] = self._identity(gradient), gradient._version, before
        self._on_clip()
