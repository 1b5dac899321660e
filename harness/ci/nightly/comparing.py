"""A plan's comparisons: made on a runner, and read back as one check of the recipe's verdict."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from check_metrics import CheckResult, ConvergeError
from check_metrics.verdict import Status, worst
from harness.ci.nightly.plan import COMPARISON_TEST, Entry, Plan
from harness.ci.nightly.uploads import PlannedRecipe, Report, Upload, worst_reported
from harness.execution.events import Listener
from harness.execution.session import Session, make_launcher
from harness.recipe.project import Project
from harness.reports.comparison_wording import headline, side_text
from harness.runs.comparison import CHECK, Comparison
from harness.tools.bisect.changes import changing_commits
from harness.tools.compare.comparing import compare
from harness.tools.compare.request import Request

_MAX_FILES = 5000  # which keeps a report under its limit


def run_comparison(plan: Plan, entry: Entry, project: Project, listener: Listener) -> Report:
    """`project` has the job's own home and store."""
    assert entry.compare is not None
    base, template = entry.compare.base, project.catalog.one(entry.recipe)
    # Whether any of a pull request's recipes ran its change is known only once all have reported.
    request = Request(base, expect=entry.compare.expect, accepted=base is None, allow_untested=True)
    request = request if entry.may_rerun else replace(request, max_pairs=0)
    request = replace(request, is_nightly=plan.trigger == "nightly", stored=entry.compare.stored)
    try:
        launcher = make_launcher(project, None)
        session = Session(project, launcher, listener, "compare", None, night=plan.id)
        (result,) = compare(session, [template], request)
    except ConvergeError as error:
        result = Comparison(recipe=entry.recipe, problems=[str(error)])
    is_by_a_commit = result.finding == "changed" and not result.since_stored
    ends = result.base.commit, result.head.commit
    if plan.trigger == "nightly" and is_by_a_commit and ends[0] and ends[1]:
        with suppress(ConvergeError):  # The finding stands without the commits' names.
            result.commits = changing_commits(session, template, (ends[0], ends[1]))
    result.files = result.files[:_MAX_FILES]
    outcome = "passed" if result else "failed"
    return Report(test=COMPARISON_TEST, outcome=outcome, plan=plan.id, comparison=result)


def comparison_of(planned: PlannedRecipe, uploads: Sequence[Upload]) -> Comparison | None:
    """None if the plan asked for none."""
    if planned.entry.compare is None:
        return None
    return worst_reported(Comparison, planned, uploads, _believed)


def as_check(comparison: Comparison) -> CheckResult:
    against = side_text(comparison.base)
    is_judged = comparison.finding or comparison.same_sides
    said = [f"Against {against}, {headline(comparison)}." if is_judged else ""]
    said += [f"{change.commit[:10]} changed it." for change in comparison.commits]
    said += [comparison.seeds_say or "", *comparison.problems]
    return CheckResult(CHECK, comparison.status, message=" ".join(filter(None, said)))


def _believed(claimed: Comparison, planned: PlannedRecipe) -> Comparison:
    """A pass must follow from the finding. The rest of an upload is only for people to read."""
    assert planned.entry.compare is not None
    expect = planned.entry.compare.expect or planned.run.recipe.compare.expect
    least: Status = "pass"
    is_judged = claimed.finding or (claimed.same_sides and planned.plan.trigger == "nightly")
    if not is_judged or claimed.problems or claimed.recipe != planned.entry.recipe:
        least = "incomplete"
    elif claimed.finding == "changed" and expect == "same" and not claimed.since_stored:
        least = "fail"
    elif claimed.finding in ("changed", "unrepeatable") and not claimed.pairs:
        least = "suspect"
    held = planned.run.recipe.quarantine_in_force(planned.plan.made.date())
    known = {"recipe": planned.entry.recipe, "quarantine": str(held) if held else None}
    return claimed.model_copy(update=known | {"status": worst([claimed.status, least])})
