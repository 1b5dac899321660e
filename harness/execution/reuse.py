"""Finished runs that a later call may take as they are, found by a key for all that made them."""

import contextlib
from pathlib import Path

from pydantic import BaseModel

from check_metrics import ConvergeError, History
from harness.files import read_stored, write_whole
from harness.runs.folder import read_folder
from harness.runs.record import RunRecord


class _Pointer(BaseModel):
    format_version: int = 1
    run_dir: str


class KeptRuns:
    """It only points at run folders, so pruning one simply means that it is run again."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "kept"

    def find(self, key: str) -> tuple[RunRecord, History] | None:
        with contextlib.suppress(ConvergeError):
            pointer = read_stored(self._folder / f"{key}.json", _Pointer, "Delete it.")
            record, history = read_folder(Path(pointer.run_dir))
            folders = [record.run_dir, *record.own_account().control_dirs.values()]
            if all(Path(folder).is_dir() for folder in folders):
                return record, history
        return None

    def keep(self, key: str, record: RunRecord) -> None:
        with contextlib.suppress(OSError):  # It would only have saved time.
            text = _Pointer(run_dir=record.run_dir).model_dump_json()
            write_whole(self._folder / f"{key}.json", text)
