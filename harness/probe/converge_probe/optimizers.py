"""Hooks torch's optimizers, and logs one record for each step."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .clipping import ClipHooks
from .graphs import is_building_graph, uncompiled
from .log import ProcessLog
from .nudging import Nudger
from .tensors import Size, Tensor, TensorMeter, gradient_of, total

# The most weights that are copied to measure an update. Larger models give an even sample.
MAX_COPIED = 2**24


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


class OptimizerHooks:
    def __init__(self, torch: Any, log: ProcessLog, metrics: Path | None, nudge: int) -> None:
        self._torch, self._log, self._metrics = torch, log, metrics
        self._meter = TensorMeter(torch)
        self._watches: dict[int, _Watch] = {}
        self._numbers = itertools.count()
        self._calls = _Calls()
        self._clips = ClipHooks(torch, self._meter, log, self._on_clip)
        self._nudger = Nudger(torch, self._meter, log, nudge) if nudge else None

    def install(self) -> None:
        base = self._torch.optim.Optimizer
        # Torch passes the `step` of every optimizer class through this, once.
        patch_step = base.profile_hook_step
        base.profile_hook_step = staticmethod(lambda step: patch_step(self._stepping(step)))
        base.__init__ = self._creating(base.__init__)
        self._clips.install()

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
            call = None if is_building_graph(self._torch) else self._begin(optimizer)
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

    def _on_clip(self) -> None:
        """An optimizer that clips inside its step applies the clipped gradient."""
        for call in self._calls.steps[-1:]:
            if call.gradients is not None:
                self._measure_gradients(call)

    def _watch_of(self, optimizer: Any) -> _Watch:
        """Kept outside the optimizer, which may be pickled, and need not be hashable."""
        key = id(optimizer)
        if key not in self._watches:
            self._watches[key] = _Watch(next(self._numbers))
            weakref.finalize(optimizer, self._watches.pop, key, None)
        return self._watches[key]

    @uncompiled
    def _begin(self, optimizer: Any) -> _Step | None:
        """None if this step is not logged."""
        with self._log.guard("measure the weights"):
            outer = self._calls.steps
            if any(call.optimizer is optimizer for call in outer):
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
            "initial_weight_norm": total(meter.sizes(map(meter.flat, parameters))).norm,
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

    @uncompiled
    def _measure_gradients(self, call: _Step) -> None:
        with self._log.guard("measure the gradient"):
            parameters = call.parameters()
            unclipped = self._clips.take_sizes(parameters)
            if self._nudger:
                gradients = [g for g in map(gradient_of, parameters) if g is not None]
                self._nudger.before_step(gradients, call.watch.steps)
            # GradScaler leaves it to a fused optimizer to unscale the gradient.
            grad_scale: Any = getattr(call.optimizer, "grad_scale", None)
            scale = float(grad_scale) if self._torch.is_tensor(grad_scale) else 1.0
            sizes = self._meter.gradient_sizes(parameters)
            call.gradients = {key: size.times(1 / scale) for key, size in sizes.items()}
            unscaled = {key: size.times(1 / scale) for key, size in unclipped.items()}
            call.unclipped = unscaled | call.unclipped

    @uncompiled
    def _finish(self, call: _Step) -> None:
        watch, meter = call.watch, self._meter
        record: dict[str, Any] = {"lr": call.lr}
        with self._log.guard("measure the update"):
            if not (parameters := call.parameters()):
                return
            if call.gradients is not None:
                own = {k: size for k, size in call.gradients.items() if k not in watch.delegated}
                gradient = total(own.values())
                # With no clip seen it is unknown, since the trainer may clip by its own code.
                if call.unclipped:
                    unclipped = total(call.unclipped.get(key, size) for key, size in own.items())
                    record["grad_norm_before_clip"] = unclipped.norm
                record.update(grad_norm=gradient.norm, grad_projection=gradient.projection)
            update = self._update(parameters, call.copies or {})
            record.update(update_norm=update.norm, update_projection=update.projection)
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
        meter = self._meter
        kept = [(each, *copies[id(each)]) for each in parameters if id(each) in copies]
        sizes = meter.sizes(
            meter.minus(meter.flat(parameter)[::stride], before)
            for parameter, stride, before in kept
        )
        return total(size.times(math.sqrt(stride)) for size, (_, stride, _) in zip(sizes, kept))


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    """A parameter group opts out with `"probe": False`."""
    return [
        group for group in optimizer.param_groups if group["params"] and group.get("probe", True)
    ]


def _trained(optimizer: Any) -> list[Tensor]:
    """A master copy may have a gradient without `requires_grad`."""
    listed = {id(each): each for group in _groups(optimizer) for each in group["params"]}
    return [p for p in listed.values() if p.requires_grad or gradient_of(p) is not None]


def _learning_rate(optimizer: Any) -> float:
    """The largest of the groups'. A change to another shows in the update."""
    rates = (group.get("lr") for group in _groups(optimizer))
    return max((float(rate) for rate in rates if rate is not None), default=0.0)


def _rank_from_environment() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


def _bytes_in(metrics: Path) -> int:
    with contextlib.suppress(OSError):
        return metrics.stat().st_size if metrics.is_file() else 0
    return 0
