"""Which code a run trained with."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from harness.git import GitError, NoGit, git_bytes


@dataclass(frozen=True)
class Checkout:
    """`edits` is a digest of the uncommitted changes to tracked files, if there are any."""

    commit: str | None = None
    branch: str | None = None
    edits: str | None = None


def checkout_at(folder: Path) -> Checkout:
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    if not commit:
        return Checkout()
    branch = _git(folder, "branch", "--show-current").decode(errors="replace")
    diff = _git(folder, "diff", "--no-ext-diff", "--binary", "HEAD")
    edits = hashlib.sha256(diff).hexdigest()[:16] if diff else None
    return Checkout(commit.decode(), branch or None, edits)


@cache
def package_versions() -> dict[str, str]:
    found = (distribution.metadata for distribution in distributions())
    return dict(sorted((info["Name"].lower(), info["Version"]) for info in found if "Name" in info))


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        return git_bytes(folder, *arguments).strip()
    except (GitError, NoGit):
        return b""
