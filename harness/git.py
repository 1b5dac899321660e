"""Calls git so that it runs no hook, and takes no lock in the user's repository."""

import os
import subprocess
from pathlib import Path

from check_metrics.errors import ConvergeError

_QUIET = ["--no-optional-locks", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]
# Inside a hook or `git rebase --exec`, these would turn every command on the user's repository.
_REDIRECTIONS = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
)


class GitError(ConvergeError):
    """A git command failed. The message is what it said."""


class NoGit(ConvergeError):
    """git itself cannot be started."""


def run_git(
    folder: Path, *arguments: str, input: bytes = b"", env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}
    # Nothing waits for a password, and large files are fetched only if the user asks for them.
    inherited |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    command = ["git", "-C", str(folder), *_QUIET, *arguments]
    try:
        return subprocess.run(
            command, env=inherited | (env or {}), input=input, capture_output=True
        )
    except OSError as error:
        raise NoGit(f"git cannot be run: {error.strerror}. Install it.") from None


def git_bytes(folder: Path, *arguments: str, input: bytes = b"") -> bytes:
    """What it printed. Raises GitError if it fails."""
    done = run_git(folder, *arguments, input=input)
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split())[:500])
    return done.stdout


def git(folder: Path, *arguments: str, input: bytes = b"") -> str:
    return os.fsdecode(git_bytes(folder, *arguments, input=input)).removesuffix("\n")


def git_or_none(folder: Path, *arguments: str) -> str | None:
    """For questions that git answers "no" to by failing."""
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def repository_of(folder: Path) -> Path:
    """The top of the checkout that a trainer runs in."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise ConvergeError(
            f"The trainer runs in {folder}, which is not in a git checkout. Call converge from "
            f"the trainer's checkout, or point the stack's variable at it. Git says: {error}"
        ) from None


def commit_or_none(repository: Path, ref: str) -> str | None:
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    # In two steps, since a suffix would become part of a search such as ":/fix the loss".
    named = git_or_none(repository, *verify, ref)
    # "^main" also verifies, as an exclusion.
    if not (named and named.isalnum()):
        return None
    return git_or_none(repository, *verify, named + "^{commit}")


def commit_named(repository: Path, flag: str, ref: str) -> str:
    if commit := commit_or_none(repository, ref):
        return commit
    fix = "Give a SHA, branch or tag, and fetch it first if it is new."
    fix = shallow_remedy(repository) or fix
    raise ConvergeError(f"{flag} {ref!r:.100} names no commit in {repository}. {fix}")


def shallow_remedy(repository: Path) -> str | None:
    is_shallow = git(repository, "rev-parse", "--is-shallow-repository") == "true"
    return "The clone is shallow. Run: git fetch --unshallow" if is_shallow else None
