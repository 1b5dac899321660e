"""A worktree for each commit, set up once. `template.in_copy` makes a recipe train in one.

Each belongs to a private repository that borrows the user's objects. `git worktree add` would
register it in the user's repository, where it would go stale if the harness were killed.
"""

import contextlib
import os
import re
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from check_metrics import ConvergeError
from harness.durations import parse_duration
from harness.execution.attempt import log_tail
from harness.execution.runner import POLL_SECONDS
from harness.git import GitError, git, git_or_none
from harness.launchers.base import Job
from harness.launchers.local import LocalLauncher
from harness.launchers.locks import try_lock
from harness.recipe.layers import shown

_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}
_GITLINK = "160000"
_KEPT, _IN_USE_SECONDS = 4, 86400


class NotPrepared(ConvergeError):
    """A commit could not be checked out or set up."""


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


@dataclass(frozen=True)
class Worktrees:
    """`subfolder` is where in the repository the trainer runs."""

    repository: Path
    subfolder: Path
    folder: Path
    setup: Setup | None = None
    home: Path | None = None  # of the runs, which no worktree may reach

    def path_of(self, commit: str) -> Path:
        return self._trees / commit[:16]

    def is_ready(self, commit: str) -> bool:
        return self._marker(commit).exists() and self.path_of(commit).is_dir()

    def prepare(self, commit: str) -> None:
        """Starts from nothing, since an earlier try may have been cut short."""
        tree = self.path_of(commit)
        shutil.rmtree(tree, ignore_errors=True)
        try:
            _check_out(_git_folder(self.repository), self.repository, commit, tree)
            (tree / self.subfolder).mkdir(parents=True, exist_ok=True)
        except (GitError, OSError) as error:
            raise NotPrepared(f"It could not be checked out: {error}") from None
        if self.setup:
            self._set_up(commit, self.setup)
        self._link_what_git_ignores(tree)
        self._marker(commit).touch()

    def get(self, commit: str) -> Path:
        """A worktree that calls share. It is prepared by whichever needs it first."""
        try:
            self._trees.mkdir(parents=True, exist_ok=True)
            while (lock := try_lock(self.path_of(commit).with_suffix(".lock"))) is None:
                time.sleep(POLL_SECONDS)
            try:
                if self.is_ready(commit):
                    self._link_what_git_ignores(self.path_of(commit))
                    self._marker(commit).touch()
                else:
                    self.prepare(commit)
            finally:
                os.close(lock)
        except OSError as error:
            raise NotPrepared(
                f"{shown(self._trees)} cannot be written: {error.strerror}. "
                "Set CONVERGE_HOME to a folder that you can write to."
            ) from None
        return self.path_of(commit)

    def remove(self) -> None:
        shutil.rmtree(self._trees, ignore_errors=True)

    def remove_stale(self) -> None:
        """Keeps the latest few, and any that a call may still be training in."""
        with contextlib.suppress(OSError):
            used = sorted((path.stat().st_mtime, path) for path in self._trees.glob("*.ready"))
            for when, marker in used[:-_KEPT]:
                if time.time() - when > _IN_USE_SECONDS:
                    marker.unlink()
                    marker.with_suffix(".lock").unlink(missing_ok=True)
                    shutil.rmtree(marker.with_suffix(""), ignore_errors=True)

    def _link_what_git_ignores(self, tree: Path) -> None:
        """Data and downloads belong to no commit, and trainers name them by relative paths."""
        ignored = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        for name in filter(None, git(self.repository, *ignored).split("\0")):
            source, link = self.repository / name, tree / name
            is_ours = any(own.is_relative_to(source) for own in (tree, self.home) if own)
            is_made = source.name == "__pycache__" or source.suffix == ".pyc"
            if is_ours or is_made or (source / "pyvenv.cfg").exists() or os.path.lexists(link):
                continue
            # A link in the commit, or one made above, may lead out of the worktree.
            if link.parent.resolve().is_relative_to(tree.resolve()):
                with contextlib.suppress(NotADirectoryError, FileExistsError):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(source)

    @property
    def _trees(self) -> Path:
        return self.folder / "worktrees"

    def _marker(self, commit: str) -> Path:
        return self.path_of(commit).with_suffix(".ready")

    def _set_up(self, commit: str, setup: Setup) -> None:
        """It runs as a local job does, so nothing that it starts outlives it."""
        log = self.folder / "setup" / f"{commit[:16]}.log"
        log.parent.mkdir(exist_ok=True)
        log.touch()
        env = {"CONVERGE_CHECKOUT": str(self.repository), "CONVERGE_COMMIT": commit}
        cwd = self.path_of(commit) / self.subfolder
        launcher = LocalLauncher()
        job = Job("setup", setup.command, env, cwd, log.parent, log, 1, 0, setup.timeout)
        handles = [launcher.submit(job)]
        try:
            while (state := launcher.poll(handles)[0]).phase != "ended":
                time.sleep(POLL_SECONDS)
        finally:
            launcher.cancel(handles)
        if state.failure:
            how = state.failure.replace("The trainer", "The set-up").replace(
                "The run", "The set-up"
            )
            said = "".join(f" It said: {line}" for line in log_tail(log)[-1:])
            raise NotPrepared(f"{how} Its log is {shown(log)}.{said}")


def _git_folder(checkout: Path) -> Path:
    return (checkout / git(checkout, "rev-parse", "--git-common-dir")).resolve()


def _check_out(origin: Path, checkout: Path, sha: str, tree: Path) -> None:
    """`origin` is the user's git folder, and `checkout` is where the user has its files."""
    ask = (tree, f"--git-dir={origin}", "--work-tree=.")
    tree.mkdir(parents=True, exist_ok=True)
    hashes = git(*ask, "rev-parse", "--show-object-format")
    git(tree, "init", "--quiet", "--template=", f"--object-format={hashes}")
    own = tree / ".git"
    (own / "objects" / "info" / "alternates").write_bytes(bytes(origin / "objects") + b"\n")
    if (origin / "shallow").exists():
        shutil.copyfile(origin / "shallow", own / "shallow")
    # Builds take their version from the tags.
    tags = git(*ask, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    if tags:
        (own / "packed-refs").write_bytes(os.fsencode(tags) + b"\n")
    # A partial clone fetches from its remotes, and so may the set-up.
    for key, value in _settings(*ask, "config", "--local", pattern=r"^remote\."):
        git(tree, "config", "--add", key, value)
    git(tree, "checkout", "--quiet", "--detach", "--no-recurse-submodules", sha, "--")
    _check_out_submodules(origin, checkout, tree)


def _check_out_submodules(origin: Path, checkout: Path, tree: Path) -> None:
    """Each at the commit that its parent names. One that the user never fetched stays empty."""
    listed = _settings(tree, "config", "--file=.gitmodules", pattern=r"^submodule\..*\.path$")
    for key, path in listed:
        entry = git(tree, "--literal-pathspecs", "ls-tree", "HEAD", "--", path).split()
        if entry[:1] != [_GITLINK]:
            continue
        name = key.removeprefix("submodule.").removesuffix(".path")
        is_checked_out = (checkout / path / ".git").exists()
        inner = _git_folder(checkout / path) if is_checked_out else origin / "modules" / name
        if (inner / "objects").is_dir():
            try:
                _check_out(inner, checkout / path, entry[2], tree / path)
            except GitError as error:
                fix = f"Run `git fetch` in {checkout / path}."
                raise GitError(
                    f"its submodule {path} needs {entry[2][:10]}. {fix} {error}"
                ) from None


def _settings(folder: Path, *command: str, pattern: str) -> list[tuple[str, str]]:
    entries = git_or_none(folder, *command, "--null", "--get-regexp", pattern) or ""
    return [entry.partition("\n")[::2] for entry in entries.split("\0") if entry]
