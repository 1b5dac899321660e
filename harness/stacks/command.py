"""Any trainer at all: the recipe gives the command, and says where the metrics land."""

from pathlib import Path

from harness.errors import BadValue
from harness.recipe.model import Recipe
from harness.stacks.base import Invocation


class CommandStack:
    takes_any_param = False

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        if not recipe.command:
            example = '[python, train.py, "{{ run_dir }}"]'
            raise BadValue(("command",), f"Add the command to run: {example}.", is_gap=True)
        if recipe.metrics is None:
            reason = "Name the file or folder, inside run_dir, where the trainer logs."
            raise BadValue(("metrics",), reason, is_gap=True)
        return Invocation(recipe.command, recipe.metrics)

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        # A command that does not start may be what the commit broke, so it is never a skip.
        return None
