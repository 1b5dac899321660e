"""Hooks torch's optimizers and its gradient clipping, and logs one record for each step."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from .log import ProcessLog
from .nudging import Nudger
from .tensors import Size, Tensor, TensorMeter, total

# The most weights that are copied to measure an update. Larger models give an even sample.
MAX_COPIED = 2**24
_CLIPPERS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")
_Result = TypeVar("_Result")


def _uncompiled(method: Callable[..., _Result]) -> Callable[..., _Result]:
    """Between the graphs of a compiled function, torch would compile the probe's own code."""
    disabled = functools.cache(lambda: sys.modules["torch._dynamo"].disable(method))

    def call(*args: Any) -> _Result:
        is_loaded = hasattr(sys.modules.get("torch._dynamo"), "disable")
        return (disabled() if is_loaded else method)(*args)  # type: ignore[no-any-return]

    return call


class _Watch:
    """What is remembered of one optimizer."""

    def __init__(self, number: int) -> None:
        self.number, self.created = number, time.time()
        self.steps = 0
        self.described_in = 0  # a process id, since a forked child has a log of its own
        self.delegated: set[int] = set()  # parameters that an optimizer inside this one steps


class _Step:
    """One call of `step`. Its dictionaries are keyed by the id of a parameter."""

    def __init__(self, optimizer: Any, watch: _Watch) -> None:
        self.optimizer, self.watch = optimizer, watch
        self.copies: dict[int, tuple[int, Tensor]] | None = None  # a stride, and those weights
        self.gradients: dict[int, Size] | None = None
        self.unclipped: dict[int, Size] = {}
        self.description: dict[str, Any] = {}
        self.lr = math.nan

    def parameters(self) -> list[Tensor]:
        return [p for p in _trained(self.optimizer) if id(p) not in self.watch.delegated]


class _Calls(threading.local):
    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.is_clipping = False


class OptimizerHooks:
    def __init__(self, torch: Any, log: ProcessLog, metrics: Path | None, nudge: int) -> None:
        self._torch, self._log, self._metrics = torch, log, metrics
        self._meter = TensorMeter(torch)
        self._watches: dict[int, _Watch] = {}
        self._numbers = itertools.count()
        self._calls = _Calls()
        # By parameter: the gradient that was clipped, its version after that, and its size before.
        self._clipped: dict[int, tuple[Any, int, Size]] = {}
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        self._nudger = Nudger(torch, self._meter, log, nudge, self._is_compiling) if nudge else None

    def install(self) -> None:
        base, utils = self._torch.optim.Optimizer, self._torch.nn.utils
        # Torch passes the `step` of every optimizer class through this, once.
        patch_step = base.profile_hook_step
        base.profile_hook_step = staticmethod(lambda step: patch_step(self._stepping(step)))
        base.__init__ = self._creating(base.__init__)
        for name in _CLIPPERS:
            if clip := getattr(utils, name, None):
                wrapped = self._clipping(clip)
                setattr(utils, name, wrapped)
                setattr(utils.clip_grad, clip.__name__, wrapped)

    def _creating(self, create: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(create)
        def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            create(optimizer, *args, **kwargs)
            with self._log.guard("nudge the weights"):
                self._watch_of(optimizer)
                if self._nudger and _groups(optimizer):
                    self._nudger.at_creation(_trained(optimizer))

        return __init__

    def _stepping(self, take_step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(take_step)
        def step(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            call = None if self._is_compiling() else self._begin(optimizer)
            if call is None:
                return take_step(optimizer, *args, **kwargs)
            if args and callable(args[0]):
                args = (self._closing(call, args[0]), *args[1:])
            elif callable(kwargs.get("closure")):
                kwargs["closure"] = self._closing(call, kwargs["closure"])
            else:
                self._measure_gradients(call)
            self._calls.steps.append(call)
            try:
                result = take_step(optimizer, *args, **kwargs)
            finally:
                self._calls.steps.pop()
            self._finish(call)
            return result

        return step

    def _closing(self, call: _Step, closure: Callable[..., Any]) -> Callable[..., Any]:
        """With a closure, the gradient exists only once the optimizer has called it."""

        def measured(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            if call.gradients is None:
                self._measure_gradients(call)
            return loss

        return measured

    def _clipping(self, clip: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clip)
        def clipped(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_compiling() or self._calls.is_clipping or self._is_capturing():
                return clip(parameters, *args, **kwargs)
            if isinstance(parameters, Iterator):
                parameters = list(parameters)
            sizes = self._before_clip(parameters)
            self._calls.is_clipping = True
            try:
                result = clip(parameters, *args, **kwargs)
            finally:
                self._calls.is_clipping = False
            self._after_clip(sizes)
            return result

        return clipped

    @_uncompiled
    def _before_clip(self, parameters: Any) -> list[tuple[Tensor, Size]]:
        with self._log.guard("measure the gradient before clipping"):
            listed = [parameters] if self._torch.is_tensor(parameters) else list(parameters)
            sizes = self._gradient_sizes(listed) | self._sizes_before_clip(listed)  # an earlier one
            return [
                (parameter, sizes[id(parameter)]) for parameter in listed if id(parameter) in sizes
            ]
        return []

    @_uncompiled
    def _after_clip(self, sizes: list[tuple[Tensor, Size]]) -> None:
        with self._log.guard("measure the gradient before clipping"):
            for parameter, size in sizes:
                gradient = _gradient(parameter)
                self._clipped[id(parameter)] = weakref.ref(gradient), gradient._version, size

    def _watch_of(self, optimizer: Any) -> _Watch:
        """Kept outside the optimizer, which may be pickled, and need not be hashable."""
        key = id(optimizer)
        if key not in self._watches:
            self._watches[key] = _Watch(next(self._numbers))
            weakref.finalize(optimizer, self._watches.pop, key, None)
        return self._watches[key]

    def _is_capturing(self) -> bool:
        """Reading a number from the GPU would break the capture of a CUDA graph."""
        cuda = self._torch.cuda
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())

    @_uncompiled
    def _begin(self, optimizer: Any) -> _Step | None:
        """None if this step is not logged."""
        with self._log.guard("measure the weights"):
            outer = self._calls.steps
            if any(call.optimizer is optimizer for call in outer) or self._is_capturing():
                return None
            if getattr(optimizer, "found_inf", 0):  # GradScaler has a fused optimizer skip it.
                return None
            call = _Step(optimizer, self._watch_of(optimizer))
            if not (parameters := call.parameters()):
                return None
            for wrapper in outer:
                wrapper.watch.delegated.update(map(id, parameters))
            if call.watch.described_in != os.getpid():
                call.description = self._described(call.watch, parameters)
            call.copies = self._copied(parameters)
            call.lr = _learning_rate(optimizer)
            return call
        return None

    def _described(self, watch: _Watch, parameters: list[Tensor]) -> dict[str, Any]:
        meter, distributed = self._meter, self._torch.distributed
        has_group = distributed.is_available() and distributed.is_initialized()
        return {
            "rank": distributed.get_rank() if has_group else _rank_from_environment(),
            "elements": sum(parameter.numel() for parameter in parameters),
            "created": watch.created,
            "initial_weights": meter.fingerprint(map(meter.flat, parameters)),
            "initial_weight_norm": _norm(total(meter.sizes(map(meter.flat, parameters)))),
        }

    def _copied(self, parameters: list[Tensor]) -> dict[int, tuple[int, Tensor]]:
        counts = [self._meter.local(parameter).numel() for parameter in parameters]
        share = MAX_COPIED if sum(counts) <= MAX_COPIED else max(MAX_COPIED // len(counts), 1)
        copies = {}
        for index, parameter in enumerate(parameters):
            stride = max(math.ceil(counts[index] / share), 1)
            while stride > 1 and math.gcd(stride, counts[index]) > 1:  # or it skips whole columns
                stride += 1
            copies[id(parameter)] = stride, self._meter.flat(parameter)[::stride].clone()
        return copies

    def _gradient_sizes(self, parameters: list[Tensor]) -> dict[int, Size]:
        present = [parameter for parameter in parameters if _gradient(parameter) is not None]
        sizes = self._meter.sizes(self._meter.flat(_gradient(p)) for p in present)
        return {id(parameter): sizes[index] for index, parameter in enumerate(present)}

    def _sizes_before_clip(self, parameters: list[Tensor]) -> dict[int, Size]:
        """A clip counts only if nothing has touched the gradient since."""
        sizes = {}
        for parameter in parameters:
            if (clipped := self._clipped.pop(id(parameter), None)) is not None:
                (reference, version, size), gradient = clipped, _gradient(parameter)
                if (
                    gradient is not None
                    and reference() is gradient
                    and gradient._version == version
                ):
                    sizes[id(parameter)] = size
        return sizes

    @_uncompiled
    def _measure_gradients(self, call: _Step) -> None:
        with self._log.guard("measure the gradient"):
            parameters = call.parameters()
            unclipped = self._sizes_before_clip(parameters)
            if self._nudger:
                gradients = [g for g in map(_gradient, parameters) if g is not None]
                self._nudger.before_step(gradients, call.watch.steps)
            # GradScaler leaves it to a fused optimizer to unscale the gradient.
            grad_scale = getattr(call.optimizer, "grad_scale", None)
            scale = float(grad_scale) if self._torch.is_tensor(grad_scale) else 1.0  # type: ignore[arg-type]
            sizes = self._gradient_sizes(parameters)
            call.gradients = {key: _scaled(size, 1 / scale) for key, size in sizes.items()}
            call.unclipped = {key: _scaled(size, 1 / scale) for key, size in unclipped.items()}

    @_uncompiled
    def _finish(self, call: _Step) -> None:
        watch, meter = call.watch, self._meter
        record: dict[str, Any] = {"lr": call.lr}
        with self._log.guard("measure the update"):
            if not (parameters := call.parameters()):
                return
            if call.gradients is not None:
                own = {k: size for k, size in call.gradients.items() if k not in watch.delegated}
                gradient = total(own.values())
                unclipped = total(call.unclipped.get(key, size) for key, size in own.items())
                record["grad_norm_before_clip"] = _norm(unclipped)
                record.update(grad_norm=_norm(gradient), grad_projection=gradient.projection)
            update = self._update(parameters, call.copies or {})
            record.update(update_norm=_norm(update), update_projection=update.projection)
            if self._nudger:
                self._nudger.after_step(parameters, watch.steps)
            watch.steps += 1
            record["weights"] = meter.fingerprint(map(meter.flat, parameters))
        if call.description:
            self._log.write(optimizer=watch.number, **call.description)
            watch.described_in = os.getpid()
        logged = _bytes_in(self._metrics) if self._metrics else 0
        self._log.write(optimizer=watch.number, time=time.time(), logged=logged, step=record)

    def _update(self, parameters: list[Tensor], copies: dict[int, tuple[int, Tensor]]) -> Size:
        pairs = [
            (parameter, *copies[id(parameter)])
            for parameter in parameters
            if id(parameter) in copies
        ]
        sizes = self._meter.sizes(
            self._meter.minus(self._meter.flat(parameter)[::stride], before)
            for parameter, stride, before in pairs
        )
        return total(_scaled(size, math.sqrt(pairs[i][1])) for i, size in enumerate(sizes))


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    """A parameter group opts out with `"probe": False`."""
    return [
        group for group in optimizer.param_groups if group["params"] and group.get("probe", True)
    ]


def _trained(optimizer: Any) -> list[Tensor]:
    """A master copy may have a gradient without `requires_grad`."""
    listed = {id(each): each for group in _groups(optimizer) for each in group["params"]}
    return [p for p in listed.values() if p.requires_grad or _gradient(p) is not None]


def _gradient(parameter: Tensor) -> Tensor:
    """Megatron's precision-aware optimizer keeps it under another name."""
    gradient = parameter.grad
    return getattr(parameter, "decoupled_grad", None) if gradient is None else gradient


def _learning_rate(optimizer: Any) -> float:
    """The largest of the groups'. A change to another shows in the update."""
    rates = (group.get("lr") for group in _groups(optimizer))
    return max((float(rate) for rate in rates if rate is not None), default=0.0)


def _rank_from_environment() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


def _norm(size: Size) -> float:
    return math.sqrt(size.squares)


def _scaled(size: Size, factor: float) -> Size:
    return size if factor == 1 else Size(size.squares * factor**2, size.projection * factor)


def _bytes_in(metrics: Path) -> int:
    with contextlib.suppress(OSError):
        return metrics.stat().st_size if metrics.is_file() else 0
    return 0
