"""What comparisons leave beside their run folders. All of it is made again when it is needed."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.execution import installing, run_cache, trees
from harness.files import remove_folder
from harness.launchers.locks import try_lock

# A run's own tree holds no lock. Nor does a built environment, but the call that uses it holds one
# on its sides' trees.
_MAY_BE_IN_USE = timedelta(days=1)
_RUN_TREE = "run-"
# Where the first releases kept worktrees, and their pointers to finished runs.
_OLD_TREES, _OLD_POINTERS = "compare", "kept"


def leftover_folders(home: Path, running: Collection[str]) -> Iterator[tuple[Path, datetime, bool]]:
    """Each with its last use, and whether it is in use. `running` names unfinished run folders."""
    now, is_busy = datetime.now(UTC), bool(running) or _is_comparing(home)
    for parent in (trees.FOLDER, installing.FOLDER, _OLD_TREES):
        for folder in sorted((home / parent).glob("*/")):
            if folder.is_symlink():
                continue
            ready = Path(f"{folder}.ready")
            with suppress(FileNotFoundError):  # A call that ends removes its own trees.
                marks = [folder, *folder.glob("*.json"), *[ready] * ready.exists()]
                used = datetime.fromtimestamp(max(mark.stat().st_mtime for mark in marks), UTC)
                is_unguarded = (is_busy and ready.exists()) or folder.name.startswith(_RUN_TREE)
                is_needed = folder.name.removeprefix(_RUN_TREE) in running
                is_recent = is_unguarded and now - used < _MAY_BE_IN_USE
                yield folder, used, is_needed or is_recent or _is_locked(folder)


def remove_leftover(folder: Path) -> None:
    """Does nothing if a call has begun to use it meanwhile. Raises OSError."""
    if (lock := try_lock(Path(f"{folder}.lock"))) is None:
        return
    try:
        if (ready := Path(f"{folder}.ready")).exists() and _is_comparing(folder.parents[1]):
            idle = datetime.now(UTC).timestamp() - ready.stat().st_mtime
            if idle < _MAY_BE_IN_USE.total_seconds():
                return
        ready.unlink(missing_ok=True)
        remove_folder(folder)
        if folder.exists():
            folder.rmdir()  # It raises the reason.
        for suffix in (".building", ".lock"):
            Path(f"{folder}{suffix}").unlink(missing_ok=True)
    finally:
        os.close(lock)


def remove_all_leftovers(home: Path) -> None:
    """For a home that no call will use again. What cannot be removed now is left to `prune`."""
    for folder, _, _ in list(leftover_folders(home, ())):
        with suppress(OSError):
            remove_leftover(folder)


def remove_dead_pointers(home: Path) -> None:
    """The cache's entries for run folders that are gone, and the logs of set-ups long past."""
    for pointer in (home / run_cache.FOLDER).glob("*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if not Path(json.loads(pointer.read_bytes())["run_dir"]).exists():
                pointer.unlink()
    for pointer in (home / _OLD_POINTERS).glob("*.json"):
        pointer.unlink(missing_ok=True)
    for log in (home / "setup").glob("*.log"):
        with suppress(OSError):
            if datetime.now(UTC).timestamp() - log.stat().st_mtime > _MAY_BE_IN_USE.total_seconds():
                log.unlink()


def _is_comparing(home: Path) -> bool:
    return any(map(_is_locked, (home / trees.FOLDER).glob("*/")))


def _is_locked(folder: Path) -> bool:
    if not (path := Path(f"{folder}.lock")).exists():
        return False
    if (lock := try_lock(path)) is not None:
        os.close(lock)
    return lock is None
