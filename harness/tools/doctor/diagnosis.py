"""What the doctor reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from check_metrics.verdict import EXIT_CODES

Subject = Literal["site", "store", "recipe", "launcher", "checkout", "inputs", "baseline", "parser"]
# "unchecked" could be checked on another machine, and "skipped" could not be checked anywhere.
Health = Literal["ok", "skipped", "warning", "unchecked", "problem"]


@dataclass(frozen=True)
class Diagnosis:
    """`recipe` is None for what all recipes share. A message that is not "ok" names the fix."""

    recipe: str | None
    subject: Subject
    status: Health
    message: str


def exit_status(diagnoses: Iterable[Diagnosis]) -> int:
    statuses = {diagnosis.status for diagnosis in diagnoses}
    if "problem" in statuses:
        return EXIT_CODES["fail"]
    return EXIT_CODES["incomplete" if "unchecked" in statuses else "pass"]
