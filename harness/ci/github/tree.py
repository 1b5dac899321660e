"""A commit's recipes, baselines and suite files, fetched as data. None of it is ever executed.

They are read from git's objects. An archive would not do, since the commit's own .gitattributes
can leave files out of it, or rewrite them.
"""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from check_metrics import ConvergeError
from harness import yaml_files
from harness.ci.github.event import BotError
from harness.ci.nightly.suite_files import SUITES_FOLDER
from harness.errors import BadValue
from harness.git import GitError, commit_or_none, git, git_bytes
from harness.recipe.discovery import BASELINES_FOLDER, RECIPES_FOLDER
from harness.recipe.project import Project

MAX_FILES = 20_000
MAX_BYTES = 500_000_000
_YAML = (".yaml", ".yml")
_LINK, _SUBMODULE = "120000", "160000"


class _Entry(NamedTuple):
    path: PurePosixPath
    mode: str
    object_id: str
    size: int


@contextmanager
def project_at(commit: str, trusted: Project) -> Iterator[Project]:
    """The commit's recipes, under the default branch's site settings."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        try:
            _unpack(trusted.root, commit, root)
            project = Project(root)
            project.site = trusted.site
            yield project
        except ConvergeError as error:
            raise type(error)(str(error).replace(f"{root}/", "")) from None


def _unpack(checkout: Path, commit: str, root: Path) -> None:
    try:
        if not commit_or_none(checkout, commit):
            fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--depth=1")
            git(checkout, *fetch, "--end-of-options", "origin", commit)
        _write(checkout, _needed(checkout, commit), root)
    except (GitError, OSError, ValueError) as error:
        raise BotError(f"The commit {commit} cannot be read: {error}") from None
    for file in root.rglob("*"):
        if file.is_file() and file.suffix.lower() in _YAML:
            _confine_extends(file, root)


def _needed(checkout: Path, commit: str) -> list[_Entry]:
    """Raises BotError where a runner's checkout could hold a test that the bot cannot see."""
    entries = []
    listing = git(checkout, "ls-tree", "-r", "-z", "--long", "--full-tree", commit)
    for line in filter(None, listing.split("\0")):
        about, _, name = line.partition("\t")
        (mode, _, object_id, size), path = about.split(), PurePosixPath(name)
        is_read = not any(part.startswith(("_", ".")) for part in path.parts)
        if (mode in (_LINK, _SUBMODULE) and path.is_relative_to(SUITES_FOLDER)) or (
            mode == _SUBMODULE and path.is_relative_to(RECIPES_FOLDER) and is_read
        ):
            kind = "link" if mode == _LINK else "submodule"
            raise BotError(f"{path} is a {kind}, which the bot cannot read. Commit its files.")
        is_inside = ".." not in path.parts and not path.is_absolute()
        if is_inside and mode != _SUBMODULE and (mode == _LINK or _is_wanted(path)):
            entries.append(_Entry(path, mode, object_id, int(size)))
    if len(entries) > MAX_FILES or sum(entry.size for entry in entries) > MAX_BYTES:
        raise BotError(
            f"The commit's YAML, baselines and suite files are over the limit of "
            f"{MAX_FILES:,} files or {MAX_BYTES:,} bytes."
        )
    return entries


def _write(checkout: Path, entries: list[_Entry], root: Path) -> None:
    asked = "".join(f"{entry.object_id}\n" for entry in entries).encode()
    answers = io.BytesIO(git_bytes(checkout, "cat-file", "--batch", input=asked))
    links = {}
    for entry in entries:
        answers.readline()
        content, path = answers.read(entry.size + 1)[:-1], root / entry.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.mode == _LINK:
            links[path] = os.fsdecode(content)
        else:
            path.write_bytes(content)
    # Links are made after all files and folders, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    ends = {path: Path(os.path.realpath(path)) for path in links}
    for path, end in ends.items():
        if not (end.is_relative_to(root) and end.exists()):
            path.unlink()


def _is_wanted(path: PurePosixPath) -> bool:
    # A recipe may extend a file anywhere in the repository.
    return (
        path.suffix.lower() in _YAML
        or (path.suffix == ".json" and path.is_relative_to(f"{RECIPES_FOLDER}/{BASELINES_FOLDER}"))
        or (path.suffix == ".py" and path.is_relative_to(SUITES_FOLDER))
    )


def _confine_extends(file: Path, root: Path) -> None:
    """Otherwise a recipe's errors could quote the trusted machine's files."""
    text = file.read_bytes()
    if not any(sign in text for sign in (b"extends", b"\\", b"\0")):
        return  # With no escapes and no UTF-16, the key cannot be spelt another way.
    try:
        parent = yaml_files.read_mapping(file).get("extends")
    except BadValue:
        return
    if not isinstance(parent, str):
        return
    inside = "\0" not in parent and (file.parent / parent).resolve().is_relative_to(root)
    if inside and (file.parent / parent).resolve().suffix.lower() in _YAML:
        return
    if file.is_relative_to(root / RECIPES_FOLDER):
        raise BotError(f"{file} must extend a YAML file inside the repository.")
    file.unlink()  # It may be another program's, which matters only if a recipe extends it.
