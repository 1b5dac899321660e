"""Finds recipes by name, glob, file or suite."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from check_metrics.errors import did_you_mean
from harness import yaml_files
from harness.errors import RecipeError
from harness.recipe import discovery
from harness.recipe.layers import Layer, read_layers, shown
from harness.recipe.shared import EVERY_RECIPE, applies, read_blocks
from harness.recipe.template import RecipeTemplate, UnfinishedRecipe, templates_of


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled_recipes"
    return in_wheel if in_wheel.is_dir() else package.parent / "recipes"


@dataclass
class _Contents:
    recipes: dict[str, RecipeTemplate] = field(default_factory=dict)
    errors: list[RecipeError] = field(default_factory=list)
    misspelt_suite: RecipeError | None = None


class Catalog:
    """The recipes of a project: those in its `recipes` folder, or else the bundled ones."""

    def __init__(self, project: Path) -> None:
        self.project = project
        # Many recipes may extend one file, or share one _suites.yaml.
        self._read = cache(yaml_files.read_mapping)
        self._blocks: dict[Path, list[Layer]] = {}

    @cached_property
    def folder(self) -> Path:
        own = self._own
        # Recording a baseline for a bundled recipe makes this folder, and must not hide the recipe.
        has_own = own.recipes or own.errors or own.holds_more_than_baselines
        return self.project / discovery.RECIPES_FOLDER if has_own else bundled_folder()

    @property
    def errors(self) -> list[RecipeError]:
        return self._contents.errors

    @cached_property
    def suites(self) -> set[str]:
        return {name for found in self._contents.recipes.values() for name in found.outline.suites}

    def readable(self) -> list[RecipeTemplate]:
        """Those in files that have no error."""
        return list(self._contents.recipes.values())

    def all(self) -> list[RecipeTemplate]:
        # A broken file may hold a recipe that was asked for, so it is never passed over.
        if self._contents.errors:
            raise RecipeError("\n".join(dict.fromkeys(map(str, self._contents.errors))))
        return self.readable()

    def select(self, selectors: Sequence[str], suite: str | None = None) -> list[RecipeTemplate]:
        """What the selectors match, or every recipe if there are none, narrowed to a suite."""
        found = [match for text in selectors for match in self._matches(text)] or self.all()
        if not found:
            raise RecipeError(f"There is no recipe in {shown(self.folder)}. Add a YAML file there.")
        unique = found
        if len(selectors) > 1:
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
        path, name = template.path, template.name
        is_listed = path.is_relative_to(self.folder) and not any(
            part.startswith(("_", ".")) for part in path.parts[len(self.folder.parts) :]
        )
        # A command line would take such a name for an option, or for a file.
        if is_listed and not name.startswith("-") and not _names_a_file(name):
            return name
        file = "./" * shown(path).startswith("-") + shown(path)
        return file + (f"::{name}" if template.matrix_row else "")

    def read(self, path: Path) -> list[RecipeTemplate]:
        """The recipes of one file, with what their suites share."""
        return templates_of(read_layers(path, self._read), self._blocks_for(path.parent))

    def _matches(self, selector: str) -> list[RecipeTemplate]:
        file, _, pattern = selector.partition("::")
        if _names_a_file(selector):
            path = Path(os.path.normpath(self.project / file))
            is_inside = path.is_relative_to(self.folder) and ".." not in Path(file).parts
            path = path if is_inside else self._listed(os.path.realpath(self.project / file))
            candidates, pattern = _by_name(self.read(path), {}), pattern or "*"
            if self._blocks_for(path.parent) and self._contents.misspelt_suite:
                raise self._contents.misspelt_suite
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

    def _listed(self, real: str) -> Path:
        """A file in a linked folder is the same recipe by either of its paths."""
        paths = (path for path in self._own.recipes if path.name == Path(real).name)
        return next((path for path in paths if os.path.realpath(path) == real), Path(real))

    def _blocks_for(self, folder: Path) -> list[Layer]:
        """Those of each _suites.yaml from the top folder down to this one."""
        if not folder.is_relative_to(self.folder):
            return self._blocks_for(self.folder)
        if folder not in self._blocks:
            above = [] if folder == self.folder else self._blocks_for(folder.parent)
            file = discovery.suites_file_in(folder)
            self._blocks[folder] = above + (read_blocks(file) if file else [])
        return self._blocks[folder]

    @cached_property
    def _own(self) -> discovery.Listing:
        own = self.project / discovery.RECIPES_FOLDER
        found = discovery.list_folder(own) if os.path.lexists(own) else discovery.Listing()
        if not found.recipes and (error := discovery.misnamed_folder(self.project)):
            found.errors.append(error)
        return found

    @cached_property
    def _contents(self) -> _Contents:
        is_own = self.folder == self.project / discovery.RECIPES_FOLDER
        listing = self._own if is_own else discovery.list_folder(self.folder)
        contents = _Contents(errors=list(listing.errors))
        unfinished, extended, claimed = {}, set[Path](), dict[str, RecipeTemplate]()
        for path in listing.recipes:
            try:
                templates = self.read(path)
                extended.update(layer.path for layer in templates[0].layers[1:])
                _by_name(templates, claimed)
                contents.recipes |= {template.name: template for template in templates}
            except UnfinishedRecipe as error:
                unfinished[path.resolve()] = error
            except _SameName as error:
                contents.recipes.pop(error.name, None)  # Neither recipe gets the name.
                contents.errors.append(error)
            except RecipeError as error:
                contents.errors.append(error)
        contents.errors += [error for path, error in unfinished.items() if path not in extended]
        if not contents.errors and (unused := self._unused_block(contents.recipes.values())):
            # The checks in it may be meant for any recipe, so none is complete.
            return _Contents(errors=[unused], misspelt_suite=unused)
        return contents

    def _unused_block(self, templates: Iterable[RecipeTemplate]) -> RecipeError | None:
        suites = {name for template in templates for name in template.outline.suites}
        for block in (block for blocks in self._blocks.values() for block in blocks):
            if not applies(block, suites):
                name = str(block.under[0])
                hint = did_you_mean(name, suites) or f' Remove it, or use "{EVERY_RECIPE}" for all.'
                fault = f"No recipe is in the suite {name!r}.{hint}"
                return RecipeError(f"{shown(block.path)}: {fault}")
        return None


class _SameName(RecipeError):
    name: str


def _names_a_file(selector: str) -> bool:
    return selector.partition("::")[0].lower().endswith(yaml_files.SUFFIXES)


def _by_name(
    templates: Iterable[RecipeTemplate], known: dict[str, RecipeTemplate]
) -> dict[str, RecipeTemplate]:
    """Adds the templates to `known`."""
    for template in templates:
        if (other := known.setdefault(template.name, template)) is not template:
            fix = (
                "Put a matrix variable in the name."
                if other.path == template.path
                else f"The other is in {shown(other.path)}. Rename one."
            )
            error = _SameName(
                f"{shown(template.path)}: name: Two recipes are called {template.name!r}. {fix}"
            )
            error.name = template.name
            raise error
    return known
