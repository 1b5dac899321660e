"""Finds recipes by name, glob, file or suite."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from check_metrics.errors import did_you_mean
from harness.errors import RecipeError
from harness.recipe.layers import shown
from harness.recipe.template import RecipeTemplate, UnfinishedRecipe, read_templates

BASELINES_FOLDER = "baselines"
_SUFFIXES = (".yaml", ".yml")


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled_recipes"
    return in_wheel if in_wheel.is_dir() else package.parent / "recipes"


@dataclass
class _Contents:
    recipes: dict[str, RecipeTemplate] = field(default_factory=dict)
    errors: list[RecipeError] = field(default_factory=list)


class Catalog:
    """The recipes of a project: those in its `recipes` folder, or else the bundled ones."""

    def __init__(self, project: Path) -> None:
        self.project = project
        own = project / "recipes"
        # Recording a baseline for a bundled recipe makes this folder, and must not hide the recipe.
        has_own = own.is_dir() and [path.name for path in own.iterdir()] != [BASELINES_FOLDER]
        self.folder = own if has_own else bundled_folder()

    def all(self) -> list[RecipeTemplate]:
        # A broken file may hold a recipe that was asked for, so it is never passed over.
        if self._contents.errors:
            raise RecipeError("\n".join(dict.fromkeys(map(str, self._contents.errors))))
        return list(self._contents.recipes.values())

    def select(self, selectors: Sequence[str], suite: str | None = None) -> list[RecipeTemplate]:
        """What the selectors match, or every recipe if there are none, narrowed to a suite."""
        found = [match for text in selectors for match in self._matches(text)] or self.all()
        if not found:
            raise RecipeError(f"There is no recipe in {shown(self.folder)}. Add a YAML file there.")
        unique = list({(match.path.resolve(), match.name): match for match in found}.values())
        if suite is None:
            return unique
        if members := [match for match in unique if suite in match.outline.suites]:
            return members
        suites = sorted({name for match in unique for name in match.outline.suites})
        hint = did_you_mean(suite, suites) or f" Their suites: {', '.join(suites) or 'none'}."
        raise RecipeError(f"None of these recipes is in the suite {suite!r}.{hint}")

    def one(self, selector: str) -> RecipeTemplate:
        first, *others = self.select([selector])
        if others:
            names = ", ".join(match.name for match in (first, *others))
            raise RecipeError(f"{selector!r} matches several recipes: {names}. Name one.")
        return first

    def selector_of(self, template: RecipeTemplate) -> str:
        """What to type to get this recipe again."""
        if template.path.is_relative_to(self.folder) and not template.path.name.startswith("_"):
            return template.name
        return shown(template.path) + (f"::{template.name}" if template.matrix_row else "")

    def _matches(self, selector: str) -> list[RecipeTemplate]:
        file, _, pattern = selector.partition("::")
        if file.lower().endswith(_SUFFIXES):
            templates = read_templates((self.project / file).resolve())
            candidates, pattern = _by_name(templates, {}), pattern or "*"
        elif selector in self._contents.recipes:
            return [self._contents.recipes[selector]]
        else:
            candidates, pattern = {template.name: template for template in self.all()}, selector
        matches = [
            t for name, t in candidates.items() if name == pattern or fnmatchcase(name, pattern)
        ]
        if not matches:
            hint = did_you_mean(pattern, candidates) or " `converge list` shows them all."
            raise RecipeError(f"No recipe matches {selector!r}.{hint}")
        return matches

    @cached_property
    def _contents(self) -> _Contents:
        contents, unfinished, extended = _Contents(), {}, set[Path]()
        for path in self._files():
            try:
                templates = read_templates(path)
                extended.update(layer.path for layer in templates[0].layers[1:])
                _by_name(templates, contents.recipes)
            except UnfinishedRecipe as error:
                unfinished[path.resolve()] = error
            except RecipeError as error:
                contents.errors.append(error)
        contents.errors += [error for path, error in unfinished.items() if path not in extended]
        return contents

    def _files(self) -> Iterable[Path]:
        for path in sorted(self.folder.rglob("*")):
            parts = path.relative_to(self.folder).parts
            hidden = BASELINES_FOLDER in parts or any(part[0] in "_." for part in parts)
            if path.suffix.lower() in _SUFFIXES and not hidden:
                yield path


def _by_name(
    templates: Iterable[RecipeTemplate], known: dict[str, RecipeTemplate]
) -> dict[str, RecipeTemplate]:
    """Adds the templates to `known`. A name that two recipes claim goes to neither."""
    for template in templates:
        if other := known.pop(template.name, None):
            fix = (
                "Put a matrix variable in the name."
                if other.path == template.path
                else f"The other is in {shown(other.path)}. Rename one."
            )
            raise RecipeError(
                f"{shown(template.path)}: name: Two recipes are called {template.name!r}. {fix}"
            )
        known[template.name] = template
    return known
