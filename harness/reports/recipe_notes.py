"""What the page shows of a recipe that the store does not know: its owners and acceptances."""

from contextlib import suppress
from dataclasses import dataclass, field

from check_metrics import ConvergeError
from harness.recipe.project import Project
from harness.runs.baselines.accepted import Acceptance, read_accepted


@dataclass(frozen=True)
class RecipeNotes:
    owners: list[str] = field(default_factory=list)
    accepted: list[Acceptance] = field(default_factory=list)  # oldest first


def notes_of(project: Project) -> dict[str, RecipeNotes]:
    """By recipe. A file that cannot be read must not cost anyone the morning page."""
    notes = {}
    with suppress(ConvergeError):
        for template in project.catalog.all():
            notes[template.name] = RecipeNotes(template.outline.owners)
            with suppress(ConvergeError):
                notes[template.name].accepted.extend(read_accepted(template, project))
    return notes
