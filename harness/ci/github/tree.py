"""A commit's recipes, baselines and suite files, fetched as data. None of it is ever executed."""

import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from check_metrics import ConvergeError
from harness import yaml_files
from harness.ci.github.api import Repository
from harness.ci.github.event import BotError
from harness.ci.nightly.suite_files import SUITES_FOLDER
from harness.errors import BadValue
from harness.recipe.discovery import BASELINES_FOLDER
from harness.recipe.project import Project

MAX_FILES = 20_000
MAX_BYTES = 500_000_000
_YAML = (".yaml", ".yml")


@contextmanager
def project_at(commit: str, repository: Repository, trusted: Project) -> Iterator[Project]:
    """The commit's recipes, under the default branch's site settings."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as archive:
        root = Path(scratch).resolve()
        repository.download(commit, archive)
        archive.seek(0)
        try:
            unpack(archive, root)
            project = Project(root)
            project.site = trusted.site
            yield project
        except ConvergeError as error:
            raise type(error)(str(error).replace(f"{root}/", "")) from None


def unpack(archive: IO[bytes], root: Path) -> None:
    files = size = 0
    try:
        with tarfile.open(fileobj=archive, mode="r|gz") as tar:
            for member in tar:
                # GitHub puts everything under one folder.
                path = PurePosixPath(*PurePosixPath(member.name).parts[1:])
                if not (member.isfile() and _is_wanted(path)):
                    continue
                files, size = files + 1, size + member.size
                if files > MAX_FILES or size > MAX_BYTES:
                    raise BotError(
                        f"The commit's YAML, baselines and suite files are over the limit of "
                        f"{MAX_FILES:,} files or {MAX_BYTES:,} bytes."
                    )
                if content := tar.extractfile(member):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    (root / path).write_bytes(content.read())
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise BotError(f"The commit's archive cannot be unpacked: {error}.") from None
    for file in root.rglob("*"):
        if file.is_file() and file.suffix.lower() in _YAML:
            _confine_extends(file, root)


def _is_wanted(path: PurePosixPath) -> bool:
    if ".." in path.parts:
        return False
    # A recipe may extend a file anywhere in the repository.
    return (
        path.suffix.lower() in _YAML
        or (path.suffix == ".json" and path.is_relative_to(f"recipes/{BASELINES_FOLDER}"))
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
    if file.is_relative_to(root / "recipes"):
        raise BotError(f"{file} must extend a YAML file inside the repository.")
    file.unlink()  # It may be another program's, which matters only if a recipe extends it.
