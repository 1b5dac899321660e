"""A trainer's settings: the recipe's own, merged with those that the harness passes."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from harness.errors import BadValue, first_fault
from harness.recipe.model import Argument, Recipe, Settings
from harness.stacks.base import Overrides

Words = Annotated[list[Argument], Field(min_length=1)]
Params = TypeVar("Params", bound=Settings)

_SET_BY_HARNESS = (
    "The harness sets this for each run. Remove it: steps come from max_steps, "
    "the seed from --seed, and folders lie in the run's own."
)


def read_params(model: type[Params], recipe: Recipe) -> Params:
    if recipe.command:
        reason = f"The {recipe.stack} stack has its own. Set params.entrypoint."
        raise BadValue(("command",), reason)
    try:
        return model.model_validate(recipe.params)
    except ValidationError as error:
        raise first_fault(model, error.errors(), under=("params",)) from None


def shorter_run(steps: int) -> Overrides:
    """The way to stop early where no schedule depends on the run's length."""
    return {"max_steps": steps}


class TrainerSettings:
    """The block `params.<block>` of a recipe, by the keys that the trainer knows."""

    def __init__(self, block: str, given: Mapping[str, Any]) -> None:
        self._block, self._given = block, dict(given)
        # Hydra marks a key with +, ++ or ~ to add or delete it.
        self._spelling = {key.lstrip("+~"): key for key in given}

    @property
    def given(self) -> dict[str, Any]:
        return {key: self.get(key) for key in self._spelling}

    def unless_given(self, wanted: Mapping[str, Any]) -> Overrides:
        """Overrides that add these settings. A recipe keeps its own, so that it can opt out."""
        added = self._not_given(wanted).items()
        return {f"params.{self._block}.{key}": value for key, value in added}

    def get(self, key: str, default: Any = None) -> Any:
        return self._given[self._spelling[key]] if key in self._spelling else default

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        """A number that the stack itself calculates with."""
        value = self.get(key)
        value = default if value is None else value
        if value is None:
            raise BadValue(("params", self._block, key), "This is required. Add it.", is_gap=True)
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise self.fault(key, f"Give a whole number, {least} or more, not {value!r:.60}.")
        return value

    def fault(self, key: str, reason: str) -> BadValue:
        return BadValue(("params", self._block, self._spelling.get(key, key)), reason)

    def require_checkpoints(self, recipe: Recipe, key: str, default: Any = None) -> None:
        """Without checkpoints, every segment would start from the first step again."""
        value = self.get(key, default)
        if recipe.segments > 1 and not (isinstance(value, int | float) and value > 0):
            fix = "true" if isinstance(default, bool) else "the number of steps between them"
            reason = f"A run in {recipe.segments} segments needs checkpoints. Set this to {fix}."
            raise self.fault(key, reason)

    def merged(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        """The recipe may replace a default, and may not name a fixed key."""
        for key in fixed:
            if key in self._spelling:
                raise self.fault(key, _SET_BY_HARNESS)
        return {**self._not_given(defaults), **self._given, **fixed}

    def share_left(self, recipe: Recipe, key: str, taken: int) -> tuple[int, int]:
        """Nodes, and GPUs on each, that are left for training once `key` has taken some."""
        per_node = recipe.resources.gpus
        total = recipe.resources.nodes * per_node
        left = total - taken
        if left < 1 or (left > per_node and left % per_node):
            raise self.fault(
                key,
                f"Generation takes {taken} of the {total} GPUs in resources. Leave training "
                "whole nodes, or part of one.",
            )
        return max(left // per_node, 1), min(left, per_node)

    def _not_given(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: settings[key] for key in settings if key.lstrip("+~") not in self._spelling}
