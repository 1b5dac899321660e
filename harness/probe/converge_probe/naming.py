"""Finds the names of modules and parameters, which an optimizer does not know."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from .graphs import is_building_graph
from .tensors import Sampler, Tensor

# What DDP, torch.compile, FSDP and activation checkpointing put into a name.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Names:
    def __init__(self, torch: Any, sampler: Sampler) -> None:
        self._torch, self._sampler = torch, sampler
        # By id, since a module need not be hashable.
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._copied: set[int] = set()  # the ids of parameters whose copy has been found

    def install(self) -> None:
        base = self._torch.nn.Module
        base.__init__ = self._remembering(base.__init__)
        base.__setstate__ = self._remembering(base.__setstate__)  # for copies, and unpickling

    def _remembering(self, method: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(method)
        def remembered(module: Any, *args: Any, **kwargs: Any) -> None:
            method(module, *args, **kwargs)
            if not is_building_graph(self._torch):
                self._modules[id(module)] = module

        return remembered

    def _models(self) -> list[Any]:
        """The modules that no other holds, the one with the most parameters first."""
        alive = [each for each in list(self._modules.values()) if "_modules" in vars(each)]
        held = {id(child) for module in alive for child in module._modules.values()}
        roots = [module for module in alive if id(module) not in held]
        return sorted(roots, key=lambda root: -len(list(root.parameters())))

    def of_modules(self) -> dict[int, str]:
        """By id. A model itself has the empty name."""
        names: dict[int, str] = {}
        for model in self._models():
            for name, module in model.named_modules():
                names.setdefault(id(module), _plain(name))
        return names

    def of_parameters(self, trained: list[Tensor]) -> tuple[dict[int, str], dict[str, bool]]:
        """Names by id, and whether each parameter of the same models requires a gradient."""
        models = [
            {_plain(name): parameter for name, parameter in model.named_parameters()}
            for model in self._models()
        ]
        wanted = {id(parameter) for parameter in trained}
        names: dict[int, str] = {}
        siblings: dict[str, bool] = {}
        for model in models:
            # Megatron keeps the float32 copy that it trains as an attribute.
            own = {id(getattr(each, "main_param", each)): name for name, each in model.items()}
            own.update({id(each): name for name, each in model.items()})
            if found := {key: own[key] for key in wanted & own.keys() - names.keys()}:
                names.update(found)
                siblings.update({name: each.requires_grad for name, each in model.items()})
        originals: dict[Any, list[tuple[str, Tensor]]] = {}
        for name, each in (item for model in models for item in model.items()):
            if id(each) not in names and each.requires_grad:
                originals.setdefault(each.shape, []).append((name, each))
        for copy in (each for each in trained if id(each) not in names):
            if original := self._take_original(copy, originals.get(copy.shape, [])):
                names[id(copy)] = original
        return names, siblings

    def _take_original(self, copy: Tensor, candidates: list[tuple[str, Tensor]]) -> str | None:
        """A master or offloaded copy takes the name of the first parameter that it equals."""
        values = self._sampler.sample(copy)
        for name, parameter in candidates:
            if not parameter.is_meta and id(parameter) not in self._copied:
                original = self._sampler.sample(parameter)
                if self._torch.equal(values.to(original), original):
                    self._copied.add(id(parameter))
                    return name
        return None


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
