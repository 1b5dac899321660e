"""What `converge doctor` prints."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from check_metrics.english import counted
from check_metrics.table import plain, say
from harness.tools.doctor import Diagnosis

_STYLES = {"ok": "green", "skipped": "dim", "problem": "bold red"}
_STATUS_WIDTH, _SUBJECT_WIDTH = 11, 10


def print_diagnoses(console: Console, diagnoses: Sequence[Diagnosis]) -> None:
    for recipe, rows in groupby(diagnoses, lambda diagnosis: diagnosis.recipe):
        say(console, recipe or "For all recipes", "bold")
        for row in rows:
            status = plain(f"  {row.status:{_STATUS_WIDTH}}", _STYLES.get(row.status, "yellow"))
            message = row.message.replace("\n", "\n  " + " " * (_STATUS_WIDTH + _SUBJECT_WIDTH))
            line = plain("") + status + plain(f"{row.subject:{_SUBJECT_WIDTH}}{message}")
            console.print(line, soft_wrap=True)
        console.print()
    say(console, summary(diagnoses), "bold")


def summary(diagnoses: Sequence[Diagnosis]) -> str:
    def count(status: str) -> int:
        return sum(diagnosis.status == status for diagnosis in diagnoses)

    recipes = len({diagnosis.recipe for diagnosis in diagnoses} - {None})
    if count("problem"):
        sentences = [f"Not ready: {counted(count('problem'), 'problem')} to mend."]
    elif count("unchecked"):
        sentences = ["Not known to be ready."]
    else:
        sentences = [f"Found nothing that stops {counted(recipes, 'recipe')} from starting."]
    if unseen := count("unchecked") + count("skipped"):
        sentences.append(f"{counted(unseen, 'thing')} could not be checked.")
    if count("warning"):
        sentences.append(f"See {counted(count('warning'), 'warning')} above.")
    return " ".join(sentences)
