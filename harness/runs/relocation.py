"""Points a job at its own copy of the source tree."""

import json
import os
import re
import sys
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from harness.git import git_or_none
from harness.launchers.base import Job
from harness.recipe.tree import TreeCopy
from harness.runs.environment import in_environment

_MAX_PATH = 4096
# Where a path inside longer text may end.
_PATH_END = re.compile(r"(?=[^\w.-])|\Z")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def run_tree_of(tree: TreeCopy, run_dir: Path) -> Path:
    """Where the run's own copy of the prepared tree is, while it trains."""
    return tree.copy.parent.with_name(f"run-{run_dir.name}") / tree.copy.name


def relocated(job: Job, tree: TreeCopy) -> Job:
    """Environments and run folders stay where they are, and so does an uncommitted script."""
    mover = _Mover(tree, job.run_dir)
    env = {name: mover.text(value) for name, value in job.env.items()}
    if _RAY_CONFIG in env:
        env[_RAY_CONFIG] = moved_in_file(job.env[_RAY_CONFIG], tree, job.run_dir)
    env["PYTHONPATH"] = _python_path(env.get("PYTHONPATH"), mover)
    program, *arguments = map(mover.text, job.command)
    if "/" in program and not program.startswith("/") and mover.is_left_behind(job.cwd / program):
        program = str(job.cwd / program)  # such as .venv/bin/python
    job = replace(job, command=[program, *arguments], env=env, cwd=Path(mover.text(str(job.cwd))))
    return in_environment(job, tree.environment) if tree.environment else job


def moved_in_file(text: str, tree: TreeCopy, run_dir: Path) -> str:
    """For JSON, which spells a path that is not ASCII in its own way."""
    move = _Mover(tree, run_dir).text
    return _JSON_STRING.sub(lambda found: json.dumps(move(json.loads(found[0]))), text)


@dataclass(frozen=True)
class _Mover:
    tree: TreeCopy
    run_dir: Path

    @property
    def target(self) -> Path:
        return run_tree_of(self.tree, self.run_dir)

    def text(self, text: str) -> str:
        pieces, done = [], 0
        for found in re.finditer(rf"(?<![\w./-]){re.escape(str(self.tree.source))}", text):
            start = found.start()
            if start < done or text.startswith(f"{self.tree.home}/", start):
                continue
            written = self._longest_path(text[start : start + _MAX_PATH])
            if written and (inner := self._inner(written)) and not self.is_left_behind(written):
                slash = "/" * written.endswith("/")
                pieces += [text[done:start], f"{self.tree.copy / inner}{slash}"]
                done = start + len(written)
        # A commit's own recipe is read from the prepared tree, so it may name that too.
        return "".join([*pieces, text[done:]]).replace(str(self.tree.copy), str(self.target))

    def is_left_behind(self, path: str | Path) -> bool:
        """A committed file never is: an old commit that lacks it must not train with today's."""
        inner = self._inner(path)
        if inner is None or os.path.lexists(self.tree.copy / inner):
            return False
        tree = self.tree
        if not inner.is_relative_to(tree.part) or any(map(inner.is_relative_to, tree.environments)):
            return True
        if any(map(inner.is_relative_to, tree.ignored)):
            return False
        return (tree.source / inner).is_file() and not _is_committed(tree.source, inner)

    def _inner(self, path: str | Path) -> Path | None:
        # The recipe's folder, in `{{ recipe_dir }}/../train.py`, may be absent from the copy.
        plain = Path(os.path.normpath(path))
        source = self.tree.source
        return plain.relative_to(source) if plain.is_relative_to(source) else None

    def _longest_path(self, text: str) -> str | None:
        """The start of the text that names something in either tree. Other words may follow."""
        ends = _PATH_END.finditer(text, len(str(self.tree.source)))
        for end in reversed([found.start() for found in ends]):
            inner = self._inner(text[:end])
            if os.path.lexists(text[:end]) or (inner and os.path.lexists(self.tree.copy / inner)):
                return text[:end]
        return None


def _python_path(own: str | None, mover: _Mover) -> str:
    """The copy comes first, or an editable install would import the user's checkout."""
    copy = mover.target
    given = own or mover.text(os.environ.get("PYTHONPATH", ""))
    installed = (Path(mover.text(entry)) for entry in sys.path[1:])
    folders = [copy, copy / "src", *(path for path in installed if path.is_relative_to(copy))]
    importable = [
        str(folder)
        for folder in folders
        if (mover.tree.copy / folder.relative_to(copy)).is_dir()
        # An environment that was made inside the copy is not on the harness's own path.
        and "site-packages" not in folder.relative_to(copy).parts
    ]
    entries = given.split(os.pathsep)
    # The user's own order holds among the folders of the copy.
    inside = [entry for entry in entries if Path(entry).is_relative_to(copy)]
    return os.pathsep.join(dict.fromkeys(filter(None, [*inside, *importable, *entries])))


@lru_cache(maxsize=1024)
def _is_committed(source: Path, inner: Path) -> bool:
    return bool(git_or_none(source, "--literal-pathspecs", "ls-tree", "HEAD", "--", str(inner)))
