"""`converge audit`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import AsJson, Jobs, LauncherName, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.tools.audit.planning import Scope
    from harness.tools.audit.stored import AuditResult

MAX_CONTROLS = 200
_NOT_WHOLE = "--save keeps only a whole audit. Leave out --fault and the recipes' names."


def audit(
    selectors: Selectors = None,
    suite: Suite = None,
    faults: Annotated[
        list[str] | None, typer.Option("--fault", metavar="GLOB", help="Only these faults.")
    ] = None,
    controls: Annotated[
        int, typer.Option(metavar="N", min=0, max=MAX_CONTROLS, help="Healthy runs of each recipe.")
    ] = 2,
    fail_under: Annotated[
        int | None,
        typer.Option(
            metavar="PERCENT",
            min=0,
            max=100,
            help="The share that must be caught. 90 by default, or with --last, that audit's own.",
        ),
    ] = None,
    launcher: LauncherName = None,
    jobs: Jobs = None,
    compare: Annotated[
        bool, typer.Option(help="Also compare each fault with the recipe without it.")
    ] = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Try the patches, and show the runs and their cost.")
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Do not go on from an interrupted audit.")
    ] = False,
    last: Annotated[
        bool, typer.Option("--last", help="Show the last result, and run nothing.")
    ] = False,
    save: Annotated[
        bool, typer.Option("--save", help="Also write the result to faults/results/, to commit.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Plant known bugs and harmless patches, and show what the checks and a comparison catch."""
    from check_metrics.table import make_console, say
    from check_metrics.verdict import EXIT_CODES
    from harness.execution.session import make_launcher
    from harness.recipe.layers import shown
    from harness.recipe.project import Project
    from harness.reports.audit_view import AuditView
    from harness.reports.terminal.audit import document_of, print_audit
    from harness.reports.terminal.progress import Progress
    from harness.tools.audit import results
    from harness.tools.audit.faults import AuditError
    from harness.tools.audit.planning import scope_of
    from harness.tools.audit.running import Audit
    from harness.tools.audit.stored import home_folder, saved_folder, write_result

    project, errors = Project(), make_console(sys.stderr)
    if last:
        if selectors or faults or dry_run or fresh:
            raise AuditError("--last shows a stored result as it is. Choose it by --suite alone.")
        result = _last_result(project, suite, whole=save)
    else:
        scope = scope_of(project, selectors or [], suite, faults or [], controls)
        if save and scope.partial:
            raise AuditError(_NOT_WHOLE)
        if dry_run:
            _show_preview(scope, project, launcher, fresh, as_json)
            return
        chosen = make_launcher(project, launcher)
        result = Audit(project, scope, chosen, Progress(errors), jobs, compare).run(fresh)
    if fail_under is not None:
        result.fail_under = fail_under
        # The page judges an audit by its stored limit. Merely looking at one changes nothing.
        if save or not last:
            write_result(result, home_folder(project))
    view = AuditView(result)
    if as_json:
        print_json(document_of(view))
    else:
        print_audit(make_console(), view)
    if save:
        path = write_result(results.portable(result, project), saved_folder(project))
        say(errors, f"Saved {shown(path)}. Commit it.")
    raise typer.Exit(EXIT_CODES[view.status])


def _last_result(project: "Project", suite: str | None, whole: bool) -> "AuditResult":
    from harness.tools.audit.faults import AuditError
    from harness.tools.audit.stored import own_results

    results = [result for result in own_results(project) if not (whole and result.partial)]
    for result in results:
        if suite in (None, result.suite):
            return result
    audited = ", ".join(sorted({result.suite for result in results if result.suite}))
    which = f"{'whole ' * whole}audit" + (f" of the suite {suite!r}" if suite else "")
    hint = f" These suites have one: {audited}." if audited else ""
    raise AuditError(f"No {which} has finished here. Run it without --last.{hint}")


def _show_preview(
    scope: "Scope", project: "Project", launcher: str | None, fresh: bool, as_json: bool
) -> None:
    from check_metrics.table import make_console
    from harness.execution.budget import budget_for
    from harness.execution.session import make_launcher
    from harness.reports.terminal.audit_preview import preview_of, print_preview

    preview = preview_of(scope, project, make_launcher(project, launcher), fresh)
    if as_json:
        print_json(preview.to_dict())
    else:
        print_preview(make_console(), preview)
    budget_for(scope.suite, [slot.costed for slot in preview.due], project)
