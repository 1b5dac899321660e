"""The finished cells of an audit under way, kept so that a later call can go on from them."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from harness.files import write_whole
from harness.launchers.locks import try_lock
from harness.recipe.identity import fingerprint
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.provenance import checkout_at, package_versions
from harness.tools.audit.catalogue import fault_files
from harness.tools.audit.faults import AuditError
from harness.tools.audit.planning import Scope, Slot
from harness.tools.audit.stored import (
    FAULTS_FOLDER,
    Cell,
    Control,
    home_folder,
    result_name,
    saved_folder,
)
from harness.tools.audit.trees import trees_of

_HASHED_BYTES = 2**20  # A larger file is known by its size and time.
_CODE_SUFFIXES = (".py", ".sh")
_LOG_SUFFIXES = (".log", ".out", ".err")
_CODE_FILE = "code.json"


class Code(BaseModel):
    """What the runs train with. It lists files too, since git may not track them."""

    packages: str
    checkouts: dict[str, tuple[str | None, str | None]]  # the commit and the edits, by folder
    files: dict[str, str]

    def change_since(self, before: "Code") -> str | None:
        # Trainers leave files of their own behind, so a new file matters only if it is code.
        new_code = [name for name in self.files if name.endswith(_CODE_SUFFIXES)]
        for name in (*before.files, *new_code):
            if self.files.get(name) != before.files.get(name):
                return f"{shown(Path(name))} has changed"
        if self.checkouts != before.checkouts:
            return "the commit, or its edits, have changed"
        return "the installed packages have changed" if self.packages != before.packages else None


def code_of(scope: Scope, project: Project) -> Code:
    trees = {tree for plan in scope.recipes for tree in trees_of(plan)}
    checkouts = {str(t.root): checkout_at(t.root) for t in trees if t.root == t.part}
    # Each cell's key covers its own fault.
    apart = {*fault_files(project.root / FAULTS_FOLDER), *saved_folder(project).glob("*")}
    files = {}
    for path in {path for tree in trees for path in tree.files(project.home)} - apart:
        with contextlib.suppress(OSError):
            if path.suffix not in _LOG_SUFFIXES and not _is_our_output(path):
                files[str(path)] = _digest(path)
    return Code(
        packages=fingerprint(package_versions()),
        checkouts={folder: (found.commit, found.edits) for folder, found in checkouts.items()},
        files=dict(sorted(files.items())),
    )


class Ledger:
    """A folder with a file for each finished slot."""

    def __init__(self, scope: Scope, project: Project) -> None:
        name = result_name(scope.suite, scope.partial)
        self._folder = home_folder(project) / f"{name}.unfinished"
        self._lock = home_folder(project) / f"{name}.lock"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._writing():
            self._lock.parent.mkdir(parents=True, exist_ok=True)
            descriptor = try_lock(self._lock)
        if descriptor is None:
            raise AuditError(
                f"Another call is running this audit, and holds {shown(self._lock)}. "
                "Wait for it, or set CONVERGE_HOME to another folder."
            )
        try:
            yield
        finally:
            os.close(descriptor)

    def earlier_code(self) -> Code | None:
        """None if no audit was left unfinished."""
        with contextlib.suppress(OSError, ValidationError):
            return Code.model_validate_json((self._folder / _CODE_FILE).read_bytes())
        return None

    def start(self, code: Code) -> None:
        self.clear()
        with self._writing():
            write_whole(self._folder / _CODE_FILE, code.model_dump_json())

    def find(self, slot: Slot) -> Cell | Control | None:
        with contextlib.suppress(OSError, ValidationError):
            text = (self._folder / f"{slot.key}.json").read_bytes()
            return (Cell if slot.fault else Control).model_validate_json(text)
        return None

    def keep(self, slot: Slot, entry: Cell | Control) -> None:
        with self._writing():
            write_whole(self._folder / f"{slot.key}.json", entry.model_dump_json())

    def clear(self) -> None:
        # This goes first, so that a kill part of the way leaves nothing to go on from.
        with self._writing():
            (self._folder / _CODE_FILE).unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AuditError(
                f"{shown(self._lock.parent)} cannot be written: {error.strerror}. "
                "Set CONVERGE_HOME to a folder that you can write to."
            ) from None


def _is_our_output(path: Path) -> bool:
    """As in `converge audit --json > audit.json`."""
    return any(os.path.samestat(path.lstat(), os.fstat(stream)) for stream in (1, 2))


def _digest(path: Path) -> str:
    status = path.stat()
    if status.st_size > _HASHED_BYTES or not path.is_file():
        return f"{status.st_size} {status.st_mtime_ns * path.is_file()}"
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
