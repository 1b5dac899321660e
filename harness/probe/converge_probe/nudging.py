"""Adds the error that rounding might, so that a comparison can measure what it does to a run.

A reordered sum or a fused kernel errs by about an ulp in every forward and backward pass, and an
ulp is that of the precision computed in. So weights and gradients move at each step, and so do
activations where they have 16 bits: an ulp of a float32 master copy would never reach those.
"""

from __future__ import annotations

from typing import Any

from .graphs import is_building_graph
from .log import ProcessLog
from .tensors import Tensor, TensorMeter, mixed, shard_of


class Nudger:
    """The pattern depends only on its number and the step, so every rank moves alike."""

    def __init__(self, torch: Any, meter: TensorMeter, log: ProcessLog, pattern: int) -> None:
        self._torch, self._meter, self._log = torch, meter, log
        self._salt = mixed(pattern)
        self._hook: Any = None

    def at_creation(self, parameters: list[Tensor]) -> None:
        self._move(parameters, 0)
        if self._hook is None:
            self._hook = self._torch.nn.modules.module.register_module_forward_hook(self._forward)

    def before_step(self, gradients: list[Tensor], step: int) -> None:
        self._move(gradients, 2 * step + 1)

    def after_step(self, parameters: list[Tensor], step: int) -> None:
        # An ulp of a 16-bit weight is larger than most updates, and would pile up.
        self._move([each for each in parameters if each.element_size() > 2], 2 * step + 2)

    def _move(self, tensors: list[Tensor], turn: int) -> None:
        for tensor in tensors:
            self._meter.nudge(tensor, self._salt + turn)

    def _forward(self, module: Any, inputs: Any, output: Any) -> None:
        """The same at every step, so that a pass which is computed again gives the same."""
        if is_building_graph(self._torch) or not module._parameters:
            return
        if type(output) is not self._torch.Tensor or output.element_size() > 2:
            return
        with self._log.guard("nudge the activations"):
            given = [*inputs, *module._parameters.values()]
            memory = {_memory(each) for each in given if self._torch.is_tensor(each)}
            if output.is_contiguous() and _memory(output) not in memory:
                self._meter.nudge(output, self._salt - 1)


def _memory(tensor: Tensor) -> int:
    return int(shard_of(tensor).untyped_storage().data_ptr())
