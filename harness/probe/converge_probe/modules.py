"""Watches forward passes: samples them until the first step, counts tokens, and nudges."""

from __future__ import annotations

import dis
import inspect
import zlib
from collections import Counter
from types import FunctionType
from typing import Any, NamedTuple

from .graphs import is_building_graph, uncompiled
from .log import ProcessLog
from .naming import Names
from .tensors import Sampler, Tensor, multiplier_of, rounding_error, shard_of

# Of each module, with gradients and without. A second call may read a cache that the first filled.
_SAMPLED_CALLS = 2
_TF32_UNIT = 2.0**-10


class _Call(NamedTuple):
    module: Any
    has_gradient: bool
    shape: list[int]
    dtype: Any
    output: Tensor
    input: Tensor


class ModuleHooks:
    def __init__(
        self, torch: Any, sampler: Sampler, names: Names, log: ProcessLog, nudge: int
    ) -> None:
        self._torch, self._sampler, self._names, self._log = torch, sampler, names, log
        self._multiplier = multiplier_of(nudge) if nudge else 0
        # A nudge to a pass without gradients could flip a sampled token, unless draws are followed.
        self.nudges_sampling = False
        self._is_installed, self._is_first_step = False, True
        self._uses_tf32 = False
        self._calls: list[_Call] = []
        self._counts: Counter[tuple[int, bool]] = Counter()
        self._layout = 0
        self._tokens: dict[int, list[tuple[int, Tensor]]] = {}

    def install(self) -> None:
        """Called once there is an optimizer, so that loading a model is left alone."""
        if not self._is_installed:
            self._is_installed = True
            self._torch.nn.modules.module.register_module_forward_hook(self._after_forward)
        matmul = self._torch.backends.cuda.matmul
        precision = getattr(matmul, "fp32_precision", None)
        self._uses_tf32 = matmul.allow_tf32 if precision is None else precision == "tf32"

    def unit_of(self, tensor: Tensor) -> float:
        """One unit in the last place, in the precision that the tensor was computed in."""
        torch = self._torch
        if tensor.dtype == torch.float32 and tensor.is_cuda and self._uses_tf32:
            return _TF32_UNIT
        # A sum is rounded at each term in 32 and 64 bits, but only at its end in 16.
        return float(torch.finfo(tensor.dtype).eps) * (4 if tensor.element_size() > 2 else 1)

    def nudge_in_place(self, tensor: Tensor) -> None:
        if self._multiplier and tensor.layout == self._torch.strided:
            local = self._sampler.local(tensor)
            local.add_(rounding_error(self._torch, local, self._multiplier, self.unit_of(local)))

    def _after_forward(self, module: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        torch = self._torch
        has_gradient = torch.is_grad_enabled()
        if self._multiplier and (has_gradient or self.nudges_sampling):
            output = self._nudged(module, output)
        if not is_building_graph(torch):
            if has_gradient and inputs and self._is_tokens(inputs[0]) and module._parameters:
                self._count_tokens(module, inputs[0])
            if self._is_first_step and (has_gradient or self._wants(module, False)):
                self._sample(module, has_gradient, inputs, output)
        return output

    def _nudged(self, module: Any, output: Any) -> Any:
        if type(output) is tuple and output:  # Megatron's layers also return their bias.
            return (self._nudged(module, output[0]), *output[1:])
        torch = self._torch
        if not module._parameters or type(output) is not torch.Tensor or output.is_nested:
            return output
        if not output.is_floating_point() or output.element_size() < 2 or output.is_sparse:
            return output
        return output + rounding_error(torch, output, self._multiplier, self.unit_of(output))

    def _is_tokens(self, given: Any) -> bool:
        torch = self._torch
        return type(given) is torch.Tensor and given.dtype in (torch.int64, torch.int32)

    def _wants(self, module: Any, has_gradient: bool) -> bool:
        return self._counts[id(module), has_gradient] < _SAMPLED_CALLS

    @uncompiled
    def _count_tokens(self, module: Any, tokens: Tensor) -> None:
        """A sum of hashes is the same however a batch is ordered or split."""
        with self._log.guard("count the tokens"):
            hashed = (tokens.long() + 1) * 0x9E3779B1 % 2**31
            total = (hashed * hashed >> 31).sum()
            self._tokens.setdefault(id(module), []).append((tokens.numel(), total))

    def take_tokens(self) -> list[int] | None:
        """The count and checksum since the last step, for the embedding that read the most."""
        tables, self._tokens = self._tokens.values(), {}
        most = max(tables, key=lambda calls: sum(count for count, _ in calls), default=None)
        if most is None:
            return None
        return [sum(count for count, _ in most), int(sum(total for _, total in most))]

    @uncompiled
    def _sample(self, module: Any, has_gradient: bool, inputs: Any, output: Any) -> None:
        with self._log.guard("sample a module's output"):
            if (result := self._first_floats(output)) is None:
                return
            if has_gradient:
                self._layout = zlib.crc32(repr(tuple(result.shape)).encode(), self._layout)
            if self._wants(module, has_gradient):
                self._counts[id(module), has_gradient] += 1
                sample, given = self._sampler.sample(result), self._first_floats(inputs)
                before = sample[:0] if given is None else self._sampler.sample(given)
                shape = list(result.shape)
                self._calls.append(_Call(module, has_gradient, shape, result.dtype, sample, before))

    def _first_floats(self, value: Any) -> Tensor | None:
        if isinstance(value, (tuple, list, dict)):
            items = value.values() if isinstance(value, dict) else value
            return next((t for t in map(self._first_floats, items) if t is not None), None)
        if not self._torch.is_tensor(value) or not value.is_floating_point() or value.is_nested:
            return None
        # What vmap and its like pass around holds no numbers.
        is_real = not self._torch._C._functorch.is_functorch_wrapped_tensor(value)
        return (
            shard_of(value) if is_real and not value.is_meta and value.element_size() > 1 else None
        )

    def end_first_step(self, rank: int) -> None:
        if not self._is_first_step:
            return
        calls, self._calls, self._is_first_step = self._calls, [], False
        names = self._names.of_modules()
        kinds = {type(call.module): None for call in calls}
        described = [
            [
                names.get(id(call.module), ""),
                list(kinds).index(type(call.module)),
                call.module.extra_repr()[:200],
                call.has_gradient,
                call.shape,
                self._torch.finfo(call.dtype).eps,
                len(call.output),
                len(call.input),
            ]
            for call in calls
        ]
        vector = self._sampler.fetch([part for call in calls for part in (call.output, call.input)])
        self._log.write(
            module_calls=described,
            classes=[[kind.__name__, _source_of(kind)] for kind in kinds],
            layout=self._layout,
            rank=rank,
            samples=self._sampler.write(vector),
        )


def _source_of(kind: type) -> list[tuple[str, int, int]]:
    """The file, first line and last line of each of the class's own methods."""
    methods = [each for each in vars(kind).values() if isinstance(each, FunctionType)]
    codes = [getattr(inspect.unwrap(each), "__code__", each.__code__) for each in methods]
    return [
        (code.co_filename, code.co_firstlineno, max(n or 0 for _, n in dis.findlinestarts(code)))
        for code in codes
    ]
