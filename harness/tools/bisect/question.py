"""What one bisection asks. Everything here is checked before anything runs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.execution.runner import missing_requirement
from harness.execution.trees import Setup, Trees
from harness.git import repository_of
from harness.launchers.base import Launcher
from harness.recipe.identity import fingerprint
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.pinned import hardware_of
from harness.runs.plan import RunPlan, plan_run
from harness.tools.bisect.commits import Commit, line_between
from harness.tools.bisect.errors import BisectError
from harness.tools.bisect.scores import Score, judged_by, scores_of
from harness.tools.compare.side_runs import DEFAULT_STEPS
from harness.tools.compare.sides import Side, make_side

# These keys of a recipe change neither what trains nor what is read from it.
_BESIDE_THE_POINT = {"description", "suites", "quarantine", "baseline", "false_alarm"}


@dataclass(frozen=True)
class Question:
    project: Project
    launcher: Launcher
    plan: RunPlan  # in the user's checkout, and never launched
    scores: list[Score]
    repository: Path
    line: list[Commit]  # from the good end to the bad end
    setup: Setup | None
    template: RecipeTemplate  # with all of its checks
    steps: int  # of a short run; 0 if seeds alone are to search

    @property
    def commits(self) -> int:
        """How many could be the first bad one."""
        return len(self.line) - 1

    @cached_property
    def folder(self) -> Path:
        """The same only for a call whose runs would mean the same."""
        good, bad = self.line[0], self.line[-1]
        outline = self.plan.template.outline
        key = {
            "file": str(self.plan.template.path.resolve()),
            "recipe": outline.model_dump(
                mode="json", exclude=_BESIDE_THE_POINT, exclude_defaults=True
            ),
            "scores": [score.name for score in self.scores],
            "code": [str(self.plan.job.cwd), [commit.sha for commit in self.line]],
            "setup": self.setup and self.setup.command,
            "place": [type(self.launcher).__name__, hardware_of(self.plan, self.project)],
            **({"steps": self.steps} if self.steps != DEFAULT_STEPS else {}),
        }
        return self.project.home / "bisect" / f"{good.sha[:7]}-{bad.sha[:7]}-{fingerprint(key)}"

    @cached_property
    def trees(self) -> Trees:
        return Trees(self.repository, self.project.home)

    def side_at(self, commit: Commit) -> Side:
        """With the commit's own recipe. Raises NotPrepared."""
        return make_side(self.project, self.trees, self.template, commit.sha, setup=self.setup)

    def require_runnable(self) -> None:
        if lack := missing_requirement(self.plan, self.launcher):
            raise BisectError(f"{self.plan.recipe.name} cannot run here. {lack}")

    def plan_for(self, scores: list[Score], commit: Commit) -> RunPlan:
        """A run with a fresh seed, which today's checks score. Raises NotPrepared."""
        own = self.side_at(commit).template
        return plan_run(judged_by(own, scores), self.project)


def ask(
    project: Project,
    launcher: Launcher,
    template: RecipeTemplate,
    ends: tuple[str, str],
    check: str | None = None,
    metric: str | None = None,
    setup: Setup | None = None,
    steps: int | None = None,
) -> Question:
    plan = plan_run(template, project)
    scores = scores_of(plan, check, metric)
    repository = repository_of(plan.job.cwd)
    line = line_between(repository, *ends)
    plan = plan_run(judged_by(template, scores), project)
    steps = (template.outline.compare.steps or DEFAULT_STEPS) if steps is None else steps
    return Question(project, launcher, plan, scores, repository, line, setup, template, steps)
