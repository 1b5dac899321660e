"""Imports the parts that a config names, and refuses one that does not fit its protocol."""

import inspect
import pkgutil
from typing import Any, get_args, get_type_hints

from harness.trainer.config import BUNDLED_PARTS, PartsConfig
from harness.trainer.errors import ConfigError, one_line
from harness.trainer.protocols import Parts


def load_parts(config: PartsConfig) -> Parts:
    """Every part, checked now so that none fails an hour in, at its first call."""
    roles = get_type_hints(Parts).items()
    return Parts(**{role: _load(role, getattr(config, role), kind) for role, kind in roles})


def _load(role: str, name: str, annotation: Any) -> Any:
    bundled = BUNDLED_PARTS[role].get(name)
    try:
        part = pkgutil.resolve_name(f"harness.trainer.{bundled}" if bundled else name)
    except Exception as error:  # importing runs the user's module, which can raise anything
        raise ConfigError(
            f"parts.{role}: cannot import {name} ({one_line(error)}). Its module must be "
            "installed, in the current folder or on PYTHONPATH."
        ) from None
    if class_protocol := get_args(annotation):
        misfit = _class_misfit(part, class_protocol[0])
    else:
        misfit = _call_misfit(part, _parameters(annotation.__call__)[1:], "it")
    if misfit:
        raise ConfigError(f"parts.{role}: {name} does not fit: {misfit}.")
    return part


def _class_misfit(part: Any, protocol: type) -> str | None:
    if not inspect.isclass(part):
        return f"it must be a class, like harness.trainer.protocols.{protocol.__name__}"
    for name, wanted in vars(protocol).items():
        if not inspect.isfunction(wanted) or name == "__subclasshook__":
            continue
        parameters = _parameters(wanted)
        if name == "__init__":
            misfit = _call_misfit(part, parameters[1:], "its constructor")
        elif not hasattr(part, name):
            misfit = f"it needs a method {name}({', '.join(parameters)})"
        else:
            takes_self = inspect.isfunction(inspect.getattr_static(part, name))
            expected = parameters if takes_self else parameters[1:]
            misfit = _call_misfit(getattr(part, name), expected, f"its method {name}")
        if misfit:
            return misfit
    return None


def _call_misfit(function: Any, expected: list[str], subject: str) -> str | None:
    wanted = f"{subject} must take ({', '.join(expected)})"
    if not callable(function) or inspect.iscoroutinefunction(function):
        return f"{wanted}, and be a plain function"
    try:
        signature = inspect.signature(function)
    except ValueError:
        return f"{wanted}, but has no signature to check; wrap it in a Python function"
    misfit = f"{wanted}, but takes ({', '.join(signature.parameters)})"
    try:
        bound = signature.bind(*expected).arguments
    except TypeError:
        return misfit
    # Names are free, but one of ours in another's place means that arguments would be swapped.
    swapped = any(
        name in expected and isinstance(given, str) and name != given
        for name, given in bound.items()
    )
    return misfit if swapped else None


def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)
