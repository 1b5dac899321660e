"""Asks git which files a folder has, and checks commits out without touching the user's repository.

A checkout belongs to a private repository that borrows the user's objects. `git worktree add`
would register it in the user's repository, where it would go stale if the harness were killed.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from harness.git import GitError, git, git_or_none, run_git

_GITLINK = "160000"
# No trainer reads these, whether or not git ignores them.
_TOOL_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *(".import_linter_cache", ".converge"),
)


@dataclass
class Listing:
    """Paths relative to the folder that was listed. Only `source` is sure to hold no folder."""

    source: list[str] = field(default_factory=list)  # what git tracks, or does not ignore
    ignored: list[str] = field(default_factory=list)
    environments: list[str] = field(default_factory=list)


def list_folder(top: Path, home: Path, part: str = "") -> Listing:
    """Goes into submodules, and leaves out `home`, where the runs are. `part` is a subfolder."""
    listing, folders = Listing(), [top / part]
    for folder in folders:
        source, ignored = _ask_git(folder, home)
        for path in source:
            if path.is_symlink() or path.is_file():
                listing.source.append(str(path.relative_to(top)))
            elif (path / ".git").exists():
                folders.append(path)
        for path in _outermost([inner for one in ignored for inner in _beside(home, one)]):
            group = listing.environments if _holds_environment(path) else listing.ignored
            group.append(str(path.relative_to(top)))
    # An environment is no source, even where the user forgot to ignore it.
    forgotten = [n.removesuffix("pyvenv.cfg") for n in listing.source if n.endswith("/pyvenv.cfg")]
    listing.source = sorted(n for n in listing.source if not n.startswith(tuple(forgotten)))
    listing.environments += [name.removesuffix("/") for name in forgotten]
    return listing


def _ask_git(folder: Path, home: Path) -> tuple[list[Path], list[Path]]:
    if not folder.is_dir():
        return [], []
    others = ["ls-files", "-z", "--others", "--exclude-standard"]
    others += [f"--exclude={name}/" for name in _TOOL_CACHES]

    def paths(*arguments: str) -> list[Path]:
        names = run_git(folder, *arguments).stdout.split(b"\0")
        found = {folder / os.fsdecode(name) for name in names} - {folder}
        return sorted(path for path in found if home == folder or not path.is_relative_to(home))

    if source := paths(*others, "--cached"):
        return source, paths(*others, "--ignored", "--directory")
    # It is outside any repository, or ignored by one. Its own .gitignore files still hold.
    with tempfile.TemporaryDirectory() as empty:
        run_git(Path(empty), "init", "--bare", "--template=")
        others = [f"--git-dir={empty}", "--work-tree=.", *others]
        return paths(*others), paths(*others, "--ignored", "--directory")


def _beside(home: Path, path: Path) -> list[Path]:
    """An ignored path, or what it holds apart from the runs."""
    if path.name in _TOOL_CACHES or path.suffix == ".pyc" or path.resolve() == home:
        return []
    if home.is_relative_to(path.resolve()):
        return [inner for child in path.iterdir() for inner in _beside(home, child)]
    return [path]


def _outermost(paths: list[Path]) -> list[Path]:
    listed = set(paths)
    return [path for path in paths if listed.isdisjoint(path.parents)]


def _holds_environment(path: Path) -> bool:
    """NeMo-RL keeps one for each kind of worker, under venvs/."""
    marks = ["pyvenv.cfg", "conda-meta"]
    if path.name.lstrip(".") in ("venvs", "envs", "tox", "nox", "pixi"):
        marks += ["*/pyvenv.cfg", "*/*/pyvenv.cfg", "*/*/conda-meta"]
    return path.is_dir() and any(next(path.glob(mark), None) for mark in marks)


def check_out(checkout: Path, commit: str, tree: Path) -> list[str]:
    """With its submodules. Returns the files that were left out, which the user has as they are.

    Those are the files that git filters, as Git LFS does, since a commit holds only their pointers.
    """
    return _check_out(_git_folder(checkout), checkout, commit, tree)


def borrow_history(checkout: Path, tree: Path) -> None:
    """Makes a copy of the working tree a repository at the same commit, for `git describe`."""
    is_top = (checkout / ".git").exists()
    if is_top and (commit := git_or_none(checkout, "rev-parse", "--verify", "HEAD")):
        _init(_git_folder(checkout), tree)
        (tree / ".git" / "HEAD").write_text(f"{commit}\n")
        git(tree, "read-tree", commit)


def _git_folder(checkout: Path) -> Path:
    return (checkout / git(checkout, "rev-parse", "--git-common-dir")).resolve()


def _init(origin: Path, tree: Path) -> None:
    """`origin` is the user's git folder."""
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


def _check_out(origin: Path, checkout: Path, commit: str, tree: Path) -> list[str]:
    _init(origin, tree)
    git(tree, "checkout", "--quiet", "--detach", "--no-recurse-submodules", commit, "--")
    left_out = _apply_filters(checkout, commit, tree)
    for name, path, pinned in _submodules(tree):
        is_checked_out = (checkout / path / ".git").exists()
        inner = _git_folder(checkout / path) if is_checked_out else origin / "modules" / name
        # One that the user leaves empty stays empty.
        if is_checked_out or ((inner / "objects").is_dir() and not (checkout / path).exists()):
            try:
                inside = _check_out(inner, checkout / path, pinned, tree / path)
            except GitError as error:
                fix = f"Run `git fetch` in {checkout / path}."
                raise GitError(f"its submodule {path} needs {pinned[:10]}. {fix} {error}") from None
            left_out += [f"{path}/{file}" for file in inside]
    return left_out


def _apply_filters(checkout: Path, commit: str, tree: Path) -> list[str]:
    """Only the user's own repository knows the filters, and has their objects."""
    names = os.fsencode(git(tree, "ls-files", "-z"))
    if b".gitattributes" not in names or not (checkout / ".git").exists():
        return []
    fields = git(tree, "check-attr", "-z", "--stdin", "filter", input=names).split("\0")
    filtered = [n for n, how in zip(fields[::3], fields[2::3], strict=False) if how[:2] != "un"]
    if not filtered:
        return []
    diff = ("diff", "-z", "--name-only", "--no-renames", commit, "--")
    edited = set(git(checkout, *diff).split("\0"))
    left_out = []
    for name in (name for name in filtered if not (tree / name).is_symlink()):
        if name not in edited and (checkout / name).is_file():
            (tree / name).unlink()
            left_out.append(name)
            continue
        read = ("cat-file", "--filters", f"{commit}:{name}")
        smudged = run_git(checkout, *read, env={"GIT_LFS_SKIP_SMUDGE": "0"})
        if smudged.returncode:
            raise GitError(f"the content of {name} is not in this clone. Fetch it with git lfs.")
        (tree / name).write_bytes(smudged.stdout)
    return left_out


def _submodules(tree: Path) -> list[tuple[str, str, str]]:
    """Each one's name, its path, and the commit that its parent names."""
    if not (tree / ".gitmodules").exists():
        return []
    found = []
    listed = _settings(tree, "config", "--file=.gitmodules", pattern=r"^submodule\..*\.path$")
    for key, path in listed:
        entry = git(tree, "--literal-pathspecs", "ls-tree", "HEAD", "--", path).split()
        if entry[:1] == [_GITLINK]:
            found.append((key.removeprefix("submodule.").removesuffix(".path"), path, entry[2]))
    return found


def _settings(folder: Path, *command: str, pattern: str) -> list[tuple[str, str]]:
    entries = git_or_none(folder, *command, "--null", "--get-regexp", pattern) or ""
    return [entry.partition("\n")[::2] for entry in entries.split("\0") if entry]
