"""Writes the files in `ci/` into a user's repository."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

from harness.errors import ConfigError
from harness.files import write_whole
from harness.git import git_or_none

REQUIREMENTS = ".github/actions/converge-setup/harness.txt"
# Where each file goes, and its template.
FILES = {
    "converge.yaml": "starter/converge.yaml",
    "recipes/first.yaml": "starter/first.yaml",
    "recipes/first_trainer.py": "starter/first_trainer.py",
    "suites/test_first.py": "starter/first_suite.py",
    ".github/workflows/converge-nightly.yml": "workflows/converge-nightly.yml",
    ".github/workflows/converge-rerun-test.yml": "workflows/converge-rerun-test.yml",
    ".github/actions/converge-setup/action.yml": "setup/action.yml",
    ".github/actions/converge-setup/training.txt": "setup/training.txt",
    REQUIREMENTS: "setup/harness.txt",
}
# Runs and their logs are kept in the first. The second would count as an uncommitted edit.
_IGNORED = (".converge/", "__pycache__/")
_GITHUB_HOST = re.compile(r"(://|@|\s)[\w.-]*(github|\.ghe\.com)[\w.-]*[:/]", re.IGNORECASE)
_DISTRIBUTION = "convergence-harness"
_SOURCE = re.compile(r"(git\+)?(https|ssh|file)://[!-~]+")


def templates_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled_ci"
    return in_wheel if in_wheel.is_dir() else package.parent / "ci"


def write_starter(root: Path, source: str | None, github: bool) -> dict[str, bool]:
    """Says of each path whether it was written. Whatever was there is left alone."""
    if source is not None and not _SOURCE.fullmatch(source):
        raise ConfigError(
            f"--source is {source!r}. Give a URL that pip can install, such as "
            "git+https://HOST/PATH@COMMIT."
        )
    written = {}
    for path, template in FILES.items():
        if path.startswith(".github/") and not github:
            continue
        text = (templates_folder() / template).read_text(encoding="utf-8")
        if path == REQUIREMENTS and source:
            text += f"{_DISTRIBUTION}[github,postgres] @ {source}\n"
        written[path] = _write_new(root / path, text)
    return written


def is_on_github(root: Path) -> bool:
    """An Enterprise server under another name is known by the workflows that are there already."""
    remotes = git_or_none(root, "remote", "--verbose") or ""
    return bool(_GITHUB_HOST.search(remotes) or (remotes and (root / ".github/workflows").is_dir()))


def ignore_runs(root: Path) -> list[str]:
    """Adds to .gitignore what git would not leave out yet, and returns those lines."""
    file = root / ".gitignore"
    if file.is_symlink():
        return []  # git does not read one.
    try:
        text = file.read_bytes() if file.exists() else b""
        listed = {line.strip(b" /").decode(errors="replace") for line in text.splitlines()}
        lines = [
            line
            for line in _IGNORED
            if line.strip("/") not in listed and not git_or_none(root, "check-ignore", f"{line}x")
        ]
        if lines:
            newline = b"\r\n" if b"\r\n" in text else b"\n"
            start = [b""] if text and not text.endswith(b"\n") else []
            with file.open("ab") as appended:
                appended.write(newline.join([*start, *map(str.encode, lines), b""]))
    except OSError as error:
        raise _unwritable(file, error) from None
    return lines


def installed_source() -> str | None:
    """The git commit that this copy was installed from, if CI could fetch it too (PEP 610)."""
    try:
        origin = json.loads(distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return None
    url, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id")
    if url.scheme != "https" or not commit:
        return None
    without_login = url._replace(netloc=url.netloc.rpartition("@")[2])
    return f"git+{without_login.geturl()}@{commit}"


def _write_new(path: Path, text: str) -> bool:
    if path.is_symlink() or path.exists():
        return False
    try:
        write_whole(path, text)
    except OSError as error:
        raise _unwritable(path, error) from None
    return True


def _unwritable(path: Path, error: OSError) -> ConfigError:
    where = f" ({error.filename})" if error.filename else ""
    return ConfigError(
        f"{path} cannot be written: {error.strerror}{where}. "
        "Mend that, and run `converge init` again to add the rest."
    )
