"""What one bisection asks, and what it trains at each commit."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from check_metrics import ConvergeError
from harness.errors import RecipeError
from harness.execution.events import Notice
from harness.execution.run_cache import RunCache
from harness.execution.runner import missing_requirement
from harness.execution.session import Session
from harness.execution.trees import NotPrepared, Setup, Trees
from harness.git import repository_of
from harness.launchers.base import Launcher
from harness.recipe.identity import fingerprint
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.recipe.tree import TreeCopy
from harness.runs.baselines.pinned import hardware_of
from harness.runs.file_kinds import is_build_source, is_package_list
from harness.runs.plan import RunPlan, plan_run
from harness.tools.bisect.commits import Commit, files_changed, line_between
from harness.tools.bisect.scores import Score, judged_by, scores_of
from harness.tools.compare.side_packages import declared_beside
from harness.tools.compare.side_runs import DEFAULT_STEPS
from harness.tools.compare.sides import Side, make_side

# These keys of a recipe change neither what trains nor what is read from it.
_BESIDE_THE_POINT = {"description", "suites", "quarantine", "baseline", "false_alarm"}


@dataclass(frozen=True)
class Question:
    """Everything here is checked before anything runs."""

    project: Project
    launcher: Launcher
    plan: RunPlan  # in the user's checkout, and never launched
    scores: list[Score]
    repository: Path
    line: list[Commit]  # from the good end to the bad end
    setup: Setup | None
    template: RecipeTemplate  # today's recipe, with all of its checks
    steps: int  # of a short run; 0 if seeds alone are to search

    @property
    def commits(self) -> int:
        """How many could be the first bad one."""
        return len(self.line) - 1

    @cached_property
    def positions(self) -> dict[str, int]:
        return {commit.sha: position for position, commit in enumerate(self.line)}

    @cached_property
    def folder(self) -> Path:
        """The same only for a call that asks the same."""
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
    def cache(self) -> RunCache:
        return RunCache(self.project, self.launcher, f"bisect-{self.folder.name}")

    def require_runnable(self) -> None:
        if lack := missing_requirement(self.plan, self.launcher):
            raise ConvergeError(f"{self.plan.recipe.name} cannot run here. {lack}")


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


@dataclass
class CommitSides:
    """Makes each commit's side once. The methods raise NotPrepared for a commit that has none."""

    question: Question
    trees: Trees
    session: Session
    _sides: dict[int, Side] = field(default_factory=dict)

    def at(self, position: int) -> Side:
        """With the commit's own recipe. One that has none takes the bad end's, as in `compare`."""
        if position not in self._sides:
            question, commit = self.question, self.question.line[position]
            if question.setup:
                self.session.listener(Notice(f"Setting up {commit}"))
            side = make_side(
                question.project,
                self.trees,
                question.template,
                commit.sha,
                setup=question.setup,
                # Always beside the ends, so that its packages do not depend on its partner.
                source=declared_beside(self.session, self._ends),
            )
            if fault := side.packages.fault:
                last = "".join(f" It said: {line}" for line in side.packages.log_tail[-1:])
                raise NotPrepared(f"Its environment cannot be built. {fault}{last}")
            template = side.template
            if not side.has_own_recipe and position < question.commits:
                with suppress(NotPrepared):
                    template = self.at(question.commits).template
            template = replace(template, tree=replace(side.tree, **self._shares))  # type: ignore[arg-type]
            try:
                plan_run(template.with_checks([]), question.project)
            except RecipeError as error:
                raise NotPrepared(f"Its recipe cannot be run. {error}") from None
            self._sides[position] = replace(side, template=template)
        return self._sides[position]

    def plan_at(self, position: int, scores: list[Score]) -> RunPlan:
        """A full run at a fresh seed, with those of today's checks that fit the commit's recipe."""
        own, project = self.at(position).template, self.question.project
        own = own.with_controls_of(self.question.template)
        with suppress(RecipeError):
            return plan_run(judged_by(own, scores), project)
        fitting, refusal = [], ""
        for score in scores:
            try:
                plan_run(judged_by(own, [score]), project)
                fitting.append(score)
            except RecipeError as error:
                refusal = str(error)
        if not fitting:
            raise NotPrepared(f"The check does not fit its recipe. {refusal}")
        return plan_run(judged_by(own, fitting), project)

    @cached_property
    def _ends(self) -> list[TreeCopy]:
        return [self.trees.copy_of(self.question.line[end].sha) for end in (0, -1)]

    @cached_property
    def _shares(self) -> dict[str, bool]:
        """What the user has built or installed goes to every commit or to none.

        A commit's run is then the same in every pair, and no commit differs from the next merely
        because it was given less.
        """
        ends, changed = self._ends, files_changed(self.question.repository, self.question.line)
        return {
            "shares_builds": all(end.shares_builds for end in ends)
            and not any(map(is_build_source, changed)),
            "shares_environments": all(end.shares_environments for end in ends)
            and not any(map(is_package_list, changed)),
        }
