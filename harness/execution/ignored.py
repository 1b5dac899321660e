"""Brings what git ignores, such as data, into a copy of the tree, where no run can harm it.

What is small is copied. What is large is linked, if the job cannot write through the link: either
it has a copy-on-write view of the folder, or the folder is read-only. The rest is withheld, unless
the recipe lists it under `compare.inputs`.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from harness.recipe.identity import fingerprint
from harness.recipe.tree import TreeCopy
from harness.runs.file_kinds import is_build_output

# Over all that one run is given. Copying more takes time, which is worth it only in place of
# withholding it.
MAX_COPIED_BYTES, MAX_COPIED_BYTES_UNPROTECTED = 32 * 2**20, 2**30
MAX_COPIED_FILES = 5000
TOO_LARGE, OTHER_SOURCES = "too large to copy", "built from other sources"
_LOG_SUFFIXES = (".log", ".out", ".err")


@dataclass(frozen=True)
class _Entry:
    """An ignored file or folder. Of a folder with very many files, only the first are listed."""

    name: str
    real: Path
    files: dict[str, os.stat_result]

    @property
    def size(self) -> float:
        is_whole = len(self.files) <= MAX_COPIED_FILES
        return sum(status.st_size for status in self.files.values()) if is_whole else float("inf")

    @property
    def is_build(self) -> bool:
        return any(
            is_build_output(path) or (status.st_mode & 0o100 and _is_program(path))
            for path, status in self.files.items()
        )


@dataclass
class Placed:
    """`linked` holds each link's target by its name, and `withheld` each reason."""

    copied: list[str] = field(default_factory=list)
    linked: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)


def place_ignored(tree: TreeCopy, target: Path, protect: Callable[[Path], bool]) -> Placed:
    """`protect` is given a path of the user's, and says whether the job is kept from writing it."""
    placed, entries = Placed(), sorted(_entries(tree), key=lambda entry: entry.size)
    listed = [Path(os.path.normpath(name)) for name in tree.inputs]
    copied_bytes = copied_files = 0.0

    def link(name: str, real: Path) -> None:
        if _make_room(target, name):
            (target / name).symlink_to(real)
            placed.linked[name] = str(real)
        elif real.is_dir() and (target / name).is_dir() and not (target / name).is_symlink():
            for child in real.iterdir():  # The side has files of its own in that folder.
                link(f"{name}/{child.name}", child)

    for entry in entries:
        is_listed = any(Path(entry.name).is_relative_to(name) for name in listed)
        if entry.is_build and not (tree.shares_builds or is_listed):
            placed.withheld[entry.name] = OTHER_SOURCES
            continue
        size, count = copied_bytes + entry.size, copied_files + len(entry.files)
        is_small = size <= MAX_COPIED_BYTES and count <= MAX_COPIED_FILES
        if not is_small and (protect(entry.real) or is_listed or _is_read_only(entry.real)):
            link(entry.name, entry.real)
        elif size <= MAX_COPIED_BYTES_UNPROTECTED and count <= 10 * MAX_COPIED_FILES:
            copied_bytes, copied_files = size, count
            placed.copied += _copy(entry, target)
        else:
            placed.withheld[entry.name] = TOO_LARGE
    for name in tree.environments:
        if not tree.shares_environments:
            placed.withheld[name] = OTHER_SOURCES
        elif protect(real := (tree.source / name).resolve()):
            link(name, real)
        else:
            placed.withheld[name] = TOO_LARGE
    for path in listed:  # It may name one file of a folder that was withheld.
        if (tree.source / path).exists():
            protect(real := (tree.source / path).resolve())
            link(str(path), real)
    return placed


def signature_of_ignored(tree: TreeCopy) -> str:
    """It changes when the data does. Of a folder with very many files it sees only some."""
    return fingerprint(
        {
            path: [status.st_size, status.st_mtime_ns]
            for entry in _entries(tree)
            for path, status in entry.files.items()
            if not path.endswith(_LOG_SUFFIXES)
        }
    )


def _entries(tree: TreeCopy) -> Iterator[_Entry]:
    for name in tree.ignored:
        if (real := (tree.source / name).resolve()).exists():
            yield _Entry(name, real, dict(islice(_files_in(real), MAX_COPIED_FILES + 1)))


def _files_in(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Links are followed, since a copied link would lead a write back to the user's file."""
    walked = os.walk(top, followlinks=True)
    inside = (Path(folder, name) for folder, _, names in walked for name in sorted(names))
    for path in inside if top.is_dir() else [top]:
        if path.is_file() and os.access(path, os.R_OK):
            yield str(path), path.stat()


def _copy(entry: _Entry, target: Path) -> list[str]:
    if entry.real.is_dir() and _make_room(target, entry.name):
        (target / entry.name).mkdir()
    copied = []
    for path in entry.files:
        if _make_room(target, name := str(entry.name / Path(path).relative_to(entry.real))):
            shutil.copy2(path, target / name)
            copied.append(name)
    return copied


def _make_room(target: Path, name: str) -> bool:
    """False if the tree has a file of its own there, or a link on the way leads out of the tree."""
    path = target / name
    if os.path.lexists(path) or not path.parent.resolve().is_relative_to(target.resolve()):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (NotADirectoryError, FileExistsError):
        return False
    return True


def _is_program(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _is_read_only(path: Path) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY) or not (
        os.access(path, os.W_OK) or path.is_dir()
    )
