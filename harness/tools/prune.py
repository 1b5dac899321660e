"""Chooses the run folders and stored runs that can go, and removes them."""

import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from check_metrics import ConvergeError
from harness.execution import journal
from harness.files import read_stored
from harness.recipe.project import Project
from harness.runs.baselines.nights import trusted
from harness.runs.folder import RECIPE_FILE, VERDICT_FILE
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun, open_store

# Why something stays although it is too old, or does not fit.
IN_PROGRESS = "in progress"
OPEN_FAILURE = "an open failure needs it"
BASELINE = "a baseline needs it"
LATEST = "the latest of its recipe"
NOT_STORED = "not in the store; run `converge store load`"

# Of a recipe with no rolling baseline too, so that `converge baseline pin --nights` still works.
NIGHTS_KEPT = 10
# A folder with no verdict that changed so recently may belong to a call that is starting.
_QUIET = timedelta(hours=1)
_FOLDER_NAME = re.compile(r"(\d{8}-\d{6})-seed(\d+)-[0-9a-f]+(-control-.*)?")


@dataclass(frozen=True)
class Folder:
    path: Path
    started: datetime
    size: int  # in bytes
    run_id: str | None
    kept_for: str | None


@dataclass
class Pruning:
    folders: list[Folder] = field(default_factory=list)  # to remove, oldest first
    stored: list[str] = field(default_factory=list)  # the ids to remove from the store
    spared: list[Folder] = field(default_factory=list)
    size_left: int = 0


def plan_pruning(
    project: Project, older_than: timedelta | None, max_size: int | None, in_store: bool
) -> Pruning:
    """Changes nothing. Folders go oldest first, until the rest are young enough and fit."""
    store, now = open_store(project), datetime.now(UTC)
    runs = store.runs()
    failing = _open_failures(runs, store)
    # The store holds a run's metrics, so a baseline needs no folder.
    needed = dict.fromkeys(_for_baselines(runs, project), BASELINE) | failing
    needed |= {run.id: LATEST for run in {run.recipe: run for run in reversed(runs)}.values()}
    folders = _folders(project, {run.id for run in runs}, failing, now)
    pruning = Pruning(size_left=sum(folder.size for folder in folders))

    def is_old(started: datetime) -> bool:
        return older_than is not None and now - started > older_than

    for folder in folders:
        if is_old(folder.started) or (max_size is not None and pruning.size_left > max_size):
            (pruning.spared if folder.kept_for else pruning.folders).append(folder)
            pruning.size_left -= 0 if folder.kept_for else folder.size
    if in_store:
        kept = _with_companions(needed, store) | {folder.run_id for folder in pruning.spared}
        pruning.stored = [run.id for run in runs if is_old(run.started) and run.id not in kept]
    return pruning


def prune(project: Project, pruning: Pruning) -> list[str]:
    """Returns what could not be removed, and why."""
    failures, stuck = [], set()
    for folder in pruning.folders:
        try:
            _remove(folder.path)
        except OSError as error:
            failures.append(f"{error.filename or folder.path} cannot be removed: {error.strerror}.")
            stuck.add(folder.run_id)
    if ids := [run_id for run_id in pruning.stored if run_id not in stuck]:
        open_store(project).delete(ids)
    return failures


def _remove(folder: Path) -> None:
    """The files that mark it as a run go last, so that a second call finishes the work."""
    for path in sorted(folder.iterdir(), key=lambda p: p.name in (RECIPE_FILE, VERDICT_FILE)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    folder.rmdir()


def _open_failures(runs: list[StoredRun], store: Store) -> dict[str, str]:
    """Each recipe's runs since it last passed, and that pass. Each trigger is a line of its own."""
    lines = defaultdict(list)
    for run in runs:
        if not (run.attempt or run.overridden) and run.trigger in ("nightly", "local", "pr"):
            lines[run.recipe, run.hardware, run.trigger].append(run)
    ids = []
    for line in lines.values():
        greens = (index for index, run in enumerate(line) if _ends_failure(run, line))
        if red_runs := next(greens, len(line)):
            ids += [run.id for run in line[: red_runs + 1]]
    return dict.fromkeys(_with_companions(ids, store), OPEN_FAILURE)


def _ends_failure(run: StoredRun, line: list[StoredRun]) -> bool:
    """In CI, starting the same code again that night undoes no failure."""
    if run.status != "pass" or run.trigger == "local" or run.commit is None:
        return run.status == "pass"
    return not any(
        (other.status, other.commit) == ("fail", run.commit)
        and timedelta() < run.started - other.started < timedelta(hours=12)
        for other in line
    )


def _with_companions(ids: Iterable[str], store: Store) -> set[str]:
    records = store.each_record(ids, sketches=False)
    return {run_id for record in records for run_id in (record.id, *record.judged_with)}


def _for_baselines(runs: list[StoredRun], project: Project) -> Iterator[str]:
    """The nights of rolling baselines, and the runs on the commit of the latest recording."""
    templates = {template.name: template for template in project.catalog.all()}
    groups = defaultdict(list)
    for run in runs:
        template = templates.get(run.recipe)
        if template and run.whole and run.fingerprint == template.fingerprint:
            groups[run.recipe, run.hardware, run.trigger].append(run)
    for (recipe, _, trigger), group in groups.items():
        if trigger == "nightly":
            count = max(templates[recipe].outline.baseline.nights or 0, NIGHTS_KEPT)
            yield from (run.id for run in trusted(group, count))
        elif trigger == "baseline":
            yield from (run.id for run in group if run.commit == group[0].commit)


def _folders(
    project: Project, stored: set[str], failing: dict[str, str], now: datetime
) -> list[Folder]:
    """Oldest first. Only what `converge` made is listed, and no link is followed."""
    marks = [project.home.glob(f"runs/*/*/{name}") for name in (RECIPE_FILE, VERDICT_FILE)]
    paths = {mark.parent for found in marks for mark in found}
    # Read after the folders are listed, so that a run that starts meanwhile is in neither or both.
    under_way = {entry.stem for entry in project.home.glob(f"{journal.FOLDER}/*/*.json")}
    folders, controls = list[Folder](), list[Folder]()
    for path in paths:
        named = _FOLDER_NAME.fullmatch(path.name)
        if named is None or path.is_symlink() or path.parent.is_symlink():
            continue
        started = datetime.strptime(named[1], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
        size, changed = _measure(path)
        run_id, kept_for = None, None
        with suppress(ConvergeError, OSError):
            record = read_stored(path / VERDICT_FILE, RunRecord, "")
            run_id, started = record.id, record.started
        if path.name in under_way or (run_id is None and now - changed < _QUIET):
            kept_for = IN_PROGRESS
        elif (path / VERDICT_FILE).exists():
            kept_for = failing.get(run_id or "") if run_id in stored else NOT_STORED
        (controls if named[3] else folders).append(Folder(path, started, size, run_id, kept_for))
    held = {_family(folder.path): folder.kept_for for folder in folders if folder.kept_for}
    for control in controls:
        kept_for = control.kept_for or held.get(_family(control.path))
        folders.append(Folder(control.path, control.started, control.size, None, kept_for))
    return sorted(folders, key=lambda folder: (folder.started, folder.path))


def _family(path: Path) -> tuple[Path, str]:
    """A control has the recipe and the seed of its run."""
    return path.parent, path.name.split("-")[2]


def _measure(folder: Path) -> tuple[int, datetime]:
    """The bytes of its files, and when one last changed."""
    size, changed = 0, 0.0
    for parent, _, names in os.walk(folder):
        for name in (".", *names):
            with suppress(FileNotFoundError):  # A live run deletes its old checkpoints.
                found = Path(parent, name).lstat()
                size += found.st_size * stat.S_ISREG(found.st_mode)
                changed = max(changed, found.st_mtime)
    return size, datetime.fromtimestamp(changed, UTC)
