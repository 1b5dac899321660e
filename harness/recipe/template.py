"""One recipe as written: a file, one row of its matrix, and any overrides."""

import copy
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from check_metrics.errors import did_you_mean
from harness.errors import BadValue, RecipeError, first_fault
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.layers import Layer, file_of, merge, read_layers, shown
from harness.recipe.model import Recipe
from harness.recipe.overrides import Override
from harness.recipe.render import Verbatim, render

MAX_MATRIX_ROWS = 1000
# What templates see of a run that does not exist yet. None of it depends on the machine.
_NO_RUN = {"seed": 0, "run_dir": "/RUN_DIR", "recipe_dir": "/RECIPE_DIR", "python": "python"}
_NOT_RENDERED = ("metrics_patterns",)


class UnfinishedRecipe(RecipeError):
    """The file lacks something that a file extending it could supply."""


@dataclass(frozen=True)
class TreeCopy:
    """A copy of the source tree, which trains in its place. Both paths are absolute."""

    source: Path
    copy: Path


@dataclass(frozen=True)
class RecipeTemplate:
    layers: tuple[Layer, ...]
    matrix_row: dict[str, Any]
    overrides: tuple[Override, ...] = ()
    tree: TreeCopy | None = None

    @property
    def path(self) -> Path:
        return self.layers[0].path

    @property
    def name(self) -> str:
        return self.outline.name

    @cached_property
    def outline(self) -> Recipe:
        """The recipe with placeholders for the seed and the folders."""
        return self._resolve(_NO_RUN)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what it trains, overrides included."""
        return fingerprint(training_of(self.outline))

    def resolve(self, seed: int, run_dir: Path) -> Recipe:
        here = str(self.path.resolve().parent)
        recipe = self._resolve(
            {"seed": seed, "run_dir": str(run_dir), "recipe_dir": here, "python": sys.executable}
        )
        # The resolved recipe is the record of this run, so it names no other seed.
        return recipe if recipe.seed is None else recipe.model_copy(update={"seed": seed})

    def overridden(self, settings: Iterable[str]) -> "RecipeTemplate":
        return replace(self, overrides=tuple(map(Override.parse, settings)))

    def in_copy(self, source: Path, copy: Path) -> "RecipeTemplate":
        return replace(self, tree=TreeCopy(source.resolve(), copy.resolve()))

    def as_filed(self) -> "RecipeTemplate":
        return self.overridden([]) if self.overrides else self

    def error(self, fault: BadValue) -> RecipeError:
        """The fault, under the name of the file or the override that caused it."""
        kind = UnfinishedRecipe if fault.is_gap else RecipeError
        for override in reversed(self.overrides):
            if override.touches(fault.key):
                return kind(f"{shown(self.path)} with --set {override.text}: {fault}")
        origin = file_of(fault.key, self.layers)
        via = "" if origin == self.path else f" (extended by {shown(self.path)})"
        return kind(f"{shown(origin)}{via}: {fault}")

    def _resolve(self, run: dict[str, Any]) -> Recipe:
        values = copy.deepcopy(merge(self.layers))
        values.pop("matrix", None)
        try:
            for override in self.overrides:
                override.apply(values)
            # A key with nothing after it is a key left at its default.
            values = {key: value for key, value in values.items() if value is not None}
            values.setdefault("name", Verbatim(self.path.stem))
            _require_known_keys(values)
            # Braces mean something else in a regular expression.
            patterns = {key: values.pop(key) for key in _NOT_RENDERED if key in values}
            return Recipe.model_validate(render(values, {**self.matrix_row, **run}) | patterns)
        except ValidationError as error:
            raise self.error(first_fault(Recipe, error.errors())) from None
        except BadValue as fault:
            raise self.error(fault) from None


def read_templates(path: Path) -> list[RecipeTemplate]:
    """The recipes of one file, one for each row of its matrix."""
    layers = read_layers(path)
    rows = merge(layers).get("matrix")
    rows = [{}] if rows is None else rows
    if fault := _matrix_fault(rows):
        raise RecipeTemplate(layers, {}).error(BadValue(("matrix",), fault))
    return [RecipeTemplate(layers, row) for row in rows]


def _require_known_keys(values: dict[str, Any]) -> None:
    # Before rendering, where a misspelt key would surface as an undefined variable.
    known = [*Recipe.model_fields, "extends", "matrix"]
    for key in values.keys() - known:
        hint = did_you_mean(key, known) or f" The keys are {', '.join(sorted(known))}."
        if isinstance(params := values.get("params"), dict) and key in params:
            hint = f" Did you mean 'params.{key}'?"
        raise BadValue((key,), f"No such key.{hint}")


def _matrix_fault(rows: object) -> str | None:
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return "Give a list of rows, such as [{gpus: 4}, {gpus: 8}]."
    if len(rows) > MAX_MATRIX_ROWS:
        return f"A matrix may have {MAX_MATRIX_ROWS:,} rows. Split the file."
    taken = {name for row in rows for name in row} & {*_NO_RUN, "params", "resources"}
    return f"{min(taken)!r} already means something in templates. Rename it." if taken else None
