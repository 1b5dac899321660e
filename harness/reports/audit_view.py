"""An audit's result as the terminal and the report both tell it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from check_metrics.english import counted
from check_metrics.verdict import Status, worst
from harness.durations import format_duration
from harness.tools.audit.stored import (
    AuditedRecipe,
    AuditResult,
    Cell,
    CellStatus,
    FailedCheck,
    FaultResult,
    HealthyRun,
)

MEANINGS: dict[CellStatus, str] = {
    "caught": "a check failed",
    "missed": "the run was green",
    "suspect": "no reruns confirmed it",
    "incomplete": "a check lacked its evidence",
    "unproven": "no healthy run vouches for the check",
    "crashed": "it, or a control run, broke off",
    "not applied": "the patch or overrides do not fit",
    "not run": "it could not run here",
}


@dataclass(frozen=True)
class Credit:
    """The faults that one check catches. Recipes that spell a check alike share it."""

    number: int
    check: str
    recipes: list[str]
    catches: list[str]  # all that it would catch if it were the only check
    only: list[str]  # those that no other check catches
    suspects: list[str]  # others that it might have caught, had there been reruns
    false_alarms: int


@dataclass(frozen=True)
class AuditView:
    result: AuditResult

    @property
    def fail_under(self) -> int:
        return self.result.fail_under

    @property
    def title(self) -> str:
        suite = f" of the {self.result.suite} suite" if self.result.suite else ""
        return (
            f"Partial audit{suite}" if self.result.partial else f"Audit{suite or ' of all recipes'}"
        )

    @property
    def status(self) -> Status:
        """An invalid fault is not caught, but only missed ones can make an audit fail."""
        counts, total = self._counts, len(self.result.faults)
        of_faults: Status = "pass"
        if self.falls_short:
            is_lost = 100 * (total - counts["missed"]) < self.fail_under * total
            of_faults = "fail" if is_lost else "incomplete"
        of_healthy = worst(control.status for control in self.result.controls)
        return worst([of_faults, of_healthy, *map(harmless_status, self.result.harmless)])

    @property
    def falls_short(self) -> bool:
        return 100 * self._counts["caught"] < self.fail_under * len(self.result.faults)

    @property
    def fault_tally(self) -> str:
        counts, total = self._counts, len(self.result.faults)
        rest = "".join(f", {counts[s]} {s}" for s in ("missed", "invalid") if counts[s])
        share = 100 * counts["caught"] // max(total, 1)  # Rounded down, so 89.6% is not 90%.
        return f"{counts['caught']} of {counted(total, 'fault')} caught ({share}%){rest}"

    @property
    def comparison_tally(self) -> str | None:
        """What a pull request's comparison sees, beside what the nightly's checks do."""
        faults, harmless = self.result.faults, self.result.harmless
        sentences = []
        if any(fault.comparisons for fault in faults):
            noticed = sum(fault.noticed is not None for fault in faults)
            sentences.append(
                f"Of {counted(len(faults), 'fault')}, {noticed} noticed as a change by a "
                f"comparison, and {self._counts['caught']} shown to be worse by a check."
            )
        if harmless:
            red = sum(harmless_status(patch) == "fail" for patch in harmless)
            sentences.append(f"Harmless patches that turned red: {red} of {len(harmless)}.")
        return " ".join(sentences) or None

    @property
    def healthy_tally(self) -> str:
        counts = Counter(control.status for control in self.result.controls)
        if not (total := counts.total()):
            return "there was no healthy run, so no catch is vouched for"
        alarms = counts["fail"]
        rest = "".join(f", {counts[s]} {s}" for s in ("incomplete", "suspect") if counts[s])
        controls = counted(total, "healthy run")
        return f"{counted(alarms, 'false alarm')} in {controls}{rest}"

    @cached_property
    def groups(self) -> dict[str | None, list[FaultResult]]:
        """Faults with no group come first, where no heading would seem to be theirs."""
        groups: dict[str | None, list[FaultResult]] = {}
        for fault in sorted(self.result.faults, key=lambda fault: fault.group is not None):
            groups.setdefault(fault.group, []).append(fault)
        return groups

    @cached_property
    def cell_statuses(self) -> set[CellStatus]:
        return {cell.status for fault in self.result.faults for cell in fault.cells}

    @cached_property
    def numbers(self) -> dict[str, int]:
        checks = [check for recipe in self.result.recipes for check in recipe.checks]
        checks += [failure.check for run in self.result.runs for failure in run.failed]
        return {check: number for number, check in enumerate(dict.fromkeys(checks), 1)}

    @cached_property
    def credits(self) -> list[Credit]:
        faults = self.result.faults
        catchers = {f.name: {c.check for cell in f.cells for c in cell.catches} for f in faults}
        doubters = {f.name: {c for cell in f.cells for c in cell.suspected} for f in faults}
        alarms = Counter(f.check for control in self.result.controls for f in control.failed)
        return [
            Credit(
                number,
                check,
                recipes=[recipe.name for recipe in self.result.recipes if check in recipe.checks],
                catches=[name for name, checks in catchers.items() if check in checks],
                only=[name for name, checks in catchers.items() if checks == {check}],
                suspects=[n for n, checks in doubters.items() if check in checks - catchers[n]],
                false_alarms=alarms[check],
            )
            for check, number in self.numbers.items()
        ]

    @cached_property
    def idle(self) -> list[Credit]:
        """The checks that never caught anything. Those that no fault was put to are not listed."""
        tried = {
            cell.recipe
            for fault in self.result.faults
            for cell in fault.cells
            if cell.status not in ("crashed", "not applied", "not run")
        }
        return [c for c in self.credits if not c.catches and tried.intersection(c.recipes)]

    @property
    def cheapest(self) -> str | None:
        found = self.result.cheapest
        if not found.recipes:
            return None
        chosen = [recipe for recipe in self.result.recipes if recipe.name in found.recipes]
        doubt = "" if found.exact else " The search was cut short, so a cheaper set may exist."
        return (
            f"{', '.join(found.recipes)} ({len(chosen)} of {len(self.result.recipes)} recipes; "
            f"{_cost(chosen)} of {_cost(self.result.recipes)}).{doubt}"
        )

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """Why each fault is invalid, and what each other run that says too little lacks."""
        places: dict[tuple[str, str], list[str]] = {}
        runs: list[tuple[str, Cell | HealthyRun]] = [
            ("Healthy run", control) for control in self.result.controls
        ]
        invalid = []
        for fault in self.result.planted:
            if fault.reason:
                invalid.append((fault.name, fault.reason))
            else:
                runs += [(fault.name, cell) for cell in fault.cells]
        # What stops every run of a recipe is said once, of its control.
        general = {(control.recipe, control.reason) for control in self.result.controls}
        for name, run in runs:
            if run.reason and (
                isinstance(run, HealthyRun) or (run.recipe, run.reason) not in general
            ):
                places.setdefault((name, run.reason), []).append(run.recipe)
        for fault in self.result.planted:
            for cell in fault.cells:
                if cell.compared and cell.compared.reason and not cell.compared.finding:
                    subject = f"The comparison of {fault.name}", cell.compared.reason
                    places.setdefault(subject, []).append(cell.recipe)
        return invalid + [
            (f"{name} on {', '.join(dict.fromkeys(recipes))}", reason)
            for (name, reason), recipes in places.items()
        ]

    def cells_of(self, fault: FaultResult) -> list[Cell | None]:
        """One for each recipe; None where the fault does not reach."""
        cells = {cell.recipe: cell for cell in fault.cells}
        return [cells.get(recipe.name) for recipe in self.result.recipes]

    def catches_by_check(self, fault: FaultResult) -> dict[str, list[tuple[str, int | None]]]:
        """For each check that caught the fault, the recipes in which it did, and from what step."""
        found: dict[str, list[tuple[str, int | None]]] = {}
        for cell in fault.cells:
            for failure in cell.catches:
                found.setdefault(failure.check, []).append((cell.recipe, failure.step))
        return found

    def healthy_runs_of(self, recipe: AuditedRecipe) -> list[HealthyRun]:
        return [control for control in self.result.controls if control.recipe == recipe.name]

    def catches_of(self, recipe: AuditedRecipe) -> int:
        return sum(recipe.name in fault.caught_by for fault in self.result.faults)

    def marks(self, failures: Sequence[FailedCheck]) -> list[str]:
        return list(map(self.mark, failures))

    def mark(self, failure: FailedCheck) -> str:
        step = "" if failure.step is None else f"@{failure.step}"
        return f"#{self.numbers[failure.check]}{step}"

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(fault.status for fault in self.result.faults)


def harmless_status(patch: FaultResult) -> Status:
    if patch.caught_by or patch.noticed:
        return "fail"
    # One that reaches none of the recipes had nothing to show.
    ran = all(cell.status == "missed" for cell in patch.cells)
    return "pass" if ran and all(found.finding for found in patch.comparisons) else "incomplete"


def comparison_text(fault: FaultResult) -> str:
    """The most that any recipe's comparison found."""
    if found := fault.noticed:
        return f"changed at step {found.first_step}" + f" ({found.stage})" * bool(found.stage)
    findings = {found.finding for found in fault.comparisons}
    return next((f for f in ("unrepeatable", "rounding", "identical") if f in findings), "-")


def _cost(recipes: Sequence[AuditedRecipe]) -> str:
    if hours := sum(recipe.gpu_hours for recipe in recipes):
        return f"{hours:,.1f} GPU-hours" if hours >= 0.1 else "under 0.1 GPU-hours"
    return format_duration(sum(recipe.seconds for recipe in recipes))
