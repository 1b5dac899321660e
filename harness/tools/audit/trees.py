"""The source tree that a recipe trains from, and scratch copies of it with a patch applied."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import harness
from harness.execution.checkouts import list_folder
from harness.execution.trees import NotPrepared, Trees
from harness.recipe.tree import TreeCopy
from harness.runs.plan import RunPlan

_PACKAGE = Path(harness.__file__).resolve().parent


class NotApplied(Exception):
    """Why a fault cannot be planted."""


@dataclass(frozen=True)
class Tree:
    """The files under `part`. Patches name them from `root`."""

    root: Path
    part: Path

    @property
    def inner(self) -> str:
        return "" if self.part == self.root else str(self.part.relative_to(self.root))

    def files(self, home: Path) -> list[Path]:
        return [self.root / name for name in list_folder(self.root, home, self.inner).source]


def trees_of(plan: RunPlan) -> list[Tree]:
    """The folder that the job runs in, then the reference trainer if that lives elsewhere."""
    cwd = plan.job.cwd.resolve()
    is_apart = plan.recipe.stack == "builtin" and cwd != _PACKAGE.parent
    return [Tree(cwd, cwd), *[Tree(_PACKAGE.parent, _PACKAGE)] * is_apart]


def tree_to_patch(plan: RunPlan, patch: str) -> Tree:
    names_package = re.search(rf"^\+\+\+ [^/\s]+/{_PACKAGE.name}/", patch, re.MULTILINE)
    return trees_of(plan)[-1 if names_package else 0]


class Scratch(ExitStack):
    """The copies that an audit's runs train from. Use it in a `with` block."""

    def __init__(self, home: Path, folder: Path | None = None) -> None:
        super().__init__()
        self._home, self._folder = home, folder
        self._trees: dict[Tree, Trees] = {}

    def copy_of(self, tree: Tree, patch: str = "") -> TreeCopy:
        """Raises NotApplied."""
        if tree not in self._trees:
            self._trees[tree] = self.enter_context(
                Trees(tree.root, self._home, tree.inner, self._folder)
            )
        try:
            return self._trees[tree].copy_of(None, patch)
        except NotPrepared as refusal:
            raise NotApplied(str(refusal)) from None
