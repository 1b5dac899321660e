"""Which runs an audit takes: each fault on each recipe that it reaches, and healthy controls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from harness.errors import RecipeError
from harness.execution.runner import missing_requirement
from harness.launchers.base import Launcher
from harness.recipe.identity import fingerprint
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import reference_for
from harness.runs.plan import RunPlan, plan_run
from harness.stacks.builtin import CONFIG_FILE
from harness.tools.audit.catalogue import offered_faults, select_faults
from harness.tools.audit.faults import AuditError, Fault
from harness.tools.audit.stored import Cell, CellStatus, Control
from harness.tools.audit.trees import NotApplied, Scratch, Tree, tree_to_patch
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
    controls: int


@dataclass(frozen=True)
class Slot:
    """A place in the table. It has a plan, or else what it shows without a run."""

    filed: RunPlan
    fault: Fault | None
    plan: RunPlan | None = None
    key: str = ""  # the same only for a run that would say the same, given the same code
    known: Cell | Control | None = None
    without_fault: RecipeTemplate | None = None  # the same recipe, in the same kind of tree

    @property
    def label(self) -> str:
        return f"{self.fault.name if self.fault else 'Healthy control'} on {self.filed.recipe.name}"

    @property
    def costed(self) -> RunPlan:
        """Its plan, to be priced by the past runs of the recipe as filed."""
        return replace(self.plan or self.filed, template=self.filed.template)


def scope_of(
    project: Project,
    selectors: Sequence[str],
    suite: str | None,
    fault_globs: Sequence[str],
    controls: int,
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
    return Scope(suite, partial, recipes, faults, controls)


def plan_slots(scope: Scope, project: Project, launcher: Launcher, scratch: Scratch) -> list[Slot]:
    """The healthy controls first, since what the others prove depends on them."""
    controls: list[Slot] = []
    cells: list[Slot] = []
    for filed in scope.recipes:
        planner = _Planner(filed, project, launcher, scratch)
        cells += [planner.cell(fault) for fault in scope.faults if fault.reaches(filed.recipe)]
        controls += [planner.control(number) for number in range(scope.controls)]
    return controls + cells


def _members(project: Project, suite: str | None) -> set[str]:
    try:
        return {template.name for template in project.catalog.select([], suite)}
    except RecipeError:
        return set()


class _Planner:
    def __init__(
        self, filed: RunPlan, project: Project, launcher: Launcher, scratch: Scratch
    ) -> None:
        self._filed, self._project, self._scratch = filed, project, scratch
        self._lack = missing_requirement(filed, launcher)
        self._patched: Tree | None = None
        judge = reference_for(filed, project).judge
        self._held_to = fingerprint(
            {
                "baseline": [run.to_dict() for run in judge.baseline],
                "false_alarm": judge.false_alarm,
                "place": [type(launcher).__name__, hardware_of(filed, project)],
            }
        )

    def cell(self, fault: Fault) -> Slot:
        if self._lack:
            return self._unrun(fault, "not run", self._lack)
        template = healthy = self._filed.template
        try:
            if fault.patch:
                tree = tree_to_patch(self._filed, fault.patch)
                template = replace(template, tree=self._scratch.copy_of(tree, fault.patch))
                healthy = replace(healthy, tree=self._scratch.copy_of(tree))
                self._patched = self._patched or tree
            elif self._changes_nothing(replace(template, overrides=fault.overrides)):
                raise NotApplied("Its overrides change nothing: the recipe has these values.")
            healthy = replace(healthy, overrides=(Override.of(LABEL, HEALTHY),))
            return replace(self._slot(fault, template), without_fault=healthy)
        except NotApplied as refusal:
            return self._unrun(fault, "not applied", str(refusal))
        except RecipeError as error:
            return self._unrun(fault, "not applied", f"Its overrides do not apply: {error}")

    def control(self, number: int) -> Slot:
        """Call it after `cell`: the first runs in an unpatched copy, if any fault was a patch.

        A copy lacks what git ignores, and a check that fails for that has caught nothing.
        """
        if self._lack:
            known = Control(recipe=self._filed.recipe.name, status="incomplete", reason=self._lack)
            return Slot(self._filed, None, known=known)
        template = self._filed.template
        if self._patched and number == 0:
            template = replace(template, tree=self._scratch.copy_of(self._patched))
        return self._slot(None, template, number)

    def _slot(self, fault: Fault | None, template: RecipeTemplate, number: int = 0) -> Slot:
        # Quoted, since an environment holds only what the locale can spell.
        label = Override.of(LABEL, quote(fault.name) if fault else HEALTHY)
        template = replace(template, overrides=(*(fault.overrides if fault else ()), label))
        key = fingerprint(
            {
                "recipe": template.outline.model_dump(mode="json"),
                "held_to": self._held_to,
                "fault": fault and [fault.name, fault.set, fault.patch],
                "control": [number, template.tree is not None],
            }
        )
        return Slot(self._filed, fault, plan_run(template, self._project), key)

    def _unrun(self, fault: Fault, status: CellStatus, reason: str) -> Slot:
        cell = Cell(recipe=self._filed.recipe.name, status=status, reason=reason)
        return Slot(self._filed, fault, known=cell)

    def _changes_nothing(self, template: RecipeTemplate) -> bool:
        filed = self._filed
        faulty = plan_run(template, self._project, filed.seed, filed.run_dir)
        return _settings(faulty) == _settings(filed)


def _settings(plan: RunPlan) -> dict[str, object]:
    settings = plan.recipe.model_dump()
    if plan.recipe.stack == "builtin":
        # Its defaults are known, so an override that only spells one out is seen through.
        settings["params"] = TrainerConfig.model_validate_json(plan.invocation.files[CONFIG_FILE])
    return settings
