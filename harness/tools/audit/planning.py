"""Which runs an audit takes: each fault on each recipe that it reaches, and healthy runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from harness.errors import RecipeError
from harness.execution.run_cache import RunCache
from harness.execution.runner import missing_requirement
from harness.execution.trees import NotPrepared
from harness.execution.trial import Outcome
from harness.launchers.base import Launcher
from harness.recipe.identity import fingerprint
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.baselines.reference import reference_for
from harness.runs.plan import RunPlan, plan_run
from harness.stacks.builtin import CONFIG_FILE
from harness.tools.audit.catalogue import offered_faults, select_faults
from harness.tools.audit.faults import AuditError, Fault
from harness.tools.audit.sources import Sources
from harness.tools.audit.stored import Cell, CellStatus, HealthyRun, result_name
from harness.tools.compare.sides import Side
from harness.trainer.config import TrainerConfig

# Every audit run overrides this. It names the run's fault, and gives even a patched or healthy run
# a fingerprint of its own, so that nothing takes it for a run of the recipe as filed.
LABEL = "env.CONVERGE_AUDIT"
HEALTHY = "healthy"


@dataclass(frozen=True)
class Scope:
    """What was asked for. `recipes` are the plans of the recipes as filed, which never run."""

    suite: str | None
    partial: bool
    recipes: list[RunPlan]
    faults: list[Fault]
    healthy_runs: int  # of each recipe


@dataclass(frozen=True)
class Slot:
    """A place in the table. It has a plan, or else what it shows without a run."""

    filed: RunPlan
    fault: Fault | None
    plan: RunPlan | None = None
    key: str = ""  # in the run cache
    finished: Outcome | None = None  # by an earlier call
    known: Cell | HealthyRun | None = None
    sides: tuple[Side, Side] | None = None  # without the fault, and with it

    @property
    def is_due(self) -> bool:
        return self.plan is not None and self.finished is None

    @property
    def label(self) -> str:
        return f"{self.fault.name if self.fault else 'Healthy run'} on {self.filed.recipe.name}"

    @property
    def costed(self) -> RunPlan:
        """Its plan, to be priced by the past runs of the recipe as filed."""
        return replace(self.plan or self.filed, template=self.filed.template)


def scope_of(
    project: Project,
    selectors: Sequence[str],
    suite: str | None,
    fault_globs: Sequence[str],
    healthy_runs: int,
) -> Scope:
    templates = project.catalog.select(selectors, suite)
    names = Counter(template.name for template in templates)
    if twice := [name for name, count in names.items() if count > 1]:
        raise AuditError(f"Two of these recipes are called {twice[0]!r}. Rename one.")
    offered = offered_faults(project, [template.outline for template in templates])
    faults = select_faults(offered, fault_globs)
    partial = len(faults) < len(offered)
    if selectors and not partial:
        partial = set(names) != _members(project, suite)
    recipes = [plan_run(template, project) for template in templates]
    return Scope(suite, partial, recipes, faults, healthy_runs)


def cache_of(scope: Scope, project: Project, launcher: Launcher) -> RunCache:
    """It holds the runs of an audit of this scope until that has finished."""
    return RunCache(project, launcher, f"audit-{result_name(scope.suite, scope.partial)}")


def plan_slots(
    scope: Scope, project: Project, launcher: Launcher, sources: Sources, cache: RunCache
) -> list[Slot]:
    """The healthy runs come first, since what the others prove depends on them."""
    healthy: list[Slot] = []
    cells: list[Slot] = []
    for filed in scope.recipes:
        planner = _Planner(filed, project, launcher, sources, cache)
        healthy += [planner.healthy(number) for number in range(scope.healthy_runs)]
        cells += [planner.cell(fault) for fault in scope.faults if fault.reaches(filed.recipe)]
    return healthy + cells


def _members(project: Project, suite: str | None) -> set[str]:
    try:
        return {template.name for template in project.catalog.select([], suite)}
    except RecipeError:
        return set()


class _Planner:
    def __init__(
        self,
        filed: RunPlan,
        project: Project,
        launcher: Launcher,
        sources: Sources,
        cache: RunCache,
    ) -> None:
        self._filed, self._project, self._sources, self._cache = filed, project, sources, cache
        self._lack = missing_requirement(filed, launcher)
        judge = reference_for(filed, project).judge
        baseline = [run.to_dict() for run in judge.baseline]
        self._held_to = fingerprint({"baseline": baseline, "false_alarm": judge.false_alarm})

    def cell(self, fault: Fault) -> Slot:
        if self._lack:
            return self._unrun(fault, "not run", self._lack)
        try:
            if not fault.patch and self._changes_nothing(fault):
                reason = "Its overrides change nothing: the recipe has these values."
                return self._unrun(fault, "not applied", reason)
            base, head = self._sources.sides(self._filed, fault.patch or "")
            # Quoted, since an environment holds only what the locale can spell.
            head = _labelled(head.with_overrides(fault.overrides), quote(fault.name))
            return replace(self._slot(fault, head), sides=(_labelled(base, HEALTHY), head))
        except NotPrepared as refusal:
            return self._unrun(fault, "not applied", str(refusal))
        except RecipeError as error:
            return self._unrun(fault, "not applied", f"Its overrides do not apply: {error}")

    def healthy(self, number: int) -> Slot:
        if self._lack:
            name = self._filed.recipe.name
            known = HealthyRun(recipe=name, status="incomplete", reason=self._lack)
            return Slot(self._filed, None, known=known)
        return self._slot(None, _labelled(self._sources.sides(self._filed)[0], HEALTHY), number)

    def _slot(self, fault: Fault | None, side: Side, number: int = 0) -> Slot:
        plan = plan_run(side.template, self._project)
        recipe = side.template.outline.model_dump(mode="json")
        key = self._cache.key_of(plan, judged_by=[recipe, self._held_to])
        finished = dict(enumerate(self._cache.outcomes(key))).get(number)
        return Slot(self._filed, fault, plan, key, finished)

    def _unrun(self, fault: Fault, status: CellStatus, reason: str) -> Slot:
        cell = Cell(recipe=self._filed.recipe.name, status=status, reason=reason)
        return Slot(self._filed, fault, known=cell)

    def _changes_nothing(self, fault: Fault) -> bool:
        filed, template = self._filed, replace(self._filed.template, overrides=fault.overrides)
        faulty = plan_run(template, self._project, filed.seed, filed.run_dir)
        return _settings(faulty) == _settings(filed)


def _labelled(side: Side, label: str) -> Side:
    return side.with_overrides([Override.of(LABEL, label)])


def _settings(plan: RunPlan) -> dict[str, object]:
    settings = plan.recipe.model_dump()
    if plan.recipe.stack == "builtin":
        # Its defaults are known, so an override that only spells one out is seen through.
        settings["params"] = TrainerConfig.model_validate_json(plan.invocation.files[CONFIG_FILE])
    return settings
