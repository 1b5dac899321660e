"""A recipe file and the files that it extends, merged."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import yaml_files
from harness.errors import BadValue, KeyPath, RecipeError

MAX_LAYERS = 20


@dataclass(frozen=True)
class Layer:
    path: Path
    values: dict[str, Any]
    under: KeyPath = ()  # where these values are in the file


def read_layers(
    path: Path, read: Callable[[Path], dict[str, Any]] = yaml_files.read_mapping
) -> tuple[Layer, ...]:
    """The file, then its parent, and so on."""
    layers: list[Layer] = []
    while True:
        try:
            values = dict(read(path))
            if "format_version" in values:
                raise BadValue((), "It is the record of a past run. Run its recipe with --seed.")
            parent = values.pop("extends", None)
            layers.append(Layer(path, values))
            if parent is None:
                return tuple(layers)
            path = _parent_file(parent, layers)
        except BadValue as fault:
            raise RecipeError(f"{shown(path)}: {fault}") from None


def merge(layers: tuple[Layer, ...]) -> dict[str, Any]:
    """Mappings are merged key by key. Anything else, lists included, is replaced."""
    values: dict[str, Any] = {}
    for layer in reversed(layers):
        # A fixed name belongs to one file; a name template serves the files that extend it.
        if "{{" not in str(values.get("name")):
            values.pop("name", None)
        values = merged(values, layer.values)
    return values


def layer_of(key: KeyPath, layers: Sequence[Layer]) -> Layer:
    """The layer that set this key, or as much of it as is set."""
    return max(layers, key=lambda layer: _levels_present(key, layer.values))


def shown(path: Path) -> str:
    """The path as the user would type it here."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def _parent_file(parent: object, layers: list[Layer]) -> Path:
    if not isinstance(parent, str) or "\0" in parent:
        raise BadValue(("extends",), "Give the path of one file, relative to this one.")
    path = Path(os.path.realpath(layers[-1].path.parent / parent))
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        raise BadValue(("extends",), f"There is no {shown(path)}. Paths are relative to this file.")
    if path in (layer.path.resolve() for layer in layers):
        raise BadValue(("extends",), f"{shown(path)} extends this file in turn. Break the cycle.")
    if len(layers) == MAX_LAYERS:
        raise BadValue(("extends",), f"This passes the limit of {MAX_LAYERS} files in a chain.")
    return path


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    values = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        values[key] = merged(base[key], value) if both_mappings else value
    return values


def _levels_present(key: KeyPath, values: Any) -> int:
    for level, part in enumerate(key):
        if not isinstance(values, dict):
            return len(key)
        if part not in values:
            return level
        values = values[part]
    return len(key)
