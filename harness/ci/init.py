"""Writes the files in `ci/` into a user's repository."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

from harness.errors import ConfigError
from harness.git import git_or_none

REQUIREMENTS = ".github/actions/converge-setup/harness.txt"
# Where each file goes, and its template.
FILES = {
    "converge.yaml": "starter/converge.yaml",
    "recipes/first.yaml": "starter/first.yaml",
    "recipes/first_trainer.py": "starter/first_trainer.py",
    "suites/test_first.py": "starter/first_suite.py",
    ".gitignore": "starter/gitignore",
    ".github/workflows/converge-nightly.yml": "workflows/converge-nightly.yml",
    ".github/workflows/converge-rerun-test.yml": "workflows/converge-rerun-test.yml",
    ".github/actions/converge-setup/action.yml": "setup/action.yml",
    ".github/actions/converge-setup/training.txt": "setup/training.txt",
    REQUIREMENTS: "setup/harness.txt",
}
_DISTRIBUTION = "convergence-harness"
_SOURCE = re.compile(r"(git\+)?(https|ssh|file)://[!-~]+")


def templates_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled_ci"
    return in_wheel if in_wheel.is_dir() else package.parent / "ci"


def write_starter(root: Path, source: str | None) -> dict[str, bool]:
    """Says of each path whether it was written. Whatever was there is left alone."""
    if source is not None and not _SOURCE.fullmatch(source):
        raise ConfigError(
            f"--source is {source!r}. Give a URL that pip can install, such as "
            "git+https://HOST/PATH@COMMIT."
        )
    written = {}
    for path, template in FILES.items():
        text = (templates_folder() / template).read_text(encoding="utf-8")
        if path == REQUIREMENTS and source:
            text += f"{_DISTRIBUTION}[github,postgres] @ {source}\n"
        written[path] = _write_new(root / path, text)
    return written


def ignores_runs(root: Path) -> bool:
    """Whether git would leave `.converge` out. Before `git init`, the .gitignore file must say."""
    if git_or_none(root, "rev-parse", "--git-dir"):
        return bool(git_or_none(root, "check-ignore", ".converge/runs"))
    file = root / ".gitignore"
    return file.is_file() and b".converge" in file.read_bytes()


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
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be written: {error.strerror} ({error.filename}). "
            "Mend that, and run `converge init` again to add the rest."
        ) from None
    return True
