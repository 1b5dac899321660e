"""Keeps a SQLite store on a git branch, for CI that has no database and no lasting disk.

Caches and artifacts would not do: they expire, and a job that runs a pull request's code can
write them. A push needs a write token, and its lease lets one writer through at a time.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from harness.git import GitError, NoGit, git_bytes
from harness.recipe.project import Project
from harness.runs.store import STORE_FILE, StoreError

BRANCH_VARIABLE = "CONVERGE_STORE_BRANCH"
PART_BYTES = 40_000_000  # GitHub warns of files over 50 MiB, and refuses those over 100
MAX_TRIES = 10
_REMOTE = "origin"
_IDENTITY = ("-c", "user.name=converge", "-c", "user.email=converge@invalid")

T = TypeVar("T")


def with_store(project: Project, work: Callable[[Project], T]) -> T:
    """Calls `work` with the project on its lasting store, and keeps what it changes.

    If another job pushes first, `work` is called again on that job's store.
    """
    name = os.environ.get(BRANCH_VARIABLE)
    if not name or "://" in (project.store_override or project.site.store or ""):
        return work(project)
    branch = _Branch(project.root, f"refs/heads/{name}")
    for _ in range(MAX_TRIES):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / STORE_FILE
            tip = branch.fetch(path)
            before = _digest(path)
            result = work(project.with_store(path))
            if _digest(path) == before or branch.push(path, tip):
                return result
    raise StoreError(f"Other jobs pushed to {name} first, {MAX_TRIES} times. Run this one again.")


class _Branch:
    """It holds one commit, whose files are the store cut into parts."""

    def __init__(self, checkout: Path, ref: str) -> None:
        self._checkout, self._ref = checkout, ref

    def fetch(self, path: Path) -> str:
        """Returns the commit that was read, or "" if there is no such branch yet."""
        if not self._tip():
            return ""
        self._git("fetch", "--quiet", "--no-tags", _REMOTE, self._ref)
        tip = self._text("rev-parse", "FETCH_HEAD")
        parts = self._text("ls-tree", "--full-tree", "--name-only", tip).splitlines()
        if not parts or parts != [_part_name(index) for index in range(len(parts))]:
            raise StoreError(
                f"{self._ref} holds files that are not a store, and would be overwritten. "
                f"Set {BRANCH_VARIABLE} to the name of a new branch."
            )
        with path.open("wb") as file:
            for part in parts:
                file.write(self._git("cat-file", "blob", f"{tip}:{part}"))
        return tip

    def push(self, path: Path, tip: str) -> bool:
        """False if the branch has moved from `tip`."""
        listing = ""
        with path.open("rb") as file:
            for index, part in enumerate(iter(partial(file.read, PART_BYTES), b"")):
                blob = self._text("hash-object", "-w", "--stdin", given=part)
                listing += f"100644 blob {blob}\t{_part_name(index)}\n"
        tree = self._text("mktree", given=listing.encode())
        commit = self._text(*_IDENTITY, "commit-tree", "--no-gpg-sign", "-m", "Stored runs", tree)
        lease = f"--force-with-lease={self._ref}:{tip}"
        try:
            self._git("push", "--quiet", lease, _REMOTE, f"{commit}:{self._ref}")
        except StoreError:
            if (now := self._tip()) == tip:
                raise
            return now == commit
        return True

    def _tip(self) -> str:
        lines = (line.split() for line in self._text("ls-remote", _REMOTE, self._ref).splitlines())
        return next((commit for commit, ref in lines if ref == self._ref), "")

    def _text(self, *words: str, given: bytes = b"") -> str:
        return self._git(*words, given=given).decode(errors="replace").strip()

    def _git(self, *words: str, given: bytes = b"") -> bytes:
        try:
            return git_bytes(self._checkout, *words, input=given)
        except (GitError, NoGit) as error:
            raise StoreError(
                f"The store on {self._ref} of {_REMOTE} cannot be used: {error} "
                "The job needs to read that branch, and to force-push it if it stores runs."
            ) from None


def _part_name(index: int) -> str:
    return f"{STORE_FILE}.{index:03}"


def _digest(path: Path) -> bytes | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
