"""Prepared copies of a project: of a commit, of the working tree, or of that with a patch.

Nothing trains in one. Each launch gets a copy of it, from `run_trees`.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from check_metrics import ConvergeError
from harness.durations import parse_duration
from harness.execution.attempt import log_tail
from harness.execution.checkouts import Listing, borrow_history, check_out, list_folder
from harness.execution.environments import layer_in, new_layer
from harness.execution.run_trees import files_read, files_written, fill
from harness.execution.runner import POLL_SECONDS
from harness.files import remove_folder, write_whole
from harness.git import GitError, commit_or_none, git_or_none, run_git
from harness.launchers.base import Job
from harness.launchers.cluster import ClusterUnreachable
from harness.launchers.local import LocalLauncher
from harness.launchers.locks import hold_shared, try_lock
from harness.recipe.identity import fingerprint
from harness.recipe.layers import shown
from harness.recipe.tree import Environment, TreeCopy
from harness.runs.environment import in_environment
from harness.runs.file_kinds import is_build_source, is_package_list
from harness.runs.masking import mask_file, secrets_of
from harness.runs.packages import packages_of, trainer_python
from harness.runs.plan import RunPlan

FOLDER = "trees"
MAX_FILES = 200_000
MAX_FILE_BYTES = 16 * 2**20  # A larger file of the working tree is shared as ignored data is.
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}
_BUILT_TREES_KEPT = 4
_ABANDONED_SECONDS = 14 * 86400
_READ_BY_SETUP = "built.json"  # It also marks a tree whose set-up has ended well.


class NotPrepared(ConvergeError):
    """A tree could not be checked out, patched or set up."""


@dataclass(frozen=True)
class Setup:
    command: list[str]
    timeout: float

    @classmethod
    def parse(cls, text: str, timeout: str) -> Self:
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise ConvergeError(f"--setup {text!r:.200}: {error}. Mend its quotes.") from None
        if not words:
            raise ConvergeError("--setup is empty. Give a command, or leave the flag out.")
        if _SHELL_WORDS & set(words) or re.match(r"\w+=", words[0]):
            in_shell = shlex.quote(shlex.join(["sh", "-c", text]))
            raise ConvergeError(f"No shell runs --setup. To have one, write: --setup {in_shell}")
        try:
            return cls(words, parse_duration(timeout))
        except ValueError as error:
            raise ConvergeError(f"--setup-timeout: {error}.") from None


@dataclass
class Trees:
    """The copies of one folder that a call needs. Use it in a `with` block, which removes them.

    With `part`, only that subfolder is copied.
    """

    source: Path
    home: Path
    part: str = ""
    elsewhere: Path | None = None  # for the copies, if they are not to be under `home`
    workdir: str = ""  # A patch may name its files from this subfolder, or from the top.
    keeps_built: bool = False  # All that were set up stay, for a call that will resume this one.
    _copies: dict[tuple[str | None, str], TreeCopy] = field(default_factory=dict)
    _locks: dict[Path, int] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        for descriptor in self._locks.values():
            os.close(descriptor)
        # Jobs on a cluster that does not answer may still be reading them.
        if not isinstance(error, ClusterUnreachable):
            self._tidy()
        self._locks.clear()
        self._copies.clear()

    def copy_of(self, commit: str | None, patch: str = "") -> TreeCopy:
        """No commit means the working tree, as it is now. Raises NotPrepared."""
        if (commit, patch) not in self._copies:
            with self._writing():
                self._copies[commit, patch] = self._copy_of(commit, patch)
        return self._copies[commit, patch]

    def set_up(self, tree: TreeCopy, setup: Setup, plan: RunPlan) -> TreeCopy:
        """The tree once the command has run in it, where `plan` trains. Raises NotPrepared."""
        named = trainer_python(plan.job)
        python = tree.environment.python if tree.environment else named
        packages = packages_of([str(python)], plan.job.cwd, os.environ)
        made_of = [tree.key, setup.command, str(plan.job.cwd), str(python), packages]
        key = fingerprint({"set up": made_of})
        built = replace(tree, key=key, copy=self._folder / key / tree.copy.name)
        marker, layer = built.copy.parent / _READ_BY_SETUP, built.copy.parent / ".layer"
        with self._writing():
            self._hold(key)
            while (lock := try_lock(self._folder / f"{key}.building")) is None:
                time.sleep(POLL_SECONDS)
            try:
                if not marker.exists():
                    remove_folder(built.copy.parent)  # An earlier try may have been cut short.
                    shutil.copytree(tree.copy, built.copy, symlinks=True)
                    with new_layer(python, layer) as environment:
                        read = _build(built, setup, plan, replace(environment, parent=named))
                    write_whole(marker, json.dumps(read))
                marker.touch()
                # The layer is used only if it has to be, since a container may not see it.
                has_installed = packages != packages_of([f"{layer}/bin/python"], layer, os.environ)
                has_installed |= any(layer.glob("lib/*/site-packages/*.dist-info"))
                return replace(
                    built,
                    read_by_setup=tuple(json.loads(marker.read_text())),
                    environment=layer_in(layer, named) if has_installed else tree.environment,
                )
            finally:
                os.close(lock)

    @cached_property
    def _listing(self) -> Listing:
        listing = list_folder(self.source, self.home, self.part)
        if len(listing.source) > MAX_FILES:
            raise NotPrepared(
                f"{shown(self.source / self.part)} has over {MAX_FILES:,} files, too many to copy. "
                "List data and checkpoints in .gitignore."
            )
        return listing

    @cached_property
    def _checked_out(self) -> str | None:
        return commit_or_none(self.source, "HEAD") if (self.source / ".git").exists() else None

    @cached_property
    def _is_edited(self) -> bool:
        status = git_or_none(self.source, "status", "--porcelain", "-z") or ""
        paths = (self.source / entry[3:] for entry in status.split("\0") if entry)
        return any(not path.is_relative_to(self.home) for path in paths)

    @property
    def _folder(self) -> Path:
        return self.elsewhere or self.home / FOLDER

    def _copy_of(self, commit: str | None, patch: str) -> TreeCopy:
        listing, name = self._listing, secrets.token_hex(8)
        self._hold(name)
        copy = self._folder / name / (self.source.name or "tree")
        copy.mkdir(parents=True)
        try:
            from_user = check_out(self.source, commit, copy) if commit else listing.source
            if not (commit or self.part):
                borrow_history(self.source, copy)
        except GitError as error:
            raise NotPrepared(f"It could not be checked out: {error}") from None
        large = [name for name in from_user if _size(self.source / name) > MAX_FILE_BYTES]
        for name in set(from_user) - set(large):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.source / name, copy / name, follow_symlinks=False)
        if patch:
            _apply(patch, copy, self.workdir)
        files = {}
        if self.home.is_relative_to(self.source) and self.home != self.source:
            # The user may have committed their runs.
            shutil.rmtree(copy / self.home.relative_to(self.source), ignore_errors=True)
        for name in _names_in(copy):
            self._mend_link(copy, name)
            files[name] = _digest(copy / name)
        files |= {name: _size_and_time(self.source / name) for name in large}
        if patch and files == self.copy_of(commit).files:
            raise NotPrepared("Its patch changes nothing.")
        return TreeCopy(
            self.source,
            copy,
            self.home,
            key=fingerprint({"source": str(self.source), "commit": commit, "files": files}),
            commit=commit,
            part=self.part,
            files=files,
            ignored=(*listing.ignored, *large),
            environments=tuple(listing.environments),
            checked_out=self._checked_out,
            is_edited=not commit and self._is_edited,
            only_in_checkout=tuple(name for name in listing.source if name not in files),
            shares_builds=self._has_the_users(files, is_build_source),
            shares_environments=self._has_the_users(files, is_package_list),
        )

    def _mend_link(self, copy: Path, name: str) -> None:
        """A link into the checkout must lead into the copy, and any other to where it did."""
        if (link := copy / name).is_symlink():
            place = (self.source / name).parent
            end = Path(os.path.normpath(place / link.readlink()))
            is_inside = end.is_relative_to(self.source / self.part)
            link.unlink()
            link.symlink_to(os.path.relpath(end, place) if is_inside else end)

    def _has_the_users(self, files: Mapping[str, str], is_source: Callable[[str], bool]) -> bool:
        """Whether what the user has built or installed came from the files that this copy has."""
        names = set(filter(is_source, self._listing.source))
        return names == set(filter(is_source, files)) and all(
            (self.source / name).is_symlink() or files[name] == _digest(self.source / name)
            for name in names
        )

    def _hold(self, name: str) -> None:
        """Keeps another call, and `prune`, from removing the folder of this name."""
        if (lock := self._folder / f"{name}.lock") not in self._locks:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(self._folder / ".gitignore", "*\n")  # or git would take them for submodules
            self._locks[lock] = hold_shared(lock)

    def _tidy(self) -> None:
        """Keeps the latest few that were set up, since that takes long."""
        with contextlib.suppress(OSError):
            built = sorted(self._folder.glob(f"*/{_READ_BY_SETUP}"), key=os.path.getmtime)
            kept = built if self.keeps_built else built[-_BUILT_TREES_KEPT:]
            spent = {marker.parent for marker in built}
            spent |= {lock.with_suffix("") for lock in self._locks}
            spent |= {
                folder
                for folder in self._folder.glob("*/")
                if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            }
            for folder in spent - {marker.parent for marker in kept}:
                if (lock := try_lock(Path(f"{folder}.lock"))) is not None:
                    remove_folder(folder)
                    for suffix in (".lock", ".building"):
                        Path(f"{folder}{suffix}").unlink(missing_ok=True)
                    os.close(lock)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConvergeError(
                f"{shown(self.source)} cannot be copied to {shown(self._folder)}: {error!s:.300}. "
                "Set CONVERGE_HOME to a folder that you can write to, on a disk with room."
            ) from None


def _build(tree: TreeCopy, setup: Setup, plan: RunPlan, environment: Environment) -> list[str]:
    """Runs as a local job does, so nothing that it starts outlives it. Returns what it read."""
    log = tree.home / "setup" / f"{tree.key}.log"
    write_whole(log, "")
    # It builds and installs for itself, so it gets none of what the user has built.
    bare = replace(tree, shares_builds=False, environments=())
    filled = fill(bare, tree.copy, may_overlay=True)
    cwd = tree.copy / plan.job.cwd.resolve().relative_to(tree.source)
    cwd.mkdir(parents=True, exist_ok=True)
    env = {"CONVERGE_CHECKOUT": str(tree.source), "CONVERGE_COMMIT": tree.commit or "HEAD"}
    job = Job("setup", setup.command, env, cwd, log.parent, log, 1, 0, setup.timeout)
    launcher = LocalLauncher()
    handles = [launcher.submit(replace(in_environment(job, environment), overlay=filled.overlay))]
    try:
        while (state := launcher.poll(handles)[0]).phase != "ended":
            time.sleep(POLL_SECONDS)
    finally:
        launcher.cancel(handles)
        mask_file(log, secrets_of(plan.recipe))
    if state.failure:
        how = re.sub("The (trainer|run)", "The set-up", secrets_of(plan.recipe).mask(state.failure))
        said = "".join(f" It said: {line}" for line in log_tail(log)[-1:])
        raise NotPrepared(f"{how} Its log is {shown(log)}.{said}")
    read, written = files_read(filled, tree, tree.copy), files_written(filled, tree.copy)
    # The tree outlives this call, and each run must get the data as it is by then.
    for name in (name for name in filled.placed.copied if name not in written):
        (tree.copy / name).unlink(missing_ok=True)
    for name in filled.placed.linked:
        if (tree.copy / name).is_symlink():
            (tree.copy / name).unlink()
    for name, path in written.items():
        (tree.copy / name).parent.mkdir(parents=True, exist_ok=True)
        path.replace(tree.copy / name)
    return read


def _apply(patch: str, copy: Path, workdir: str) -> None:
    # YAML and editors drop the blank context lines that may end a diff.
    diff = (patch + "\n" * 4).encode(errors="surrogateescape")
    # Inside the user's repository, git would take paths from its root and skip them silently.
    alone = {"GIT_CEILING_DIRECTORIES": str(copy.parent)}
    said = []
    for folder in dict.fromkeys([workdir, ""]):
        options = "--whitespace=nowarn", f"--directory={folder}"
        if not (applied := run_git(copy, "apply", *options, input=diff, env=alone)).returncode:
            return
        said += applied.stderr.decode(errors="replace").replace("error: ", "").splitlines()
    raise NotPrepared(f"Its patch does not apply: {'; '.join(said):.300}.")


def _names_in(top: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(top):
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        subfolders[:] = [name for name in subfolders if name != ".git"]
        inner = Path(folder).relative_to(top)
        yield from (str(inner / name) for name in (*names, *links))


def _size(path: Path) -> int:
    return path.lstat().st_size


def _size_and_time(path: Path) -> str:
    return f"{_size(path)} {path.stat().st_mtime_ns}"


def _digest(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
