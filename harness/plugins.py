"""Finds stacks and launchers by entry point, so that other packages can add their own."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from check_metrics.errors import did_you_mean
from harness.errors import BadValue


@cache
def find_plugin(kind: Literal["stack", "launcher"], name: str) -> Any:
    installed = entry_points(group=f"convergence_harness.{kind}s")
    if name not in installed.names:
        known = sorted(installed.names)
        hint = did_you_mean(name, known) or f" There are {', '.join(known)}."
        raise BadValue((kind,), f"No {kind} is called {name!r}.{hint}")
    try:
        return installed[name].load()
    except (ImportError, AttributeError) as error:
        raise BadValue((kind,), f"{name!r} does not load: {error}. Reinstall it.") from None
