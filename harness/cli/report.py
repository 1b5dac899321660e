"""`converge report`."""

import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer


def report(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to write it. .converge/report by default."),
    ] = None,
    nights: Annotated[int, typer.Option(metavar="N", min=1, help="How far back to go.")] = 90,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="BRANCH", help="The branch to follow, and set others against. main by default."
        ),
    ] = None,
    open_it: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Write the morning page: a static site of the stored runs."""
    from check_metrics.table import plain
    from harness.recipe.project import Project
    from harness.reports.audit_page import audits_of
    from harness.reports.output import INDEX
    from harness.reports.pages import write_report
    from harness.reports.recipe_notes import notes_of
    from harness.runs.store import open_store

    project = Project()
    folder = out or project.home / "report"
    audits = audits_of(project)
    triage = write_report(
        open_store(project), folder, nights, base, audits, notes_of(project, base), project.root
    )
    where = f" on {triage.branch}" if triage.branch else ""
    print(plain(f"{triage.headline}{where}."))
    for view in audits.views:
        print(plain(f"{view.title}: {view.fault_tally}; {view.healthy_tally}."))
    if audits.error:
        print(plain(f"The audit is left out: {audits.error}"))
    print(plain(str(index := folder.resolve() / INDEX)))
    if open_it and not webbrowser.open(index.as_uri()):
        print("No browser was found. Open that file yourself, or set BROWSER.", file=sys.stderr)
