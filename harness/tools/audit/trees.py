"""The source tree that a recipe trains from, and scratch copies of it with a patch applied."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
from harness.git import run_git
from harness.recipe.identity import fingerprint
from harness.recipe.layers import shown
from harness.runs.plan import RunPlan
from harness.tools.audit.faults import AuditError

MAX_BYTES = 500 * 2**20
MAX_FILES = 100_000
_PACKAGE = Path(harness.__file__).resolve().parent
# Left out even where no .gitignore names them.
_NEVER_SOURCE = ("__pycache__/", ".converge/")
_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")


class NotApplied(Exception):
    """Why a fault cannot be planted."""


@dataclass(frozen=True)
class Tree:
    """The files under `part`. Patches name them from `root`."""

    root: Path
    part: Path

    def files(self, home: Path) -> list[Path]:
        """What git tracks or does not ignore, less virtual environments and the runs' home."""
        found = set(_listed(self.part))
        left_out = [path.parent for path in found if path.name == "pyvenv.cfg"]
        prefixes = tuple(f"{folder}{os.sep}" for folder in (*left_out, home) if folder != self.part)
        return sorted(path for path in found if not str(path).startswith(prefixes))


def trees_of(plan: RunPlan) -> list[Tree]:
    """The folder that the job runs in, then the reference trainer if that lives elsewhere."""
    cwd = plan.job.cwd.resolve()
    is_apart = plan.recipe.stack == "builtin" and cwd != _PACKAGE.parent
    return [Tree(cwd, cwd), *[Tree(_PACKAGE.parent, _PACKAGE)] * is_apart]


def tree_to_patch(plan: RunPlan, patch: str) -> Tree:
    names_package = re.search(rf"^\+\+\+ [^/\s]+/{_PACKAGE.name}/", patch, re.MULTILINE)
    return trees_of(plan)[-1 if names_package else 0]


class Scratch:
    """Makes each copy once. One that is there already is kept, since a job may be running in it."""

    def __init__(self, folder: Path, home: Path) -> None:
        self._folder, self._home = folder, home
        self._refusals: dict[Path, NotApplied] = {}

    def copy_of(self, tree: Tree, patch: str = "") -> Path:
        """Raises NotApplied."""
        copy = self._folder / fingerprint({"tree": str(tree.part), "patch": patch})
        if copy in self._refusals:
            raise self._refusals[copy]
        if copy.is_dir():
            return copy
        partial = copy.with_suffix(".partial")
        try:
            shutil.rmtree(partial, ignore_errors=True)
            if patch:
                self._patch(self.copy_of(tree), partial, patch)
            else:
                self._copy(tree, partial)
            partial.rename(copy)
        except NotApplied as refusal:
            self._refusals[copy] = refusal
            raise
        except OSError as error:
            raise AuditError(
                f"{shown(tree.part)} cannot be copied to {shown(self._folder)}: {error!s:.300}. "
                "List what is not source in .gitignore, or set CONVERGE_HOME to a disk with room."
            ) from None
        return copy

    def _copy(self, tree: Tree, copy: Path) -> None:
        files = tree.files(self._home)
        if len(files) > MAX_FILES or sum(path.lstat().st_size for path in files) > MAX_BYTES:
            raise NotApplied(
                f"{tree.part.name}/ is over {MAX_FILES:,} files or {MAX_BYTES >> 20} MB, too much "
                "to copy. List data and checkpoints in .gitignore."
            )
        copied = {*files, *(folder for path in files for folder in path.parents)}
        copy.mkdir(parents=True)
        for path in files:
            target = copy / path.relative_to(tree.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not path.is_symlink():
                shutil.copy2(path, target)
                continue
            # A link to source must lead to the patched file, and any other to where it did.
            end = Path(os.path.realpath(path))
            is_source = end in copied and end.is_relative_to(tree.part)
            target.symlink_to(os.path.relpath(end, path.parent) if is_source else end)

    def _patch(self, plain: Path, copy: Path, patch: str) -> None:
        # git replaces a file and never writes into it, so the copies can share their others.
        shutil.copytree(plain, copy, symlinks=True, copy_function=_link_or_copy)
        # YAML and editors drop the blank context lines that may end a diff.
        diff = (patch + "\n" * 4).encode(errors="surrogateescape")
        # Inside the user's repository, git would take paths from its root and skip them silently.
        alone = {"GIT_CEILING_DIRECTORIES": str(copy.parent)}
        applied = run_git(copy, "apply", "--whitespace=nowarn", input=diff, env=alone)
        if applied.returncode:
            said = applied.stderr.decode(errors="replace").replace("error: ", "").splitlines()
            raise NotApplied(f"Its patch does not apply: {'; '.join(said):.300}.")
        if not run_git(
            copy, "diff", "--no-index", "--quiet", str(plain), ".", env=alone
        ).returncode:
            raise NotApplied("Its patch changes nothing.")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _listed(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        return
    untracked = [*_UNTRACKED, *(f"--exclude={pattern}" for pattern in _NEVER_SOURCE)]
    names = run_git(folder, *untracked, "--cached").stdout
    if not names:
        # It is outside any repository, or ignored by one. Its own .gitignore files still hold.
        with tempfile.TemporaryDirectory() as empty:
            run_git(Path(empty), "init", "--bare", "--template=")
            names = run_git(folder, f"--git-dir={empty}", "--work-tree=.", *untracked).stdout
    for path in {folder / os.fsdecode(name) for name in names.split(b"\0")} - {folder}:
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from _listed(path)
