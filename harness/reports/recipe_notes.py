"""What the page shows of a recipe that the store does not know: its owners and acceptances."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from check_metrics import ConvergeError
from harness.git import commit_or_none, git_or_none
from harness.recipe.discovery import BASELINES_FOLDER, RECIPES_FOLDER
from harness.recipe.project import Project
from harness.runs.baselines.accepted import Acceptance, read_accepted
from harness.runs.state import USUAL_BASES

_REMOTES = ("", "origin/")
_DATE = re.compile(r'"date":\s*"([\d:.+TZ-]+)"')


@dataclass(frozen=True)
class RecipeNotes:
    owners: list[str] = field(default_factory=list)
    accepted: list[Acceptance] = field(default_factory=list)  # oldest first
    unmerged: list[Acceptance] = field(default_factory=list)  # those that the base does not hold

    @property
    def merged(self) -> "RecipeNotes":
        return RecipeNotes(self.owners, [one for one in self.accepted if one not in self.unmerged])


def notes_of(project: Project, base: str | None = None) -> dict[str, RecipeNotes]:
    """By recipe. A file that cannot be read must not cost anyone the morning page."""
    notes = {}
    with suppress(ConvergeError):
        for template in project.catalog.all():
            notes[template.name] = RecipeNotes(template.outline.owners)
            with suppress(ConvergeError):
                notes[template.name].accepted.extend(read_accepted(template, project))
    with suppress(ConvergeError, ValueError):
        has_any = any(one.accepted for one in notes.values())
        if has_any and (merged := _dates_accepted_on(base, project)) is not None:
            for one in notes.values():
                one.unmerged.extend(each for each in one.accepted if each.date not in merged)
    return notes


def _dates_accepted_on(base: str | None, project: Project) -> set[datetime] | None:
    """Of the acceptances that are committed there. None outside git."""
    names = [f"{remote}{name}" for name in ([base] if base else USUAL_BASES) for remote in _REMOTES]
    tips = [tip for name in names if (tip := commit_or_none(project.root, name))]
    if not (tips := tips or list(filter(None, [commit_or_none(project.root, "HEAD")]))):
        return None
    files = f"{RECIPES_FOLDER}/{BASELINES_FOLDER}/*.accepted.json"
    lines = git_or_none(project.root, "grep", "-h", "--no-color", '"date"', *tips, "--", files)
    return set(map(datetime.fromisoformat, _DATE.findall(lines or "")))
