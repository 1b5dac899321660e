"""The features and controls that a stack brings to `converge verify`."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.recipe.model import Control, Evidence, Feature, KnownDifference, Recipe
from harness.stacks.base import Overrides, Stack


@dataclass(frozen=True)
class StackFeatures:
    """`controls` and `known` are given the recipe with a feature switched on.

    So a control can be sized to that feature's batch, or be left out where it would be no control.
    """

    features: Mapping[str, Feature] = field(default_factory=dict)
    controls: Callable[[Recipe], Mapping[str, Control]] = lambda recipe: {}
    known: Callable[[Recipe], Sequence[KnownDifference]] = lambda recipe: ()
    set: Overrides = field(default_factory=dict)  # for both sides of every cell
    # Settings that may bear on training and have no feature, each with the reason.
    uncovered: Mapping[str, str] = field(default_factory=dict)
    # Each control that the stack has, and what a recipe must have for it.
    all_controls: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    # The words that start the trainer's Python, and what it may import before runs are forked.
    python: Sequence[str] = ()
    preload: Sequence[str] = ()
    untried: bool = False  # They were written from the stack's source, and have never been run.
    # Features whose value is a guess. One that shows no effect is uncovered, and not a bug.
    guessed: Sequence[str] = ()


def features_of(stack: Stack, recipe: Recipe, tree: Path) -> StackFeatures:
    """`tree` is the source tree that is to be verified."""
    own = getattr(stack, "features", None)
    features: StackFeatures = own(recipe, tree) if own else StackFeatures()
    return features


@dataclass(frozen=True)
class Setting:
    """One of a trainer's settings, with values that are far enough apart to show in a few steps.

    The first value that the recipe does not have already becomes the feature. None is the default.
    """

    key: str
    values: Sequence[Any]
    needs: Mapping[str, Any] = field(default_factory=dict)
    evidence: Sequence[Evidence] = ()

    def as_feature(self, block: str, current: Any) -> Feature:
        """`block` is where the recipe holds the trainer's settings, such as `params.flags`."""
        before = self.needs.get(self.key, current)
        value = next((value for value in self.values if value != before), None)
        return Feature(
            set=within(block, {self.key: value}),
            needs=within(block, self.needs),
            evidence=list(self.evidence),
        )


def declared_fields(source: str, *classes: str) -> dict[str, ast.AnnAssign]:
    """Those of a stack's config classes, without the ones that they inherit."""
    return {
        ast.unparse(line.target): line
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ClassDef) and node.name in classes
        for line in node.body
        if isinstance(line, ast.AnnAssign)
    }


def within(block: str, settings: Mapping[str, Any]) -> Overrides:
    return {f"{block}.{key}": value for key, value in settings.items()}


def resumed(recipe: Recipe, saving: Overrides, period: int = 2) -> Control:
    """Stops about halfway, but between two rollouts, each of which may serve `period` steps."""
    stop = max(recipe.verify.steps // 2 // period, 1) * period
    longer = {"max_steps": stop + 2} if stop >= recipe.verify.steps else {}
    return Control(set=saving | longer, stop={"max_steps": stop})
