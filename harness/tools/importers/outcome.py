"""What an import made, and what it could not carry over."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from check_metrics.errors import ConvergeError
from harness.recipe.layers import Layer
from harness.recipe.template import RecipeTemplate


class ImporterError(ConvergeError):
    """The checkout or the output folder will not do. Nothing was written."""


@dataclass(frozen=True)
class Omission:
    """A piece of the source that no recipe holds. `place` is a file, or `file:line`."""

    place: str
    text: str
    reason: str


class CannotImport(Exception):
    """A recipe would not train what this script trains."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason, place)
        self.reason, self.place = reason, place


@dataclass(frozen=True)
class ImportedRecipe:
    script: str
    file: PurePath  # within the output folder
    keys: dict[str, Any]
    left_out: list[Omission]

    def template(self, folder: Path) -> RecipeTemplate:
        return RecipeTemplate((Layer(folder / self.file, self.keys),), {})


@dataclass(frozen=True)
class SkippedScript:
    script: str
    suites: list[str]
    reason: str


@dataclass
class ImportOutcome:
    recipes: list[ImportedRecipe] = field(default_factory=list)
    skipped: list[SkippedScript] = field(default_factory=list)
    stray: list[Omission] = field(default_factory=list)  # of no script, such as a suite's line
    differences: list[str] = field(default_factory=list)  # true of every recipe
