"""Chooses the run folders and stored runs that can go, and removes them."""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from check_metrics import ConvergeError
from harness import yaml_files
from harness.errors import BadValue
from harness.execution import journal
from harness.files import read_stored
from harness.recipe.project import Project
from harness.runs.folder import RECIPE_FILE, VERDICT_FILE
from harness.runs.record import RunRecord
from harness.runs.store import open_store
from harness.tools.prune import leftovers, needs

# Why something stays although it is too old, or does not fit.
IN_PROGRESS = "in progress"
OPEN_FAILURE = "needed for an open failure"
KEEPS_CHECKPOINTS = "the recipe has keep_checkpoints: true"
NOT_STORED = "not in the store; run `converge store load`"
NOT_COLLECTED = "of a night that this store has not collected"

_PLAN_FILE = "plan.json"
# A folder with no verdict that changed so recently may belong to a call that is starting.
_QUIET = timedelta(hours=1)
_FOLDER_NAME = re.compile(r"(\d{8}-\d{6})-seed(\d+)-[0-9a-f]+(-control-.*)?")


@dataclass(frozen=True)
class Folder:
    path: Path
    started: datetime
    size: int  # in bytes
    run_id: str | None
    reason_to_keep: str | None
    is_leftover: bool = False  # a comparison's tree or environment, and no run


@dataclass
class Pruning:
    folders: list[Folder] = field(default_factory=list)  # to remove, oldest first
    stored: list[str] = field(default_factory=list)  # the ids to remove from the store
    nights: list[str] = field(default_factory=list)
    spared: list[Folder] = field(default_factory=list)
    size_left: int = 0


def plan_pruning(
    project: Project, older_than: timedelta | None, max_size: int | None, in_store: bool
) -> Pruning:
    """Changes nothing. Folders go oldest first, until the rest are young enough and fit."""
    store, now = open_store(project), datetime.now(UTC)
    runs = store.runs()
    needed, evidence = needs.for_states(runs, store, now)
    folders = _folders_in(project.home, {run.id for run in runs}, evidence, now)
    collected = {run.night for run in runs} | {night.id for night in store.nights()}
    folders += _night_folders(project.home, collected, evidence, now)
    folders.sort(key=lambda folder: (folder.started, folder.path))
    pruning = Pruning(size_left=sum(folder.size for folder in folders))

    def is_old(started: datetime) -> bool:
        return older_than is not None and now - started > older_than

    for folder in folders:
        if is_old(folder.started) or (max_size is not None and pruning.size_left > max_size):
            (pruning.spared if folder.reason_to_keep else pruning.folders).append(folder)
            pruning.size_left -= 0 if folder.reason_to_keep else folder.size
    if in_store:
        # The store holds a run's metrics, so a baseline needs no folder.
        needed |= needs.with_companions(
            set(needs.for_baselines(runs, project, store)) & {run.id for run in runs}, store
        )
        needed |= set({run.recipe: run.id for run in reversed(runs)}.values())
        needed |= {folder.run_id for folder in pruning.spared if folder.run_id}
        pruning.stored = [run.id for run in runs if is_old(run.started) and run.id not in needed]
        remaining = (run for run in runs if run.id in needed or not is_old(run.started))
        pruning.nights = [n.id for n in needs.unused_nights(store, remaining) if is_old(n.started)]
    return pruning


def prune(project: Project, pruning: Pruning) -> list[str]:
    """Returns what could not be removed, and why."""
    failures, stuck = [], set()
    for folder in pruning.folders:
        try:
            (leftovers.remove_leftover if folder.is_leftover else _remove)(folder.path)
        except OSError as error:
            failures.append(f"{error.filename or folder.path} cannot be removed: {error.strerror}.")
            stuck.add(folder.run_id)
    leftovers.remove_dead_pointers(project.home)
    if ids := [run_id for run_id in pruning.stored if run_id not in stuck]:
        open_store(project).delete(ids)
    if pruning.nights:
        open_store(project).delete_nights(pruning.nights)
    return failures


def _remove(folder: Path) -> None:
    """The files that mark it as a run go last, so that a second call finishes the work."""
    for path in sorted(
        folder.iterdir(), key=lambda p: p.name in (RECIPE_FILE, VERDICT_FILE, _PLAN_FILE)
    ):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    folder.rmdir()


def _folders_in(
    home: Path, stored: set[str] | None, evidence: set[str], now: datetime
) -> list[Folder]:
    """`stored` is None where the store has taken all that it wants."""
    folders = _run_folders(home, stored, evidence, now)
    running = {folder.path.name for folder in folders if folder.reason_to_keep == IN_PROGRESS}
    return folders + [
        Folder(path, used, _measure(path)[0], None, IN_PROGRESS if in_use else None, True)
        for path, used, in_use in leftovers.leftover_folders(home, running)
    ]


def _run_folders(
    home: Path, stored: set[str] | None, evidence: set[str], now: datetime
) -> list[Folder]:
    """Only what `converge` made is listed, and no link is followed."""
    marks = [home.glob(f"runs/*/*/{name}") for name in (RECIPE_FILE, VERDICT_FILE)]
    paths = {mark.parent for found in marks for mark in found}
    # Read after the folders are listed, so that a run that starts meanwhile is in neither or both.
    under_way = {entry.stem for entry in home.glob(f"{journal.FOLDER}/*/*.json")}
    folders, controls = list[Folder](), list[Folder]()
    for path in paths:
        named = _FOLDER_NAME.fullmatch(path.name)
        if named is None or path.is_symlink() or path.parent.is_symlink():
            continue
        started = datetime.strptime(named[1], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
        size, changed = _measure(path)
        run_id, reason_to_keep, is_short_run = None, None, False
        with suppress(ConvergeError, OSError):
            record = read_stored(path / VERDICT_FILE, RunRecord, "")
            run_id, started = record.id, record.started
            # Most of a comparison's runs are never stored, and any of them can be made again.
            is_short_run = record.trigger == "compare"
        if path.name in under_way or (run_id is None and now - changed < _QUIET):
            reason_to_keep = IN_PROGRESS
        elif _keeps_checkpoints(path):
            reason_to_keep = KEEPS_CHECKPOINTS
        elif run_id in evidence:
            reason_to_keep = OPEN_FAILURE
        elif stored is not None and not is_short_run and run_id not in stored:
            reason_to_keep = NOT_STORED if (path / VERDICT_FILE).exists() else None
        (controls if named[3] else folders).append(
            Folder(path, started, size, run_id, reason_to_keep)
        )
    held = {
        _family(folder.path): folder.reason_to_keep for folder in folders if folder.reason_to_keep
    }
    for control in controls:
        reason_to_keep = control.reason_to_keep or held.get(_family(control.path))
        folders.append(Folder(control.path, control.started, control.size, None, reason_to_keep))
    return folders


def _night_folders(
    home: Path, collected: set[str | None], evidence: set[str], now: datetime
) -> Iterator[Folder]:
    """A nightly that ran on this machine has a folder, with its plan and a home for each test.

    Each goes whole if it can. Otherwise its parts go one by one, so that one recipe which is red
    for a month does not keep a month of every other recipe's runs.
    """
    for plan in home.glob(f"nights/*/{_PLAN_FILE}"):
        folder, night = plan.parent, ""
        if folder.is_symlink():
            continue
        with suppress(OSError, ValueError, KeyError, TypeError):
            night = json.loads(plan.read_bytes())["id"]
        made = datetime.fromtimestamp(plan.lstat().st_mtime, UTC)
        if night not in collected:
            yield Folder(folder, made, _measure(folder)[0], None, NOT_COLLECTED)
            continue
        parts: list[Folder] = []
        for test in (path for path in folder.glob("*/") if not path.is_symlink()):
            parts += _whole_or_parts(test, made, _folders_in(test, None, evidence, now))
        yield from _whole_or_parts(folder, made, parts)


def _whole_or_parts(path: Path, made: datetime, parts: list[Folder]) -> list[Folder]:
    if any(part.reason_to_keep for part in parts):
        return parts
    latest = max([made, *(part.started for part in parts)])
    return [Folder(path, latest, _measure(path)[0], None, None)]


def _keeps_checkpoints(folder: Path) -> bool:
    with suppress(BadValue):
        return bool(yaml_files.read_mapping(folder / RECIPE_FILE).get("keep_checkpoints"))
    return False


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
