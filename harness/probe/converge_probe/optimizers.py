"""Hooks torch's optimizers, and logs samples of each parameter at each step."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .clipping import ClipHooks, Gradient, measure_gradients
from .draws import DrawHooks
from .graphs import is_building_graph, uncompiled
from .identities import Identities
from .log import ProcessLog
from .modules import ModuleHooks
from .naming import Names
from .tensors import Sampler, Tensor, gradient_of

# The options of a parameter group that say what an update is, and not how it is computed.
_SETTINGS = ("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "alpha")


class _Step:
    """One call of `step`. Its dictionaries are keyed by the id of a parameter."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.parameters: dict[int, Tensor] = {}
        self.settings: list[dict[str, Any]] = []
        self.groups: dict[int, int] = {}  # a place in `settings`
        self.weights: dict[int, Tensor] = {}
        self.applied: dict[int, Tensor] | None = None  # the gradient that the optimizer was given
        self.raw: dict[int, Gradient] = {}  # the same before any clip that we saw
        self.clipped: set[int] = set()
        self.scale = 1.0


class _Calls(threading.local):
    def __init__(self) -> None:
        self.steps: list[_Step] = []


class OptimizerHooks:
    def __init__(self, torch: Any, log: ProcessLog, folder: Path, nudge: int, draws: Path) -> None:
        self._torch, self._log = torch, log
        self._sampler = sampler = Sampler(torch, folder)
        self._names = Names(torch, sampler)
        self._identities = Identities(torch)
        self._clips = ClipHooks(torch, sampler, self._identities, log, self._on_clip)
        self._draws = DrawHooks(torch, sampler, log, draws)
        self._modules = ModuleHooks(torch, sampler, self._names, log, nudge)
        self._modules.nudges_sampling = self._draws.follows
        self._calls = _Calls()
        self._numbers = itertools.count()
        self._described: dict[int, int] = {}  # a parameter's number in the log, by its identity
        self._last_weights: dict[tuple[int, ...], tuple[Tensor, list[Any]]] = {}
        self._mentioned: set[str] = set()
        # A forked child has a log of its own.
        os.register_at_fork(after_in_child=self._described.clear)

    def install(self) -> None:
        base = self._torch.optim.Optimizer
        # Torch passes the `step` of every optimizer class through this, once.
        patch_step = base.profile_hook_step
        base.profile_hook_step = staticmethod(lambda step: patch_step(self._stepping(step)))
        base.__init__ = self._creating(base.__init__)
        for hooks in (self._identities, self._names, self._clips, self._draws):
            hooks.install()

    def _creating(self, create: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(create)
        def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            create(optimizer, *args, **kwargs)
            with self._log.guard("watch the forward passes"):
                if _groups(optimizer):
                    self._modules.install()
                    self._clips.install_in_megatron()
                    self._draws.begin(self._rank)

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
                self._sample_gradients(call)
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

        def sampled(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            if call.applied is None:
                self._sample_gradients(call)
            return loss

        return sampled

    def _on_clip(self) -> None:
        """An optimizer that clips inside its step applies the clipped gradient."""
        for call in self._calls.steps[-1:]:
            if call.applied is not None:
                self._sample_gradients(call)

    @uncompiled
    def _begin(self, optimizer: Any) -> _Step | None:
        """None if this step is not logged."""
        with self._log.guard("sample the weights"):
            outer = self._calls.steps
            if any(call.optimizer is optimizer for call in outer):
                return None
            if getattr(optimizer, "found_inf", 0):  # GradScaler has a fused optimizer skip it.
                return None
            call = _Step(optimizer)
            for place, group in enumerate(_groups(optimizer)):
                call.settings.append(_settings_of(group))
                for parameter in filter(_is_trained, group["params"]):
                    call.parameters[id(parameter)], call.groups[id(parameter)] = parameter, place
            self._describe(call)
            call.weights = self._weights(call)
            return call if call.parameters else None
        return None

    def _weights(self, call: _Step) -> dict[int, Tensor]:
        """Transformer Engine's FusedAdam keeps the float32 weights that it trains in its state."""
        weights, state = {}, call.optimizer.state
        for key, parameter in call.parameters.items():
            master = state.get(parameter, {}).get("master_param")
            is_whole = master is not None and master.is_floating_point()
            weights[key] = self._sampler.sample(master if is_whole else parameter)
        return weights

    def _describe(self, call: _Step) -> None:
        identity = self._identities.of
        new = [each for each in call.parameters.values() if identity(each) not in self._described]
        if not new:
            return
        names, siblings = self._names.of_parameters(new)
        described = []
        for parameter in new:
            piece = self._sampler.piece(parameter, self._sampler.local(parameter))
            self._described[identity(parameter)] = number = next(self._numbers)
            described.append(
                {
                    "number": number,
                    "name": names.get(id(parameter)),
                    "shape": list(parameter.shape),
                    "length": len(piece.index),
                    "offsets": piece.offsets,
                    "slots": piece.slots,
                }
            )
        unmentioned = {name: siblings[name] for name in siblings.keys() - self._mentioned}
        self._mentioned.update(unmentioned)
        self._log.write(parameters=described, siblings=unmentioned, rank=self._rank())

    @uncompiled
    def _sample_gradients(self, call: _Step) -> None:
        with self._log.guard("sample the gradients"):
            parameters = list(call.parameters.values())
            unclipped = self._clips.take_unclipped(parameters)
            for wrapper in self._calls.steps:  # It may have seen the clip before we were called.
                unclipped.update({key: wrapper.raw[key] for key in wrapper.clipped})
            present = {id(each): g for each in parameters if (g := gradient_of(each)) is not None}
            for gradient in present.values():
                self._modules.nudge_in_place(gradient)
            call.clipped.update(unclipped)
            call.raw = unclipped | call.raw
            unseen = [each for each in parameters if id(each) not in call.raw]
            fresh = measure_gradients(self._sampler, unseen)
            call.raw.update(fresh)
            call.applied = {
                key: fresh[key].sample if key in fresh else self._sampler.sample(gradient)
                for key, gradient in present.items()
            }
            # GradScaler leaves it to a fused optimizer to unscale the gradient.
            grad_scale: Any = getattr(call.optimizer, "grad_scale", None)
            call.scale = float(grad_scale) if self._torch.is_tensor(grad_scale) else 1.0

    @uncompiled
    def _finish(self, call: _Step) -> None:
        with self._log.guard("sample the update"):
            for wrapper in self._calls.steps:  # The innermost optimizer logs a parameter.
                for key in call.parameters:
                    wrapper.parameters.pop(key, None)
            if call.parameters:
                self._log.write(**self._record(call), time=time.time())

    def _record(self, call: _Step) -> dict[str, Any]:
        fetch, write, applied = self._sampler.fetch, self._sampler.write, call.applied or {}
        keys, weights = list(call.parameters), self._weights(call)
        numbers = tuple(self._described[self._identities.of(p)] for p in call.parameters.values())
        with_gradient = [key for key in keys if key in applied]
        clipped = [key for key in with_gradient if key in call.clipped]
        before, after = fetch([call.weights[key] for key in keys]), fetch(list(weights.values()))
        # Most steps begin with the weights that the last one left, which are already written.
        last, place = self._last_weights.get(numbers, (None, None))
        is_unchanged = last is not None and self._torch.equal(last, before)
        samples = {"before": place if is_unchanged else write(before), "after": write(after)}
        self._last_weights[numbers] = after, samples["after"]  # type: ignore[assignment]
        samples["applied"] = write(fetch([applied[key] for key in with_gradient]) / call.scale)
        samples["raw"] = write(fetch([call.raw[key].sample for key in clipped]) / call.scale)
        samples["norms"] = write(fetch([call.raw[key].norm for key in with_gradient]) / call.scale)
        self._modules.end_first_step(self._rank())
        return {
            "stepped": numbers,
            "groups": [call.groups[key] for key in keys],
            "bytes": [weights[key].element_size() for key in keys],
            "gradients": [
                (key in applied) + (key in applied and key in call.clipped) for key in keys
            ],
            "settings": call.settings,
            "samples": samples,
            "tokens": self._modules.take_tokens(),
            "draws": self._draws.end_step(),
        }

    def _rank(self) -> int:
        distributed, rank = self._torch.distributed, os.environ.get("RANK", "")
        if distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_rank())
        return int(rank) if rank.isdecimal() else 0


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    """A parameter group opts out with `"probe": False`."""
    return [
        group for group in optimizer.param_groups if group["params"] and group.get("probe", True)
    ]


def _is_trained(parameter: Tensor) -> bool:
    """A master copy may have a gradient without `requires_grad`."""
    return bool(parameter.requires_grad or gradient_of(parameter) is not None)


def _settings_of(group: dict[str, Any]) -> dict[str, float]:
    """`betas` becomes `beta1` and `beta2`."""
    settings = {}
    for name in _SETTINGS:
        value: Any = group.get(name)
        if isinstance(value, (tuple, list)):
            for place, part in enumerate(value, 1):
                if hasattr(part, "__float__"):
                    settings[f"{name.rstrip('s')}{place}"] = float(part)
        elif hasattr(value, "__float__"):
            settings[name] = float(value)
    return settings
