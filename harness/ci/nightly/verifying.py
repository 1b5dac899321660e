"""A plan's verifications: made on a runner, and read back as one check of the recipe's verdict."""

from collections.abc import Sequence

from check_metrics import ConvergeError
from check_metrics.verdict import worst
from harness.ci.nightly.plan import VERIFICATION_TEST, Entry, Plan
from harness.ci.nightly.uploads import PlannedRecipe, Report, Upload, worst_reported
from harness.execution.events import Listener
from harness.execution.session import Session, make_launcher
from harness.recipe.project import Project
from harness.runs.verification import Verification
from harness.tools.verify.verifying import VerifyRequest, verify


def run_verification(plan: Plan, entry: Entry, project: Project, listener: Listener) -> Report:
    """`project` has the job's own home and store."""
    try:
        launcher = make_launcher(project, None)
        session = Session(project, launcher, listener, "compare", None, night=plan.id)
        (result,) = verify(session, [project.catalog.one(entry.recipe)], VerifyRequest())
    except ConvergeError as error:
        result = Verification(recipe=entry.recipe, problems=[str(error)])
    for cell in result.cells:  # A report has a limit, and each cause keeps one cell in full.
        cell.set, cell.log_tail, cell.where = {}, [], None
    outcome = "passed" if result else "failed"
    return Report(test=VERIFICATION_TEST, outcome=outcome, plan=plan.id, verification=result)


def verification_of(planned: PlannedRecipe, uploads: Sequence[Upload]) -> Verification | None:
    """None if the plan asked for none."""
    if not planned.entry.verifies:
        return None
    return worst_reported(Verification, planned, uploads, _believed)


def _believed(claimed: Verification, planned: PlannedRecipe) -> Verification:
    """A pass must follow from the cells."""
    statuses = [claimed.status, *(cell.status for cell in claimed.cells)]
    if claimed.problems or not claimed.cells or claimed.recipe != planned.entry.recipe:
        statuses.append("incomplete")
    held = planned.run.recipe.quarantine_in_force(planned.plan.made.date())
    known = {"recipe": planned.entry.recipe, "quarantine": str(held) if held else None}
    return claimed.model_copy(update=known | {"status": worst(statuses)})
