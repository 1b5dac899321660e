"""The line of commits from the good end to the bad end."""

import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from check_metrics import ConvergeError
from harness.git import commit_named, git, git_or_none, shallow_remedy

MAX_COMMITS = 100_000
MAX_SUBJECT = 200


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    subject: str

    @property
    def short(self) -> str:
        return self.sha[:10]

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


def line_between(repository: Path, good_ref: str, bad_ref: str) -> list[Commit]:
    """The good commit, then the bad one's first parents since, oldest first, then the bad one.

    A good commit on another branch is replaced by the merge base of the two.
    """
    good, bad = (
        commit_named(repository, "--good", good_ref),
        commit_named(repository, "--bad", bad_ref),
    )
    if good == bad:
        raise ConvergeError(f"--good and --bad are the same commit, {good[:10]}. Give two.")
    good = _fork_point(repository, good, bad)
    span = f"{good}..{bad}"
    line = _listed(repository, "--first-parent", f"--max-count={MAX_COMMITS + 1}", span)
    if len(line) > MAX_COMMITS:
        raise ConvergeError(f"The range has over {MAX_COMMITS:,} commits. Give a later --good.")
    # Where the good commit is on a side branch, the line starts at the merge that brought it in.
    after_good = set(git(repository, "rev-list", "--ancestry-path", span, "--").split())
    later = [commit for commit in reversed(line) if commit.sha in after_good]
    return [*_listed(repository, "--max-count=1", good), *later]


def files_changed(repository: Path, line: list[Commit]) -> set[str]:
    """By any commit of the line, even if a later one changed it back."""
    steps = "".join(f"{commit.sha} {before.sha}\n" for before, commit in pairwise(line))
    listing = ("diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-commit-id")
    return set(git(repository, *listing, input=steps.encode()).split("\0"))


def branch_of(repository: Path, merge: Commit) -> tuple[str, str] | None:
    """The ends between which to search what a merge brought in."""
    tip = merge.parents[1]
    base = git_or_none(repository, "merge-base", merge.parents[0], tip)
    return (base, tip) if base and base != tip else None


def _fork_point(repository: Path, good: str, bad: str) -> str:
    """The good commit itself, if the bad one descends from it."""
    base = git_or_none(repository, "merge-base", good, bad)
    if base == bad:
        raise ConvergeError(
            f"--bad {bad[:10]} is older than --good {good[:10]}. Swap them: the good commit comes "
            "first in the history."
        )
    if not base:
        fix = shallow_remedy(repository) or "Give a --good from the same history."
        raise ConvergeError(f"--good {good[:10]} and --bad {bad[:10]} share no commit. {fix}")
    return base


def _listed(repository: Path, *selection: str) -> list[Commit]:
    printed = git(repository, "rev-list", "--encoding=UTF-8", "--format=%P%n%s", *selection, "--")
    lines = os.fsencode(printed).decode(errors="replace").split("\n")
    return [
        Commit(heading.removeprefix("commit "), tuple(parents.split()), subject[:MAX_SUBJECT])
        for heading, parents, subject in zip(lines[::3], lines[1::3], lines[2::3], strict=True)
    ]
