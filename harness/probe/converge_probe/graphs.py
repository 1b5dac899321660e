"""Keeps the probe out of what torch.compile traces and what a CUDA graph captures."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def is_building_graph(torch: Any) -> bool:
    """Reading a number from a tensor would then break the graph, or raise an error."""
    if hasattr(getattr(torch, "compiler", None), "is_compiling") and torch.compiler.is_compiling():
        return True
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def uncompiled(method: Callable[..., _Result]) -> Callable[..., _Result]:
    """Between the graphs of a compiled function, torch would compile the probe's own code."""
    disabled = functools.cache(lambda: sys.modules["torch._dynamo"].disable(method))

    def call(*args: Any) -> _Result:
        is_loaded = hasattr(sys.modules.get("torch._dynamo"), "disable")
        chosen: Callable[..., _Result] = disabled() if is_loaded else method
        return chosen(*args)

    return call
