"""Which code a run trained with."""

import hashlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath

from harness.git import GitError, NoGit, git_bytes
from harness.recipe.catalog import bundled_folder
from harness.recipe.discovery import RECIPES_FOLDER, SITE_FILE
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate

MAX_UNTRACKED = 100
_CODE_OR_SETTINGS = (
    ".py",
    ".sh",
    ".yaml",
    ".yml",
    ".json",
    ".toml",
    ".ini",
    ".cfg",
    ".gin",
    ".env",
)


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
    return Checkout(commit.decode(), branch or None, digest_of_edits(diff + hidden_edits(folder)))


def digest_of_edits(diff: bytes) -> str | None:
    return hashlib.sha256(diff).hexdigest()[:16] if diff else None


def hidden_edits(folder: Path) -> bytes:
    """Names the edited files that `git diff` was told to pass over, each with its content's id.

    They are marked assume-unchanged or skip-worktree. Those that a sparse checkout lacks are none.
    """
    found = b""
    for entry in _git(folder, "ls-files", "-z", "-v", "--stage", "--", ":/").split(b"\0"):
        if entry[:1].islower() or entry.startswith(b"S"):
            about, _, name = entry.partition(b"\t")
            path = folder / os.fsdecode(name)
            if path.is_file() and not path.is_symlink():
                blob = _git(folder, "hash-object", "--", os.fsdecode(name))
                found += (name + blob) * (blob != about.split()[2])
    return found


@cache
def package_versions() -> dict[str, str]:
    found = (distribution.metadata for distribution in distributions())
    return dict(sorted((info["Name"].lower(), info["Version"]) for info in found if "Name" in info))


def commit_time(folder: Path, commit: str | None) -> datetime | None:
    stamp = commit and _git(folder, "log", "-1", "--no-show-signature", "--format=%ct", commit)
    return datetime.fromtimestamp(int(stamp), UTC) if stamp else None


def untracked_inputs(folder: Path, project: Project) -> list[str]:
    """Code and settings in the checkout that git neither tracks nor ignores.

    Only the top of a wholly untracked folder is searched, since trainers write their own settings
    deep in folders such as `wandb/` and `outputs/`.
    """
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel")))
    if not top.is_absolute():
        return []
    listed = _git(top, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
    patterns = [
        f":(glob){_glob_escaped(name)}*" if name.endswith("/") else f":(literal){name}"
        for name in os.fsdecode(listed).split("\0")
        if name.endswith(_CODE_OR_SETTINGS) or (name.endswith("/") and _may_hold_inputs(name))
    ]
    if not patterns:
        return []
    found = _git(top, "ls-files", "-z", "--others", "--exclude-standard", "--", *patterns[:2000])
    names = found.decode(errors="replace").split("\0")
    inputs = (n for n in names if n.endswith(_CODE_OR_SETTINGS) and not _is_ours(top / n, project))
    return sorted(inputs)[:MAX_UNTRACKED]


def uncommitted_recipe_files(template: RecipeTemplate) -> list[str]:
    """The trainer may run in another checkout than the recipe's, and a recipe may be in none."""
    paths = {layer.path.resolve() for layer in (*template.layers, *template.shared)}
    own = (path for path in paths if not path.is_relative_to(bundled_folder()))
    return sorted(path.name for path in own if not _is_committed(path))


def _is_committed(path: Path) -> bool:
    blob = _git(path.parent, "rev-parse", "--verify", "--quiet", f"HEAD:./{path.name}")
    return bool(blob) and blob == _git(path.parent, "hash-object", "--", path.name)


def _may_hold_inputs(folder: str) -> bool:
    return not PurePosixPath(folder).name.startswith(".")


def _glob_escaped(name: str) -> str:
    return "".join(f"\\{letter}" if letter in "*?[\\" else letter for letter in name)


def _is_ours(path: Path, project: Project) -> bool:
    """Recipes, baselines and the harness's own files do not configure another recipe's trainer."""
    in_recipes = path.is_relative_to(project.root / RECIPES_FOLDER)
    is_recipe_data = in_recipes and path.suffix in (".yaml", ".yml", ".json")
    return is_recipe_data or path == project.root / SITE_FILE or path.is_relative_to(project.home)


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        return git_bytes(folder, *arguments).strip()
    except (GitError, NoGit):
        return b""
