"""The commits whose training was accepted as intended: a small file for each recipe."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel, Field

from harness.files import read_stored, write_whole
from harness.recipe.discovery import BASELINES_FOLDER
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate

_REMEDY = "Restore it from version control, or delete it and run `converge accept` again."


class Acceptance(BaseModel):
    """`commit` is None if the code was not a commit: outside git, or with uncommitted changes."""

    commit: str | None = Field(pattern=r"^[0-9a-f]{40,64}$")
    reason: str
    date: AwareDatetime
    author: str | None = None
    hardware: str | None = None
    runs: list[str] = []  # the ids of the stored runs from which the baseline was made afresh


class _AcceptedFile(BaseModel):
    accepted_format: int = 1
    recipe: str
    accepted: list[Acceptance]


def baselines_file(template: RecipeTemplate, project: Project, kind: str) -> Path:
    """`kind` is a hardware class, or "accepted"."""
    name = f"{quote(template.name, safe='')}.{kind}.json"
    return project.root / "recipes" / BASELINES_FOLDER / name


def read_accepted(template: RecipeTemplate, project: Project) -> list[Acceptance]:
    """Oldest first. Raises StoredFileError for a damaged file."""
    if not (path := baselines_file(template, project, "accepted")).exists():
        return []
    return read_stored(path, _AcceptedFile, _REMEDY, "accepted_format").accepted


def write_accepted(
    template: RecipeTemplate, project: Project, accepted: Sequence[Acceptance]
) -> Path:
    path = baselines_file(template, project, "accepted")
    document = _AcceptedFile(recipe=template.name, accepted=list(accepted))
    write_whole(path, document.model_dump_json(indent=2) + "\n")
    return path
