"""Stores the runs that a killed call left without a record."""

import contextlib
from contextlib import closing
from pathlib import Path

from check_metrics import ConvergeError, History, SourceError
from harness.execution.attempt import log_tail
from harness.execution.journal import Entry, Journal
from harness.recipe.project import Project
from harness.runs.folder import VERDICT_FILE, mask_run, read_folder, save_history, save_record
from harness.runs.masking import mask_folder
from harness.runs.plan import LOG_FILE, plan_run
from harness.runs.record import RunRecord
from harness.runs.store import open_store
from harness.secrets import Secrets


def recover(project: Project) -> list[RunRecord]:
    """Runs whose jobs may still be alive on a cluster are left for a later call to pick up."""
    recovered = []
    with closing(Journal(project.home)) as journal:
        for entry in journal.adopt_dead():
            # If the store is out of reach, the entry stays for the next call.
            with contextlib.suppress(ConvergeError, OSError):
                _mask_files(entry, project)
                if run := _left_by(entry):
                    open_store(project).save(*run)
                    recovered.append(run[0])
                journal.forget(entry)
    return recovered


def _mask_files(entry: Entry, project: Project) -> None:
    run_dir = Path(entry.run_dir)
    try:
        plan = plan_run(project.catalog.one(entry.recipe), project, entry.seed, run_dir)
    except ConvergeError:
        mask_folder(run_dir, Secrets())
    else:
        mask_run(plan, _logged(entry))


def _logged(entry: Entry) -> History:
    with contextlib.suppress(SourceError):
        if entry.source:
            return entry.source.read()
    return History({})


def _left_by(entry: Entry) -> tuple[RunRecord, History] | None:
    run_dir = Path(entry.run_dir)
    if (run_dir / VERDICT_FILE).exists():
        return read_folder(run_dir)
    if not (entry.record and entry.source and entry.started and run_dir.is_dir()):
        return None  # A control has no record of its own.
    history = _logged(entry)
    written = max(path.lstat().st_mtime for path in (run_dir, *run_dir.iterdir()))
    seconds = max(written - entry.started.timestamp(), 0)
    record = entry.record.model_copy(
        update={
            "started": entry.started,
            "seconds": seconds,
            "gpu_hours": entry.gpus * seconds / 3600,
            "log_tail": log_tail(run_dir / LOG_FILE),
        }
    )
    save_history(run_dir, history)
    save_record(record)
    return record, history
