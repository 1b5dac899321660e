"""Lays a model's parameters out by kind and layer, to show which of them moved."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from check_metrics.english import counted
from harness.reports.comparison_wording import line_ranges
from harness.runs.comparison import TensorMove

MAX_KINDS = 40
MAX_LISTED = 40
HEADINGS = ("Parameter", "In its", "Off by", "Times the noise")
# A cell's class, and what the key says of it.
SHADES = {
    "same": "identical",
    "noise": "within noise",
    "slight": "off by under 1%",
    "clear": "under 20%",
    "large": "20% or more",
}
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class Kind:
    """Parameters whose names differ only in their numbers, such as each layer's `q_proj.weight`."""

    name: str
    cells: list[TensorMove | None]  # the furthest moved in each layer. Some layers may have none.
    caption: str
    has_moved: bool


@dataclass(frozen=True)
class ParameterMap:
    quantity: str
    kinds: list[Kind]
    kinds_left_out: int
    moved: int
    total: int


def maps_of(tensors: Sequence[TensorMove]) -> list[ParameterMap]:
    """One for each quantity, with those that moved first."""
    by_quantity: dict[str, list[TensorMove]] = defaultdict(list)
    for tensor in tensors:
        by_quantity[tensor.quantity].append(tensor)
    maps = [_map_of(quantity, its_own) for quantity, its_own in by_quantity.items()]
    return sorted(maps, key=lambda one: not one.moved)


def shade_of(tensor: TensorMove) -> str:
    if not _has_moved(tensor):
        return "noise" if tensor.size else "same"
    return "slight" if tensor.size < 0.01 else "clear" if tensor.size < 0.2 else "large"


def furthest_moved(tensors: Sequence[TensorMove]) -> list[list[str]]:
    """Rows under HEADINGS."""
    moved = sorted(filter(_has_moved, tensors), key=_distance, reverse=True)[:MAX_LISTED]
    return [[one.parameter, one.quantity, _share(one.size), _times(one.excess)] for one in moved]


def _map_of(quantity: str, tensors: list[TensorMove]) -> ParameterMap:
    by_kind: dict[str, dict[int, list[TensorMove]]] = defaultdict(lambda: defaultdict(list))
    layers_of: dict[str, set[int]] = defaultdict(set)
    for tensor in tensors:
        # The first number in a name is the layer. The experts of one layer share a cell.
        number = _NUMBER.search(tensor.parameter)
        name, layer = _NUMBER.sub("*", tensor.parameter), int(number[0]) if number else 0
        by_kind[name][layer].append(tensor)
        layers_of[name.partition("*")[0]].add(layer)
    kinds = [
        _kind_of(name, by_layer, sorted(layers_of[name.partition("*")[0]]))
        for name, by_layer in by_kind.items()
    ]
    kept = {kind.name for kind in sorted(kinds, key=lambda kind: not kind.has_moved)[:MAX_KINDS]}
    shown = [kind for kind in kinds if kind.name in kept]
    moved = sum(map(_has_moved, tensors))
    return ParameterMap(quantity, shown, len(kinds) - len(shown), moved, len(tensors))


def _kind_of(name: str, by_layer: dict[int, list[TensorMove]], layers: list[int]) -> Kind:
    furthest = {layer: max(tensors, key=_distance) for layer, tensors in by_layer.items()}
    moved = sorted(layer for layer, tensor in furthest.items() if _has_moved(tensor))
    if not moved or "*" not in name:
        caption = "moved" if moved else ""
    elif len(moved) == len(furthest) > 1:
        caption = f"all {counted(len(moved), 'layer')}"
    else:
        caption = f"layer{'s' * (len(moved) > 1)} {line_ranges(moved)}"
    return Kind(name, [furthest.get(layer) for layer in layers], caption, bool(moved))


def _has_moved(tensor: TensorMove) -> bool:
    return not tensor.excess <= 1  # A NaN has moved.


def _distance(tensor: TensorMove) -> tuple[float, float]:
    excess, size = (math.inf if math.isnan(x) else x for x in (tensor.excess, tensor.size))
    return excess, size


def _share(size: float) -> str:
    return f"{100 * size:.3g}%" if size < 10 else _times(size) + " times" * math.isfinite(size)


def _times(ratio: float) -> str:
    return f"{ratio:.3g}" if math.isfinite(ratio) else "-"
