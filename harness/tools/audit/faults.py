"""A bug or a harmless patch that an audit plants, and which recipes it can reach."""

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from check_metrics.errors import ConvergeError, did_you_mean
from harness.errors import RecipeError
from harness.recipe.identity import flattened
from harness.recipe.model import Argument, Recipe, Settings
from harness.recipe.overrides import Override

# A fault that set one of these would move the goalposts, and leave the training alone.
_JUDGING_KEYS = {"checks", "baseline", "false_alarm", "hardware", "quarantine", "suites"}


class AuditError(ConvergeError):
    """A fault file, or the way an audit was asked for, is invalid."""


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("It is empty. Write one line")
    return " ".join(text.split())


Line = Annotated[Argument, AfterValidator(_one_line), Field(max_length=500)]


class Fault(Settings):
    name: Annotated[Line, Field(max_length=100)]
    mechanism: Line
    report: Line
    harmless: bool = False  # It must change nothing, so a red verdict is a false alarm.
    group: Line | None = None
    stack: str | None = None
    recipes: list[Argument] = []
    needs: list[dict[str, Any]] = []  # it reaches a recipe that meets any one of these
    set: dict[str, Any] = {}
    patch: str | None = None  # once read, the diff itself

    def reaches(self, recipe: Recipe) -> bool:
        return self.out_of_reach([recipe]) is None

    def out_of_reach(self, recipes: Sequence[Recipe]) -> str | None:
        """Which of its conditions rules out the last of these recipes, if none is left."""
        left = [recipe for recipe in recipes if self.stack in (None, recipe.stack)]
        if not left:
            return f"It reaches no recipe: none uses the stack {self.stack}."
        left = [recipe for recipe in left if matches(recipe.name, self.recipes or ["*"])]
        if not left:
            return f"It reaches no recipe: none matches {', '.join(self.recipes)}."
        documents = [recipe.model_dump(mode="json") for recipe in left]
        if any(_meets(document, needs) for document in documents for needs in self.needs or [{}]):
            return None
        return f"It reaches no recipe: none has {' or '.join(map(json.dumps, self.needs))}."

    @property
    def overrides(self) -> tuple[Override, ...]:
        return tuple(Override.of(key, value) for key, value in self.set.items())

    @field_validator("recipes", "needs", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, value: object) -> object:
        return value if isinstance(value, list) else [value]

    @field_validator("needs")
    @classmethod
    def _of_recipe_keys(cls, choices: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [_dotted_recipe_keys(needs) for needs in choices]

    @field_validator("set")
    @classmethod
    def _as_set_takes(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = _dotted_recipe_keys(values)
        for key, value in values.items():
            if isinstance(value, dict | list):
                raise ValueError(f"{key} must be one value. Set a list's items as {key}.0")
            if key.partition(".")[0] in _JUDGING_KEYS:
                raise ValueError(f"{key} changes how a run is judged. Change what it trains")
            try:
                Override.of(key, value)
            except RecipeError as error:
                raise ValueError(str(error).rstrip(".")) from None
        return values

    @model_validator(mode="after")
    def _changes_one_way(self) -> Self:
        if bool(self.set) == bool(self.patch):
            raise ValueError("Give either set (recipe overrides) or patch (a diff), and not both")
        return self


def matches(name: str, globs: Sequence[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def _dotted_recipe_keys(values: dict[str, Any]) -> dict[str, Any]:
    dotted = dict(flattened(values))
    for key in dotted:
        if (top := key.partition(".")[0]) not in Recipe.model_fields:
            hint = did_you_mean(top, Recipe.model_fields) or f" Did you mean 'params.{key}'?"
            raise ValueError(f"A recipe has no key {top!r}.{hint}")
    return dotted


def _meets(recipe: dict[str, Any], needs: dict[str, Any]) -> bool:
    return all(_is_met(list(_values_at(recipe, key)), wanted) for key, wanted in needs.items())


def _is_met(values: list[object], wanted: object) -> bool:
    # A recipe's env and command hold text, even where the file has a number.
    if isinstance(wanted, bool) or wanted is None:
        is_on = any(value and str(value).lower() not in ("0", "false") for value in values)
        return is_on == bool(wanted)
    return wanted in values or str(wanted) in values


def _values_at(holder: object, key: str) -> Iterator[object]:
    """A `*` stands for any one name or index. A mapping's own keys may have dots in them."""
    if isinstance(holder, list):
        holder = {str(index): item for index, item in enumerate(holder)}
    for name, value in holder.items() if isinstance(holder, dict) else ():
        first = "*" if key.partition(".")[0] == "*" else name
        if key == first:
            yield value
        elif key.startswith(f"{first}."):
            yield from _values_at(value, key.removeprefix(f"{first}."))
