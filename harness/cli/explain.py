"""`converge explain`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics import ConvergeError
from check_metrics.table import make_console, say
from harness.cli.options import AsJson, print_json

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.runs.explanation import Explanation
    from harness.runs.store.lookup import Attempts


def explain(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="A run's id or folder, or a recipe. By default, the latest run that did not pass.",
        ),
    ] = None,
    again: Annotated[
        bool,
        typer.Option(
            "--again", help="Compare with today's baseline, not the one it was judged by."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say what went wrong first in a red run."""
    from harness.recipe.project import Project
    from harness.reports.change_wording import changes_line
    from harness.reports.terminal.run import print_explanation
    from harness.reports.wording import line_of, says_something
    from harness.runs.changes import since_last_green
    from harness.runs.store import StoreError, open_store
    from harness.runs.store.lookup import attempts_of

    project = Project()
    attempts = attempts_of(run, project)
    record = attempts[0][0]
    explanation = record.explanation
    if again or explanation is None:
        explanation = _compared(attempts, project)
    elif explanation.obstacle:
        with suppress(ConvergeError):  # There may be a baseline by now.
            explanation = _compared(attempts, project)
    changes = None
    with suppress(StoreError):  # A run folder can be explained while the store is down.
        changes = since_last_green(record, open_store(project)) if record.status != "pass" else None
    if as_json:
        about = record.model_dump(mode="json", include={"id", "recipe", "status", "run_dir"})
        found = explanation.model_dump(mode="json") | {"changes": changes and changes.to_dict()}
        print_json(about | {"line": line_of(explanation)} | found)
        return
    console = make_console()
    which = f"run {record.id[:8]}, {record.started:%Y-%m-%d %H:%M} UTC"
    say(console, f"{record.recipe} ({which}): {record.status}", "bold")
    if not says_something(explanation):
        red = (c for c in record.checks if c.status == record.status != "pass" and not c.advisory)
        for reason in record.problems or [f"{check.check}: {check.message}" for check in red]:
            say(console, reason)
    print_explanation(console, explanation)
    if changes:
        say(console, changes_line(changes))


def _compared(attempts: "Attempts", project: "Project") -> "Explanation":
    import shlex

    from harness.errors import RecipeError
    from harness.judge.explaining import compare_with_baseline
    from harness.runs.baselines.reference import BaselineSource
    from harness.runs.plan import plan_run

    record = attempts[0][0]
    try:
        template = project.catalog.one(record.recipe)
    except RecipeError as error:
        try:
            # A recipe that was run by its file is in no catalog.
            template = project.catalog.one(shlex.split(record.reproduce)[2])
        except (RecipeError, ValueError, IndexError):
            raise RecipeError(
                f"{error} Its baseline is found through the recipe, so call this in its project."
            ) from None
    template = template.overridden(record.overrides)
    source = BaselineSource(plan_run(template, project), project, before=record.started)
    explanation = compare_with_baseline(
        source, [history for _, history in attempts], record.verdict
    )
    if template.fingerprint != record.fingerprint:
        explanation.notes.append("The recipe has changed since this run.")
    return explanation
