"""What a branch has changed in a recipe since it left the base."""

import io
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote

from check_metrics import ConvergeError
from harness.git import commit_or_none, git, git_bytes
from harness.recipe.catalog import Catalog
from harness.recipe.discovery import BASELINES_FOLDER, RECIPES_FOLDER
from harness.recipe.identity import differences, flattened
from harness.recipe.model import Recipe
from harness.runs.comparison import CHECK as COMPARISON_CHECK
from harness.runs.record import RunRecord

_BASELINES = f"{RECIPES_FOLDER}/{BASELINES_FOLDER}/"
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Edits:
    changes: list[str]
    gating_before: list[str]  # the checks that gated where the branch left the base


class MergeBases:
    """Reads recipes from git, as data. It knows nothing of a commit that this clone lacks."""

    def __init__(self, root: Path, base: str | None) -> None:
        self._root, self._base = root, base
        self._recipes_at, self._fork_of = cache(self._read_recipes), cache(self._find_fork)

    def edits_of(self, record: RunRecord, base_commit: str | None) -> Edits | None:
        """`base_commit` is where the base last ran, for a clone that lacks the branch itself."""
        try:
            if not record.commit or (found := self._fork_of(record.commit, base_commit)) is None:
                return None
            fork, files = found
            prefix = f"{_BASELINES}{quote(record.recipe, safe='')}."
            changes = [f"edits {file}" for file in files if file.startswith(prefix)]
            if not any(file.lower().endswith(_YAML) for file in files):
                return Edits(changes, _gating(record))
            before, after = (self._recipes_at(c).get(record.recipe) for c in (fork, record.commit))
        except ConvergeError:
            return None
        if after is None:
            return None
        if before is None:
            return Edits(["adds the recipe"], [])
        return Edits(edits_between(before, after) + changes, before.check_texts(advisory=False))

    def _find_fork(self, commit: str, base_commit: str | None) -> tuple[str, list[str]] | None:
        """The merge base, and the files that have changed since."""
        names = [f"origin/{self._base}", self._base] if self._base else []
        tips = [
            tip
            for name in (*names, base_commit)
            if name and (tip := commit_or_none(self._root, name))
        ]
        if not tips or not commit_or_none(self._root, commit):
            return None
        fork = git(self._root, "merge-base", commit, *tips)
        changed = git(self._root, "diff", "--name-only", "--relative", "-z", fork, commit)
        return fork, changed.split("\0")

    def _read_recipes(self, commit: str) -> dict[str, Recipe]:
        """It reads the blobs, since a commit's own attributes can keep files out of an archive."""
        blobs = {}
        for entry in filter(None, git(self._root, "ls-tree", "-r", "-z", commit).split("\0")):
            about, path = entry.split("\t", 1)
            mode, _, blob = about.split()
            # A recipe may extend a YAML file anywhere in the project.
            is_yaml = mode.startswith("100") and path.lower().endswith(_YAML)
            if is_yaml and ".." not in Path(path).parts:
                blobs[path] = blob
        asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
        answers = io.BytesIO(git_bytes(self._root, "cat-file", "--batch", input=asked))
        with tempfile.TemporaryDirectory() as scratch:
            for file in (Path(scratch, path) for path in blobs):
                size = int(answers.readline().split()[2])
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(answers.read(size + 1)[:-1])
            return {one.name: one.outline for one in Catalog(Path(scratch).resolve()).all()}


def edits_between(before: Recipe, after: Recipe) -> list[str]:
    """Every difference between two outlines of one recipe, those of its gating checks first."""
    was, now = before.check_texts(advisory=False), after.check_texts(advisory=False)
    edits = [f"drops {check}" for check in was if check not in now]
    edits += [f"adds {check}" for check in now if check not in was]
    old, new = (
        dict(flattened(recipe.model_dump(mode="json", exclude={"checks"}, exclude_defaults=True)))
        | ({"advisory checks": advisory} if (advisory := recipe.check_texts(advisory=True)) else {})
        for recipe in (before, after)
    )
    return edits + differences(old, new)


def edits_in_records(record: RunRecord, nights: Sequence[RunRecord]) -> Edits:
    """Without git, the branch is taken to have left at the night that is most like it."""
    now, judged = _gating(record), [night for night in nights if night.checks]
    before = max(map(_gating, judged), key=lambda old: -len(set(old) ^ set(now)), default=now)
    if not record.checks:
        return Edits([], now)
    changes = [f"drops {check}" for check in before if check not in now]
    changes += [f"adds {check}" for check in now if check not in before]
    if nights and not record.overrides and all(n.fingerprint != record.fingerprint for n in nights):
        changes.append("changes what it trains")
    return Edits(changes, before)


def _gating(record: RunRecord) -> list[str]:
    """The nightly's comparison is no check of the recipe, and a pull request's run lacks it."""
    return [c.check for c in record.checks if not c.advisory and c.check != COMPARISON_CHECK]
