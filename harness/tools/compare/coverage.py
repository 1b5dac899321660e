"""Which lines a change touched, and which of those a run never executed."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harness.git import git, git_bytes
from harness.tools.compare.statements import PythonSource, parsed

# With the whole file as context, one diff gives the text of both sides.
_DIFF = [
    *("-c", "diff.autoRefreshIndex=true", "diff", "--raw", "-z", "--patch", "--unified=100000000"),
    *("--find-renames", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative"),
    "--submodule=short",
]
_PROSE = {".md", ".mdx", ".markdown", ".rst", ".adoc"}
_PICTURES = {".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf"}
_ABOUT_THE_PROJECT = re.compile(
    r"(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|CODEOWNERS)(\.txt)?"
    r"|CITATION\.cff|\.gitignore|\.mailmap|\.editorconfig|\.pre-commit-config\.yaml"
)
_UNIT_TEST = re.compile(r"(test_.*|.*_test|conftest)\.py")
_MAX_UNTRACKED_BYTES = 8 * 2**20  # A larger file is data, and is not read.
_WHOLE_FILE = 1  # the line that stands for a file that has none to show


@dataclass
class _Hunk:
    """Lines that were removed and added at one place. `at` is the head's next line there."""

    at: int
    removed: list[int] = field(default_factory=list)
    added: list[int] = field(default_factory=list)


def changed_lines(repository: Path, base: str, head: str | None = None) -> dict[str, set[int]]:
    """The head's lines that need a test, by path. No `head` means the working tree.

    Documentation, comments and layout need none. Code that was only removed is represented by the
    statement next to it.
    """
    changed = {}
    for name, status, patch in _patches(repository, base, head):
        if not _is_documentation(name):
            changed[name] = _lines_of_patch(name, status, patch)
    if head is None:
        untracked = git(repository, "ls-files", "-z", "--others", "--exclude-standard")
        for name in filter(None, untracked.split("\0")):
            if not _is_documentation(name):
                changed[name] = _lines_of_new_file(repository / name)
    return {name: lines for name, lines in sorted(changed.items()) if lines}


def not_executed(
    changed: Mapping[str, Set[int]], head_tree: Path, executed: Mapping[str, Set[int]] | None
) -> dict[str, list[int]]:
    """The changed lines that did not run. All those of a file that is not Python are among them."""
    missed = {}
    for name, lines in changed.items():
        ran = (executed or {}).get(name, set())
        if not ran and _UNIT_TEST.fullmatch(PurePosixPath(name).name):
            continue  # No training run is meant to execute it.
        source = _python(name, _content(head_tree / name))
        missed[name] = sorted(source.not_run(lines, ran) if source else lines)
    return {name: lines for name, lines in missed.items() if lines}


def _is_documentation(name: str) -> bool:
    path = PurePosixPath(name)
    suffix = path.suffix.lower()
    if suffix in _PROSE or _ABOUT_THE_PROJECT.fullmatch(path.name) or path.parts[0] == ".github":
        return True
    in_docs = not {"doc", "docs"}.isdisjoint(path.parts[:-1])
    return in_docs and suffix in {*_PICTURES, ".txt", ".html", ".css"}


def _patches(repository: Path, base: str, head: str | None) -> Iterator[tuple[str, str, bytes]]:
    """Each file's path on the head, git's letter for what happened to it, and its patch."""
    printed = git_bytes(repository, *_DIFF, base, *([head] if head else []), "--")
    listing, _, text = printed.partition(b"\0\0")
    fields, patches = iter(listing.split(b"\0")), iter(text.split(b"\ndiff --git "))
    for summary in filter(None, fields):
        status = summary.split()[-1][:1].decode()
        name = next(fields)
        if status in "RC":
            name = next(fields)
        if status == "T":  # A link that became a file is shown as removed, and then as added.
            next(patches)
        yield os.fsdecode(name), status, next(patches, b"")


def _lines_of_patch(name: str, status: str, patch: bytes) -> set[int]:
    old, new, hunks = _sides(patch)
    if status == "D":  # Had the run needed a module that is gone, it would have crashed.
        return set() if _python(name, old) else {_WHOLE_FILE}
    if not hunks:
        is_binary = b"\nBinary files " in patch
        return set() if name.endswith(".py") and not is_binary else {_WHOLE_FILE}
    before, after = _python(name, old), _python(name, new)
    lines: set[int] = set()
    for hunk in hunks:
        if after is None:
            lines.update(hunk.added or [max(hunk.at - 1, 1)])
        else:
            lines.update(_code_of_hunk(hunk, before, after))
    return lines


def _sides(patch: bytes) -> tuple[bytes, bytes, list[_Hunk]]:
    old: list[bytes] = []
    new: list[bytes] = []
    hunks: list[_Hunk] = []
    hunk = None
    for line in patch.partition(b"\n@@ ")[2].removesuffix(b"\n").split(b"\n")[1:]:
        mark, text = line[:1], line[1:]
        if mark in (b"-", b"+"):
            if hunk is None:
                hunks.append(hunk := _Hunk(len(new) + 1))
            side, numbers = (old, hunk.removed) if mark == b"-" else (new, hunk.added)
            side.append(text)
            numbers.append(len(side))
        elif mark != b"\\":  # which says that the last line has no newline
            hunk = None
            old.append(text)
            new.append(text)
    return b"\n".join(old), b"\n".join(new), hunks


def _code_of_hunk(hunk: _Hunk, before: PythonSource | None, after: PythonSource) -> list[int]:
    added = after.code_among(hunk.added)
    if before is None:
        return added
    removed = before.code_among(hunk.removed)
    if before.tokens_on(removed) == after.tokens_on(added):
        return []
    return added or after.next_to_removal(hunk.at, before, removed[0])


def _lines_of_new_file(path: Path) -> set[int]:
    content = _content(path)
    lines = range(1, len(content.splitlines()) + 1)
    if source := _python(path.name, content):
        return set(source.code_among(lines))
    return set(lines) if content and b"\0" not in content else {_WHOLE_FILE}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.stat().st_size <= _MAX_UNTRACKED_BYTES else b"\0"
    except OSError:
        return b"\0"


def _python(name: str, content: bytes) -> PythonSource | None:
    is_script = content.startswith(b"#!") and b"python" in content.partition(b"\n")[0]
    return parsed(content) if name.endswith(".py") or is_script else None
