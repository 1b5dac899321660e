"""What a comparison was asked, and the two sides that answer it: each a tree and a recipe."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from check_metrics import ConvergeError
from harness.execution.worktrees import NotPrepared, Setup, Worktrees
from harness.git import commit_named, commit_or_none, git_or_none, repository_of, shallow_remedy
from harness.recipe.identity import fingerprint
from harness.recipe.layers import shown
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.accepted import baselines_file, read_accepted
from harness.runs.comparison import Expectation, SideFacts
from harness.runs.plan import plan_run
from harness.tools.compare.coverage import changed_lines

DEFAULT_STEPS = 12
DEFAULT_SEED = 1  # Fixed, so that the base's run can be used again.
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "main", "origin/master", "master")


class CompareError(ConvergeError):
    """A comparison cannot be made as it was asked for."""


@dataclass(frozen=True)
class Request:
    """What is None is left to the recipe, and then to the default."""

    base: str | None = None
    head: str | None = None
    base_overrides: tuple[Override, ...] = ()
    overrides: tuple[Override, ...] = ()  # of the head
    steps: int | None = None
    seed: int | None = None
    expect: Expectation | None = None
    require_coverage: bool = False
    setup: Setup | None = None
    max_pairs: int | None = None
    margin: float | None = None
    accepted: bool = False  # each recipe's accepted commit is the base

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, int) and self.steps >= 1):
            raise CompareError(f"steps is {self.steps!r}. Give a whole number, 1 or more.")
        if self.expect not in (None, "same", "no-worse"):
            raise CompareError(f"expect is {self.expect!r}. Give 'same' or 'no-worse'.")
        if self.accepted and self.base is not None:
            raise CompareError("Give --base or --accepted, not both.")
        if self.margin is not None and not self.margin > 0:
            raise CompareError(f"--margin is {self.margin}. Give a number above 0.")

    @property
    def is_of_commits(self) -> bool:
        """Otherwise it is of two configurations, on the same code."""
        return self.base is not None or self.accepted or not (self.base_overrides or self.overrides)


@dataclass(frozen=True)
class Side:
    name: str
    template: RecipeTemplate
    tree: Path | None  # None outside a git checkout
    commit: str | None
    is_working_tree: bool

    @property
    def facts(self) -> SideFacts:
        overrides = [override.text for override in self.template.overrides]
        return SideFacts(commit=self.commit, working_tree=self.is_working_tree, overrides=overrides)


@dataclass(frozen=True)
class Sides:
    base: Side
    head: Side
    repository: Path | None
    changed: dict[str, set[int]]  # the head's lines that need a test, by file
    reproduce: list[str]


@dataclass
class Commits:
    """The two commits of one repository. `head` is None for the working tree."""

    repository: Path
    base: str | None
    head: str | None
    home: Path

    @cached_property
    def changed(self) -> dict[str, set[int]]:
        if self.base is None or self.base == self.head:
            return {}
        changed = changed_lines(self.repository, self.base, self.head)
        return {
            name: lines
            for name, lines in changed.items()
            if not (self.repository / name).is_relative_to(self.home)
        }


@dataclass
class SideFinder:
    """Resolves each repository's commits once, however many recipes train from it."""

    project: Project
    request: Request
    _commits: dict[tuple[Path, str | None], Commits] = field(default_factory=dict)

    def commits_of(self, template: RecipeTemplate, cwd: Path) -> Commits | None:
        """None for two configurations outside a git checkout."""
        request = self.request
        try:
            repository = repository_of(cwd)
        except ConvergeError:
            if request.is_of_commits or request.head:
                raise
            return None
        ref = self._accepted(template, repository) if request.accepted else request.base
        if (repository, ref) not in self._commits:
            self._commits[repository, ref] = self._resolve(repository, ref)
        return self._commits[repository, ref]

    def sides_of(self, template: RecipeTemplate) -> Sides:
        request = self.request
        head_template = replace(template, overrides=template.overrides + request.overrides)
        cwd = plan_run(head_template, self.project).job.cwd.resolve()
        commits = self.commits_of(template, cwd)
        base = self._side("base", template, request.base_overrides, commits, cwd)
        head = self._side("head", template, request.overrides, commits, cwd)
        words = ["converge", "compare", self.project.catalog.selector_of(template)]
        if commits and request.is_of_commits:
            words += ["--base", str(commits.base)[:12]]
        if commits and commits.head:
            words += ["--head", commits.head[:12]]
        for flag, side in (("--base-set", base), ("--set", head)):
            words += [word for change in side.template.overrides for word in (flag, change.text)]
        if request.setup:
            words += ["--setup", shlex.join(request.setup.command)]
        if commits is None:
            return Sides(base, head, None, {}, words)
        changed = self._without_recipes(commits)
        return Sides(base, head, commits.repository, changed, words)

    def _accepted(self, template: RecipeTemplate, repository: Path) -> str:
        accepted = read_accepted(template, self.project)
        if not accepted:
            name = shlex.quote(self.project.catalog.selector_of(template))
            raise CompareError(
                f"{template.name} has no accepted commit. Run: converge accept {name} --reason WHY"
            )
        commit, head = accepted[-1].commit, self.request.head or "HEAD"
        head = commit_named(repository, "--head", head)
        if commit and git_or_none(repository, "merge-base", commit, head) == commit:
            return commit
        # A squash or a rebase has replaced it, or it was accepted before it was committed.
        file = baselines_file(template, self.project, "accepted")
        log = ("--literal-pathspecs", "log", "-1", "--first-parent", "--format=%H", head, "--")
        if not (fix := shallow_remedy(repository)) and (
            landed := git_or_none(repository, *log, str(file))
        ):
            return landed
        fix = fix or f"Commit {shown(file)}, or run `converge accept` again."
        raise CompareError(f"The accepted commit of {template.name} is not in this history. {fix}")

    def _resolve(self, repository: Path, ref: str | None) -> Commits:
        request, home = self.request, self.project.home
        head = commit_named(repository, "--head", request.head) if request.head else None
        if not request.is_of_commits:
            return Commits(repository, head, head, home)
        if ref is None:
            ref = next((r for r in _DEFAULT_BRANCHES if commit_or_none(repository, r)), None)
        if ref is None:
            raise CompareError("There is no main or master branch. Name the base: --base REF")
        tip = commit_named(repository, "--base", ref)
        base = git_or_none(repository, "merge-base", tip, head or "HEAD")
        if not base:
            fix = shallow_remedy(repository) or "Give a --base that the head grew from."
            raise CompareError(f"{ref} and the head share no commit. {fix}")
        return Commits(repository, base, head, home)

    def _side(
        self,
        name: str,
        template: RecipeTemplate,
        overrides: tuple[Override, ...],
        commits: Commits | None,
        cwd: Path,
    ) -> Side:
        overrides = template.overrides + overrides
        if commits is None:
            return Side(name, replace(template, overrides=overrides), None, None, True)
        tree = repository = commits.repository
        commit = commits.base if name == "base" else commits.head
        if commit:
            tree = self._worktree(repository, cwd, commit, name)
            template = self._as_committed(template, repository, tree)
        # The working tree is entered as a copy is, so that both sides import in the same way.
        template = replace(template, overrides=overrides).in_copy(repository, tree)
        return Side(name, template, tree, commit or commit_or_none(tree, "HEAD"), commit is None)

    def _worktree(self, repository: Path, cwd: Path, commit: str, side: str) -> Path:
        setup, home = self.request.setup, self.project.home
        key = fingerprint({"repository": str(repository), "setup": setup and setup.command})
        folder = home / "compare" / key[:8]
        worktrees = Worktrees(repository, cwd.relative_to(repository), folder, setup, home)
        try:
            tree = worktrees.get(commit)
        except NotPrepared as error:
            raise CompareError(f"The {side}, {commit[:10]}, cannot be prepared. {error}") from None
        worktrees.remove_stale()
        return tree

    def _as_committed(
        self, template: RecipeTemplate, repository: Path, tree: Path
    ) -> RecipeTemplate:
        """A change to a recipe is a change. A commit without the recipe gets the caller's."""
        path, root = template.path.resolve(), self.project.root
        if not (path.is_relative_to(repository) and root.is_relative_to(repository)):
            return template
        catalog = Project(tree / root.relative_to(repository)).catalog
        with suppress(ConvergeError):
            there = tree / path.relative_to(repository)
            for own in catalog.read(there) if there.is_file() else ():
                if own.name == template.name:
                    return own
        with suppress(ConvergeError):  # Its file may have moved.
            own = catalog.one(template.name)
            if own.path.is_relative_to(tree) and own.name == template.name:
                return own
        return template

    def _without_recipes(self, commits: Commits) -> dict[str, set[int]]:
        """No trainer runs recipes, baselines or the site file."""
        root = self.project.root

        def is_for_the_harness(name: str) -> bool:
            path = commits.repository / name
            if not path.is_relative_to(root):
                return False
            if path.is_relative_to(self.project.catalog.folder):
                return path.suffix in (".yaml", ".yml") or path.parent.name == "baselines"
            return path.parent == root and path.stem == "converge" and path.suffix != ".py"

        return {
            name: lines for name, lines in commits.changed.items() if not is_for_the_harness(name)
        }
