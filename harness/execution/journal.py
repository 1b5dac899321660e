"""Which runs are under way, written down so that a later call can pick them up or store them.

Each call has a folder with a lock and one file for each run. A folder whose lock is free belongs
to a call that died, and a file is claimed by moving it, which only one claimant can do.
"""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from check_metrics.versioned import StoredFileError
from harness.files import read_stored, write_whole
from harness.launchers.base import JobState
from harness.launchers.locks import is_held, try_lock
from harness.runs.folder import RunFolderError
from harness.runs.record import RunRecord
from harness.runs.source import MetricsSource

FOLDER = "jobs"
PICK_UP_SECONDS = 14 * 86400
_LOCK = "lock"


class Entry(BaseModel):
    """How far one run has come. Only a call with the same `key` may pick it up."""

    format_version: Literal[1] = 1
    key: str
    recipe: str
    seed: int
    run_dir: str
    started: AwareDatetime | None = None
    retries: int = 0
    launch: int = 1
    segments: int = 0  # that its earlier launches used up
    seconds: float = 0.0  # that they ran
    finishing: bool = False  # its segments are done, and this launch runs `after`
    ending: JobState | None = None
    on_cluster: bool = True  # so its job outlives the call
    # What to store if no call ever judges it.
    record: RunRecord | None = None
    source: MetricsSource | None = None
    gpus: int = 0

    @property
    def file_name(self) -> str:
        return f"{Path(self.run_dir).name}.json"


class Journal:
    def __init__(self, home: Path) -> None:
        self._own = home / FOLDER / secrets.token_hex(8)
        self._lock: int | None = None
        self._dead: dict[Path, Entry] = {}
        self.orphans: dict[Path, Entry] = {}  # whose jobs may still be running
        for path, entry, age in _left_behind(home / FOLDER):
            may_be_alive = entry.on_cluster and age < PICK_UP_SECONDS
            (self.orphans if may_be_alive else self._dead)[path] = entry

    def claim(self, key: str, seed: int | None) -> Entry | None:
        """A run that a dead call left on a cluster, with this seed if one is given."""
        for path, entry in list(self.orphans.items()):
            if entry.key == key and seed in (None, entry.seed):
                del self.orphans[path]
                if self._adopt(path, entry):
                    if Path(entry.run_dir).is_dir():
                        return entry
                    self.forget(entry)
        return None

    def adopt_dead(self) -> list[Entry]:
        """The runs that ended with their call, or that waited too long to be picked up."""
        return [entry for path, entry in self._dead.items() if self._adopt(path, entry)]

    def save(self, entry: Entry) -> None:
        with self._writing() as own:
            write_whole(own / entry.file_name, entry.model_dump_json())

    def forget(self, entry: Entry) -> None:
        (self._own / entry.file_name).unlink(missing_ok=True)

    def close(self) -> None:
        """What has not been forgotten is left for a later call."""
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
            _remove_if_spent(self._own)

    def _adopt(self, path: Path, entry: Entry) -> bool:
        with contextlib.suppress(FileNotFoundError), self._writing() as own:
            path.rename(own / entry.file_name)
            _remove_if_spent(path.parent)
            return True
        return False

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Path]:
        try:
            if self._lock is None:
                self._own.mkdir(parents=True, exist_ok=True)
                self._lock = try_lock(self._own / _LOCK)
            yield self._own
        except FileNotFoundError:
            raise
        except OSError as error:
            raise RunFolderError(
                f"{self._own} cannot be written or locked: {error.strerror}. Set CONVERGE_HOME "
                "to a folder that you can write to, on a file system that supports flock."
            ) from None


def _left_behind(folder: Path) -> Iterator[tuple[Path, Entry, float]]:
    for path in sorted(folder.glob("*/*.json"), key=lambda path: path.name):
        # An entry of another version is left for the release that wrote it.
        with contextlib.suppress(OSError, StoredFileError):
            if not is_held(path.parent / _LOCK):
                yield (
                    path,
                    read_stored(path, Entry, "Delete it."),
                    time.time() - path.stat().st_mtime,
                )


def _remove_if_spent(call: Path) -> None:
    if not any(call.glob("*.json")):
        shutil.rmtree(call, ignore_errors=True)
