"""Which folders an audit copies for its runs, and which of them a patch is meant for."""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import harness
from check_metrics import ConvergeError
from harness.execution.trees import Trees
from harness.git import git_or_none, repository_of
from harness.recipe.identity import fingerprint
from harness.recipe.project import Project
from harness.runs.plan import RunPlan
from harness.tools.audit.catalogue import fault_files
from harness.tools.audit.stored import FAULTS_FOLDER, saved_folder
from harness.tools.compare.sides import Side, make_side

_PACKAGE = Path(harness.__file__).resolve().parent
_LOG_SUFFIXES = (".log", ".out", ".err")


class Sources(ExitStack):
    """Use it in a `with` block, which removes the copies. `elsewhere` is as for `Trees`."""

    def __init__(self, project: Project, elsewhere: Path | None = None) -> None:
        super().__init__()
        self._project, self._elsewhere = project, elsewhere
        self._trees: dict[tuple[Path, str], Trees] = {}
        self._own_files = {
            *fault_files(project.root / FAULTS_FOLDER),
            *saved_folder(project).glob("*"),
        }

    def sides(self, filed: RunPlan, patch: str = "") -> tuple[Side, Side]:
        """The recipe without the patch, and with it. Raises NotPrepared."""
        trees, *others = self._trees_of(filed.job.cwd.resolve()), *self._installed_trainer(filed)
        if others and re.search(rf"^\+\+\+ [^/\s]+/{_PACKAGE.name}/", patch, re.MULTILINE):
            trees, others = others[0], [trees]

        def side(patch: str) -> Side:
            made = make_side(self._project, trees, filed.template, patch=patch)
            copies = made.tree, *(other.copy_of(None) for other in others)
            # An edit to one fault, or the audit's own log, must not make every run out of date.
            inputs = {
                str(copy.source): {
                    name: digest
                    for name, digest in copy.files.items()
                    if not self._is_the_audits_own(copy.source / name)
                }
                for copy in copies
            }
            tree = replace(made.tree, key=fingerprint(inputs | {"patch": patch}))
            return replace(made, template=replace(made.template, tree=tree))

        healthy = side("")
        return healthy, side(patch) if patch else healthy

    def _trees_of(self, folder: Path, part: str = "") -> Trees:
        if (folder, part) not in self._trees:
            top = folder if part else _top_of(folder)
            workdir = "/".join(folder.relative_to(top).parts)
            trees = Trees(top, self._project.home, part, self._elsewhere, workdir)
            self._trees[folder, part] = self.enter_context(trees)
        return self._trees[folder, part]

    def _installed_trainer(self, filed: RunPlan) -> list[Trees]:
        """The reference trainer, if the recipe uses it and it lies outside the recipe's tree."""
        is_apart = filed.recipe.stack == "builtin" and filed.job.cwd.resolve() != _PACKAGE.parent
        return [self._trees_of(_PACKAGE.parent, _PACKAGE.name)] if is_apart else []

    def _is_the_audits_own(self, path: Path) -> bool:
        if path in self._own_files or path.suffix in _LOG_SUFFIXES:
            return True
        with suppress(OSError):  # as in `converge audit >> audit.txt`
            return any(os.path.samestat(path.lstat(), os.fstat(stream)) for stream in (1, 2))
        return False


def _top_of(folder: Path) -> Path:
    """The top of the folder's repository, unless it has none or is ignored by it."""
    with suppress(ConvergeError):
        top = repository_of(folder)
        if top == folder or not git_or_none(top, "check-ignore", "--", str(folder)):
            return top
    return folder
