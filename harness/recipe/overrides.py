"""`--set a.b=value`."""

import contextlib
import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from harness import yaml_files
from harness.errors import BadValue, KeyPath, RecipeError
from harness.recipe.identity import flattened
from harness.recipe.render import Verbatim

_FILE_ONLY = ("name", "extends", "matrix")


@dataclass(frozen=True)
class Override:
    text: str
    key: tuple[str, ...]
    value: Any

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text, _key_of(text), _scalar(text.partition("=")[2]))

    @classmethod
    def of(cls, name: str, value: Any) -> Self:
        """From a file, where a value has its type already, and may be a list."""
        text = f"{name}={json.dumps(value, ensure_ascii=False)}"
        return cls(text, _key_of(text), Verbatim(value) if isinstance(value, str) else value)

    def touches(self, key: KeyPath) -> bool:
        shared = min(len(key), len(self.key))
        return bool(key) and tuple(map(str, key[:shared])) == self.key[:shared]

    def apply(self, values: dict[str, Any]) -> None:
        holder: Any = values
        for level in range(len(self.key) - 1):
            slot = self._slot(holder, level)
            if isinstance(holder, dict) and holder.get(slot) is None:
                holder[slot] = {}
            holder = holder[slot]
        holder[self._slot(holder, len(self.key) - 1)] = copy.deepcopy(self.value)

    def _slot(self, holder: Any, level: int) -> str | int:
        part, above = self.key[level], ".".join(self.key[:level])
        if isinstance(holder, dict):
            return part
        if not isinstance(holder, list):
            raise BadValue(self.key, f"{above} is one value, with no keys under it.")
        if not part.isdecimal() or int(part) >= len(holder):
            raise BadValue(self.key, f"{above} is a list of {len(holder)}, numbered from 0.")
        return int(part)


def overrides_in(block: Mapping[str, Any]) -> tuple[Override, ...]:
    """From a file, where keys may be nested or dotted."""
    return tuple(Override.of(key, value) for key, value in flattened(block))


def _key_of(text: str) -> tuple[str, ...]:
    name, equals, _ = text.partition("=")
    key = tuple(name.strip().split("."))
    if not equals or not all(key) or len(key) > yaml_files.MAX_DEPTH:
        raise RecipeError(f"--set {text}: Write it as key=value, such as params.lr=1e-6.")
    if key[0] in _FILE_ONLY:
        raise RecipeError(f"--set {text}: {key[0]} can be set only in the recipe's file.")
    return key


def _scalar(text: str) -> Any:
    """A number, boolean or null where YAML reads the whole text as one; otherwise text."""
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if quoted or (len(text.split()) == 1 and not text.startswith(("#", "&", "!", "---"))):
        with contextlib.suppress(BadValue):
            value = yaml_files.parse(text)
            if value is None or isinstance(value, int | float):
                return value
            if quoted and isinstance(value, str):
                return Verbatim(value)
    return Verbatim(text)
