"""Sends a plan's runs to W&B once they have been judged, so that no upload says what a run is."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from check_metrics import ConvergeError, History
from check_metrics.table import make_console, say
from harness.ci.nightly.judging import Judged
from harness.ci.nightly.store_branch import with_store
from harness.recipe.project import Project
from harness.reports.publishing import Publisher
from harness.runs.folder import create_folder, save_history, save_record
from harness.runs.plan import plan_run
from harness.runs.record import RunRecord
from harness.runs.store import STORE_FILE, open_store

Links = dict[str, dict[str, str]]  # by run id


def published(judged: Sequence[Judged], project: Project, destination: str | None) -> list[Judged]:
    """The same results, with their links. They are stored already, and no failure changes them."""
    console, links = make_console(sys.stderr), Links()
    try:
        if destination:
            with tempfile.TemporaryDirectory() as scratch:
                apart = project.with_store(Path(scratch, STORE_FILE))
                records = [
                    _filed(one, record, history, Path(scratch, record.id))
                    for one in judged
                    for record, history in one.to_store()
                    if history
                ]
                linked = Publisher(apart, destination, console).linked(records)
            links = {record.id: record.links for record in linked if record.links}
        if links:
            with_store(project, partial(_keep, links))
    except (ConvergeError, OSError) as error:
        say(console, f"Publishing to W&B failed, and the verdicts stand. {error}", "yellow")
    return [_with_links(one, links) for one in judged]


def _filed(one: Judged, record: RunRecord, history: History, folder: Path) -> RunRecord:
    """Makes a run folder from what the trusted side knows."""
    create_folder(plan_run(one.planned.run.template, one.planned.project, record.seed, folder))
    save_history(folder, history)
    save_record(record := record.model_copy(update={"run_dir": str(folder)}))
    return record


def _keep(links: Links, project: Project) -> None:
    store = open_store(project)
    store.save_all(
        [(_linked(run, links), store.history(run.id)) for run in store.records([*links])]
    )


def _with_links(one: Judged, links: Links) -> Judged:
    attempts = [replace(each, record=_linked(each.record, links)) for each in one.attempts]
    return replace(one, attempts=attempts)


def _linked(record: RunRecord, links: Links) -> RunRecord:
    return record.model_copy(update={"links": links.get(record.id, record.links)})
