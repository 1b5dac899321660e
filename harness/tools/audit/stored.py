"""What an audit found, as it is stored."""

import json
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel

from check_metrics import ConvergeError
from check_metrics.names import Stage
from check_metrics.verdict import Status
from harness.files import read_stored, write_whole
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.comparison import Finding
from harness.runs.explanation import Departure

AUDIT_FORMAT = 1
FAULTS_FOLDER = "faults"
RESULTS_FOLDER = "results"

FaultStatus = Literal["caught", "missed", "invalid"]
CellStatus = Literal[
    "caught", "missed", "suspect", "incomplete", "unproven", "crashed", "not applied", "not run"
]


class AuditResultError(ConvergeError):
    """An audit's result cannot be read or written."""


class FailedCheck(BaseModel):
    check: str
    step: int | None = None  # from which it failed; a check of a lone number has none
    counts: bool = True  # false if the recipe's healthy runs do not vouch for the check


class _Run(BaseModel):
    recipe: str
    seed: int | None = None
    seconds: float = 0.0  # reruns included
    failed: list[FailedCheck] = []
    reason: str | None = None  # why it says less than it should
    in_copy: bool = False  # Only earlier releases trained some runs in the checkout itself.
    run_dir: str | None = None


class Compared(BaseModel):
    """What `converge compare` makes of a fault, against the same recipe without it."""

    finding: Finding | None = None  # None if the two could not be compared
    first_step: int | None = None
    stage: Stage | None = None
    reason: str | None = None


class Cell(_Run):
    """One fault on one recipe."""

    status: CellStatus
    suspected: list[str] = []  # baseline checks that no reruns confirmed or cleared
    departures: list[Departure] = []
    compared: Compared | None = None

    @property
    def catches(self) -> list[FailedCheck]:
        return [failure for failure in self.failed if failure.counts]


class HealthyRun(_Run):
    """One run of a recipe with no fault in it."""

    status: Status
    held: list[str] = []  # the gating checks that passed


class FaultResult(BaseModel):
    name: str
    group: str | None = None
    mechanism: str
    report: str
    status: FaultStatus
    reason: str | None = None  # why it is invalid
    cells: list[Cell] = []  # one for each recipe that it reaches

    @property
    def caught_by(self) -> list[str]:
        return [cell.recipe for cell in self.cells if cell.status == "caught"]

    @property
    def comparisons(self) -> list[Compared]:
        return [cell.compared for cell in self.cells if cell.compared]

    @property
    def noticed(self) -> Compared | None:
        """The earliest change that a comparison found."""
        changed = (found for found in self.comparisons if found.finding == "changed")
        return min(changed, key=lambda found: found.first_step or 0, default=None)


class AuditedRecipe(BaseModel):
    name: str
    checks: list[str]  # those that gate
    seconds: float = 0.0  # of one healthy run, with its control runs
    gpu_hours: float = 0.0


class CheapestSet(BaseModel):
    """Recipes that between them catch every fault that was caught."""

    recipes: list[str] = []
    exact: bool = True  # false if the search was cut short, and a cheaper set may exist


class AuditResult(BaseModel):
    audit_format: int = AUDIT_FORMAT
    suite: str | None
    partial: bool = False  # only some of the suite's recipes or faults were asked for
    fail_under: int = 90  # the percentage of faults that had to be caught
    finished: AwareDatetime
    commit: str | None = None
    edits: str | None = None
    recipes: list[AuditedRecipe]
    faults: list[FaultResult]
    harmless: list[FaultResult] = []  # One that is "caught" or noticed is a false alarm.
    controls: list[HealthyRun]  # the stored name of the healthy runs
    cheapest: CheapestSet = CheapestSet()
    notes: list[str] = []

    @property
    def name(self) -> str:
        return result_name(self.suite, self.partial)

    @property
    def planted(self) -> list[FaultResult]:
        return [*self.faults, *self.harmless]

    @property
    def runs(self) -> list[Cell | HealthyRun]:
        return [*self.controls, *(cell for fault in self.planted for cell in fault.cells)]


def result_name(suite: str | None, partial: bool) -> str:
    """A partial audit has a name of its own, so that it never replaces a whole one."""
    return quote(suite or "all", safe="").replace(".", "%2E") + ".partial" * partial


def bundled_faults() -> Path:
    package = Path(__file__).parents[2]
    in_wheel = package / "bundled_faults"
    return in_wheel if in_wheel.is_dir() else package.parent / FAULTS_FOLDER


def home_folder(project: Project) -> Path:
    return project.home / "audits"


def saved_folder(project: Project) -> Path:
    return project.root / FAULTS_FOLDER / RESULTS_FOLDER


def own_results(project: Project) -> list[AuditResult]:
    """Newest first: each suite's last whole audit, and its last partial one if that is newer."""
    found = _results_in(home_folder(project)) + _results_in(saved_folder(project))
    latest: dict[str, AuditResult] = {}
    for result in sorted(found, key=lambda result: result.finished, reverse=True):
        if result_name(result.suite, partial=False) not in latest:
            latest.setdefault(result.name, result)
    return list(latest.values())


def read_result(path: Path) -> AuditResult:
    remedy = "Delete it, and run `converge audit` again."
    return read_stored(path, AuditResult, remedy, key="audit_format")


def write_result(result: AuditResult, folder: Path) -> Path:
    """One fault to a line, which keeps the file small and its diffs readable."""
    document = {"audit_format": result.audit_format} | result.model_dump(
        mode="json", exclude_defaults=True
    )
    entries = []
    for key, value in document.items():
        text = json.dumps(value)
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        entries.append(f'"{key}": {text}')
    path = folder / f"{result.name}.json"
    try:
        write_whole(path, "{\n" + ",\n".join(entries) + "\n}\n")
    except OSError as error:
        raise AuditResultError(f"{shown(path)} cannot be written: {error.strerror}.") from None
    return path


def _results_in(folder: Path) -> list[AuditResult]:
    return [read_result(path) for path in sorted(folder.glob("[!.]*.json"))]
