"""One recipe as written: a file, one row of its matrix, and any overrides."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from check_metrics.errors import did_you_mean
from harness.errors import BadValue, KeyPath, RecipeError, first_fault
from harness.recipe import sandbox
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.layers import Layer, layer_of, merge, shown
from harness.recipe.model import Recipe
from harness.recipe.overrides import Override
from harness.recipe.render import Verbatim, is_template, render
from harness.recipe.shared import ADDED_LISTS, applies, value_at, with_shared
from harness.recipe.tree import TreeCopy
from harness.yaml_files import copied

MAX_MATRIX_ROWS = 1000
# The rows of one file share these: once for their values, and once for their templates' steps.
MAX_MATRIX_SIZE = 500_000
# What templates see of a run that does not exist yet. None of it depends on the machine.
_NO_RUN = {"seed": 0, "run_dir": "/RUN_DIR", "recipe_dir": "/RECIPE_DIR", "python": "python"}


class UnfinishedRecipe(RecipeError):
    """The file lacks something that a file extending it could supply."""


@dataclass(frozen=True)
class RecipeTemplate:
    layers: tuple[Layer, ...]
    matrix_row: dict[str, Any]
    overrides: tuple[Override, ...] = ()
    tree: TreeCopy | None = None
    shared: tuple[Layer, ...] = ()  # the blocks of _suites.yaml that apply to it
    steps: int = sandbox.MAX_STEPS  # that its templates may take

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
        overrides = tuple(map(Override.parse, settings))
        return replace(self, overrides=overrides) if overrides or self.overrides else self

    def with_checks(self, checks: Iterable[str]) -> "RecipeTemplate":
        """With these in place of its own and its suites'. They do not count as an override."""
        own, *parents = self.layers
        values = own.values | {"checks": [*map(Verbatim, checks)]}
        return replace(
            self,
            layers=(replace(own, values=values), *parents),
            shared=tuple(replace(b, values=b.values | {"checks": []}) for b in self.shared),
            overrides=tuple(change for change in self.overrides if change.key[0] != "checks"),
        )

    def with_controls_of(self, other: "RecipeTemplate") -> "RecipeTemplate":
        """With the other's controls, as they were written, wherever it has none of that name."""
        own, *parents = self.layers
        controls = (other._written.get("controls") or {}) | (self._written.get("controls") or {})
        first = replace(own, values=own.values | {"controls": controls})
        return replace(self, layers=(first, *parents))

    def as_filed(self) -> "RecipeTemplate":
        return self.overridden([]) if self.overrides else self

    def error(self, fault: BadValue) -> RecipeError:
        """The fault, under the name of the file or the override that caused it."""
        kind = UnfinishedRecipe if fault.is_gap else RecipeError
        for override in reversed(self.overrides):
            if override.touches(fault.key):
                return kind(f"{shown(self.path)} with --set {override.text}: {fault}")
        origin, key = self.origin_of(fault.key)
        via = "" if origin.path == self.path else f" (extended by {shown(self.path)})"
        via = f" (for {shown(self.path)})" if origin.under else via
        return kind(f"{shown(origin.path)}{via}: {BadValue(origin.under + key, fault.reason)}")

    def origin_of(self, key: KeyPath) -> tuple[Layer, KeyPath]:
        """The layer that holds this key of the recipe, and the key there."""
        own = layer_of(key, self.layers)
        for name in ADDED_LISTS if self.shared else ():
            if key[: len(name)] == name and isinstance((*key, "")[len(name)], int):
                entry = value_at(key[: len(name) + 1], self._written)
                for layer in (own, *self.shared):
                    if entry in (entries := value_at(name, layer.values) or []):
                        return layer, (*name, entries.index(entry), *key[len(name) + 1 :])
        return layer_of(key, (own, *reversed(self.shared))), key

    @cached_property
    def _written(self) -> dict[str, Any]:
        values = with_shared(merge(self.layers), self.shared)
        values.pop("matrix", None)
        return values

    def _resolve(self, run: dict[str, Any]) -> Recipe:
        try:
            values = copied(self._written)
            for override in self.overrides:
                override.apply(values)
            values = self._prepared(values)
            _require_known_keys(values)
            rendered = render(values, {**self.matrix_row, **run}, self.steps)
            return Recipe.model_validate(rendered, context=run)
        except ValidationError as error:
            raise self.error(first_fault(Recipe, error.errors())) from None
        except BadValue as fault:
            raise self.error(fault) from None

    def _prepared(self, values: dict[str, Any]) -> dict[str, Any]:
        # A key with nothing after it is a key left at its default.
        values = {key: value for key, value in values.items() if value is not None}
        values.setdefault("name", Verbatim(self.path.stem))
        # Braces mean something else in a regular expression.
        if isinstance(patterns := values.get("metrics_patterns"), list):
            values["metrics_patterns"] = [*map(_verbatim, patterns)]
        searches = values.get("log_checks")
        for entries in searches.values() if isinstance(searches, dict) else ():
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict) and "regex" in entry:
                    entry["regex"] = _verbatim(entry["regex"])
        return values

    def _in_suites(self, blocks: Sequence[Layer]) -> "RecipeTemplate":
        """With the blocks that apply to it. Its own files must settle which those are."""
        suites = self._written.get("suites") or []
        if is_template(suites) or (isinstance(suites, list) and any(map(is_template, suites))):
            known = {**self._written, **self.matrix_row}
            try:
                suites = render({"suites": suites}, known, self.steps)["suites"]
            except BadValue as fault:
                raise self.error(fault) from None
        names = suites if isinstance(suites, list) else []
        template = replace(self, shared=tuple(block for block in blocks if applies(block, names)))
        if template.outline.suites != [*map(str, names)]:
            reason = "Beside a _suites.yaml, this can use only the matrix and plain values."
            raise self.error(BadValue(("suites",), reason))
        return template


def templates_of(layers: tuple[Layer, ...], blocks: Sequence[Layer] = ()) -> list[RecipeTemplate]:
    """The recipes of one file, one for each row of its matrix."""
    rows = merge(layers).get("matrix")
    templates = [RecipeTemplate(layers, {})]
    if rows is not None:
        if fault := _matrix_fault(rows, [*layers, *blocks]):
            raise templates[0].error(BadValue(("matrix",), fault))
        steps = min(sandbox.MAX_STEPS, MAX_MATRIX_SIZE // len(rows))
        templates = [RecipeTemplate(layers, row, steps=steps) for row in rows]
    return [template._in_suites(blocks) for template in templates] if blocks else templates


def _verbatim(value: object) -> object:
    return Verbatim(value) if isinstance(value, str) else value


def _require_known_keys(values: dict[str, Any]) -> None:
    # Before rendering, where a misspelt key would surface as an undefined variable.
    known = [*Recipe.model_fields, "extends", "matrix"]
    for key in values.keys() - known:
        hint = did_you_mean(key, known) or f" The keys are {', '.join(sorted(known))}."
        if isinstance(params := values.get("params"), dict) and key in params:
            hint = f" Did you mean 'params.{key}'?"
        raise BadValue((key,), f"No such key.{hint}")


def _matrix_fault(rows: object, layers: Sequence[Layer]) -> str | None:
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return "Give a list of rows, such as [{gpus: 4}, {gpus: 8}]."
    if len(rows) > MAX_MATRIX_ROWS:
        return f"This is over the limit of {MAX_MATRIX_ROWS:,} rows. Split the file."
    items, characters = sandbox.measure([layer.values | {"matrix": None} for layer in layers])
    if len(rows) * (items + characters / sandbox.CHARACTERS_PER_STEP) > MAX_MATRIX_SIZE:
        return (
            f"{len(rows):,} rows of this recipe are over the limit of {MAX_MATRIX_SIZE:,} values, "
            f"where {sandbox.CHARACTERS_PER_STEP} characters count as one. Split the file."
        )
    taken = {name for row in rows for name in row} & {*_NO_RUN, "params", "resources"}
    return f"{min(taken)!r} already means something in templates. Rename it." if taken else None
