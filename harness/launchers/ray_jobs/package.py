"""Packs the folder that a job runs in, for a cluster that cannot see it."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.git import GitError, NoGit, git
from harness.launchers.base import LauncherError

MAX_BYTES = 100 * 2**20  # Older versions of Ray take no more.


@dataclass(frozen=True)
class Package:
    name: str
    archive: bytes


def pack(folder: Path, leave_out: Path) -> Package:
    """What git does not ignore, as it is on disk. Outside a checkout, all but hidden files."""
    archive = io.BytesIO()
    is_a_copy = folder.is_relative_to(leave_out)  # as an audit or a bisect makes
    try:
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
            for path in sorted(_known_to_git(folder) or _not_hidden(folder)):
                if not path.is_file() or (path.is_relative_to(leave_out) and not is_a_copy):
                    continue
                if archive.tell() + path.stat().st_size > MAX_BYTES:
                    raise LauncherError(
                        f"{folder} is over {MAX_BYTES >> 20} MB, too much to send to Ray. List "
                        "large files in .gitignore, or share the folder and set ray.shared."
                    )
                zipped.write(path, path.relative_to(folder))
    except OSError as error:
        raise LauncherError(f"{error.filename} cannot be sent to Ray: {error.strerror}.") from None
    content = archive.getvalue()
    return Package(f"_ray_pkg_{hashlib.sha256(content).hexdigest()[:16]}.zip", content)


def _known_to_git(folder: Path) -> set[Path]:
    try:
        tracked = git(folder, "ls-files", "-z", "--recurse-submodules")
        others = git(folder, "ls-files", "-z", "--others", "--exclude-standard")
    except (GitError, NoGit):
        return set()
    return {folder / name for name in (tracked + others).split("\0") if name}


def _not_hidden(folder: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(parent, name) for name in files if not name.startswith("."))
