"""What `converge compare` was asked, and the two commits that this means."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from check_metrics import ConvergeError
from harness.execution.trees import Setup
from harness.git import commit_named, commit_or_none, git_or_none, shallow_remedy
from harness.recipe.layers import shown
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.accepted import baselines_file, read_accepted
from harness.runs.comparison import Comparison, Expectation, StoredTrace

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
    allow_untested: bool = False
    base_python: Path | None = None
    python: Path | None = None  # of the head
    cost: bool = True
    # A nightly also compares the accepted commit with its `stored` trace, and stores one at first.
    is_nightly: bool = False
    stored: StoredTrace | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, int) and self.steps >= 1):
            raise CompareError(f"steps is {self.steps!r}. Give a whole number, 1 or more.")
        if self.expect not in (None, "same", "no-worse"):
            raise CompareError(f"expect is {self.expect!r}. Give 'same' or 'no-worse'.")
        if self.accepted and self.base is not None:
            raise CompareError("Give --base or --accepted, not both.")
        if self.require_coverage and self.allow_untested:
            raise CompareError("Give --require-coverage or --allow-untested, not both.")
        if self.margin is not None and not self.margin > 0:
            raise CompareError(f"--margin is {self.margin}. Give a number above 0.")

    @property
    def is_of_commits(self) -> bool:
        """Otherwise it is of two configurations or environments, on the same code."""
        others = self.base_overrides, self.overrides, self.base_python, self.python
        return self.base is not None or self.accepted or not any(others)

    def commits(
        self, project: Project, template: RecipeTemplate, repository: Path
    ) -> tuple[str | None, str | None]:
        """Those of the base and the head. None stands for the working tree."""
        head = commit_named(repository, "--head", self.head) if self.head else None
        if not self.is_of_commits:
            return head, head
        ref = _accepted(project, template, repository, head) if self.accepted else self.base
        if ref is None:
            ref = next((r for r in _DEFAULT_BRANCHES if commit_or_none(repository, r)), None)
        if ref is None:
            raise CompareError("There is no main or master branch. Name the base: --base REF")
        tip = commit_named(repository, "--base", ref)
        base = git_or_none(repository, "merge-base", tip, head or "HEAD")
        if not base:
            fix = shallow_remedy(repository) or "Give a --base that the head grew from."
            raise CompareError(f"{ref} and the head share no commit. {fix}")
        return base, head

    def command(self, selector: str, known: Comparison, steps: int) -> str:
        """What repeats the comparison. It names both commits, unless the head has no commit yet."""
        base, head = known.base, known.head
        words = ["converge", "compare", selector]
        words += ["--base", str(base.commit)[:12]] * self.is_of_commits
        words += ["--head", str(head.commit)[:12]] * bool(head.commit and not head.is_edited)
        for flag, side in (("--base-set", base), ("--set", head)):
            words += [word for text in side.overrides for word in (flag, text)]
        options = {
            "--steps": steps,
            "--seed": known.seed,
            "--expect": self.expect,
            "--setup": self.setup and shlex.join(self.setup.command),
            "--base-python": self.base_python,
            "--python": self.python,
            "--max-pairs": self.max_pairs,
            "--margin": self.margin,
        }
        words += [str(word) for pair in options.items() if pair[1] is not None for word in pair]
        words += ["--require-coverage"] * self.require_coverage + ["--no-cost"] * (not self.cost)
        return shlex.join(words + ["--allow-untested"] * self.allow_untested)


def interpreter(given: str | Path | None) -> Path | None:
    """A path, a name on PATH, or an environment's folder. A link is not followed."""
    if given is None:
        return None
    path = Path(given).expanduser()
    if found := shutil.which(path / "bin" / "python" if path.is_dir() else path):
        return Path(os.path.normpath(Path(found).absolute()))
    raise CompareError(f"{given} is no interpreter. Give one such as .venv/bin/python.")


def _accepted(
    project: Project, template: RecipeTemplate, repository: Path, head: str | None
) -> str:
    accepted = read_accepted(template, project)
    if not accepted:
        name = shlex.quote(project.catalog.selector_of(template))
        raise CompareError(
            f"{template.name} has no accepted commit. Run: converge accept {name} --reason WHY"
        )
    commit, head = accepted[-1].commit, head or "HEAD"
    if commit and git_or_none(repository, "merge-base", commit, head) == commit:
        return commit
    # A squash or a rebase has replaced it, or it was accepted before it was committed.
    file = baselines_file(template, project, "accepted")
    log = ("--literal-pathspecs", "log", "-1", "--first-parent", "--format=%H", head, "--")
    if not (fix := shallow_remedy(repository)) and (
        landed := git_or_none(repository, *log, str(file))
    ):
        return landed
    fix = fix or f"Commit {shown(file)}, or run `converge accept` again."
    raise CompareError(f"The accepted commit of {template.name} is not in this history. {fix}")
