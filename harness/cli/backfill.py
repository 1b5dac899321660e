"""`converge backfill`."""

import shlex
import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics import ConvergeError
from check_metrics.english import counted
from check_metrics.table import plain
from check_metrics.verdict import EXIT_CODES
from harness.cli.options import AsJson, Suite, print_json

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.runs.plan import RunPlan
    from harness.tools.backfill.finding import Skipped
    from harness.tools.backfill.storing import Added

NIGHTS_TO_PIN = 10


def backfill(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A folder of runs, wandb://ENTITY/PROJECT or mlflow://EXPERIMENT, or one run.",
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The recipe of all these runs. By default, the one that each is named after.",
        ),
    ] = None,
    suite: Suite = None,
    match: Annotated[
        str | None,
        typer.Option(metavar="GLOB", help="Only runs with such a name, group, tag or folder."),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(metavar="DATE", formats=["%Y-%m-%d"], help="Only runs from this day on."),
    ] = None,
    branch: Annotated[
        str | None,
        typer.Option(metavar="B", help="The branch that nights follow. main or master by default."),
    ] = None,
    pin: Annotated[
        bool, typer.Option("--pin", help="Pin a baseline for each recipe that lacks one.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and store nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store past runs as nights, for baselines, trends and drift. A second call adds nothing."""
    from harness.recipe.project import Project
    from harness.runs.plan import plan_run
    from harness.tools.backfill import storing
    from harness.tools.backfill.finding import Finder, PastRun, Skipped

    project = Project()
    templates = [project.catalog.one(recipe)] if recipe else project.catalog.select([], suite)
    plans = [plan_run(template, project) for template in templates]
    finder = Finder(plans, recipe is None, match, since and since.replace(tzinfo=UTC))
    found = [run for source in sources for run in finder.find(source)]
    runs = [run for run in found if isinstance(run, PastRun)]
    skipped = [run for run in found if isinstance(run, Skipped)]
    added = []
    for outcome in storing.backfill(runs, project, branch, dry_run):
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
            continue
        added.append(outcome)
        if not as_json:
            print(plain(_line(outcome, dry_run)), flush=True)
    if as_json:
        print_json(
            {
                "added": [one.record.summary() | {"source": one.where} for one in added],
                "skipped": [{"source": one.where, "reason": one.reason} for one in skipped],
            }
        )
    else:
        print(f"{'Would add' if dry_run else 'Added'} {counted(len(added), 'run')}.")
    _print_skipped(skipped)
    if not added and all(one.reason != storing.STORED_ALREADY for one in skipped):
        hint = "" if recipe else " If they all belong to one recipe, name it with --recipe."
        raise ConvergeError(f"No run could be taken from {sources[0]:.200}.{hint}")
    names = {run.plan.recipe.name for run in runs if not dry_run}
    done = [_see_to_baseline(plan, project, pin) for plan in plans if plan.recipe.name in names]
    is_whole = all(done) and not any(one.is_error for one in skipped)
    raise typer.Exit(0 if is_whole else EXIT_CODES["incomplete"])


def _line(added: "Added", dry_run: bool) -> str:
    """A dry run stores no earlier nights to compare with, so its verdicts would mislead."""
    record = added.record
    status = "" if dry_run else f"{record.status:<12}"
    commit = (record.commit or "no commit")[:9]
    where = added.where + f" (ran with {', '.join(record.overrides)})" * bool(record.overrides)
    return f"{record.started:%Y-%m-%d %H:%M}  {commit:<9}  {status}{record.recipe}  {where}"


def _print_skipped(skipped: "list[Skipped]") -> None:
    examples = defaultdict(list)
    for one in skipped:
        examples[one.reason].append(one.where)
    for reason, count in Counter(one.reason for one in skipped).most_common():
        which = examples[reason][0] + f" and {count - 1} more" * (count > 1)
        print(plain(f"Skipped {which}: {reason.rstrip('.')}."), file=sys.stderr)


def _see_to_baseline(plan: "RunPlan", project: "Project", pin: bool) -> bool:
    """Says what the recipe's baseline still lacks. False if one was to be pinned, and was not."""
    from check_metrics.baseline import MIN_RUNS
    from check_metrics.table import make_console
    from harness.reports.terminal.baseline import print_renewal
    from harness.runs.baselines.nights import rolling_runs
    from harness.runs.baselines.pinned import find_pinned
    from harness.runs.baselines.reference import reference_for
    from harness.runs.store import open_store
    from harness.tools.baseline.candidates import from_store
    from harness.tools.baseline.renewal import Renewal, renew

    store, is_rolling = open_store(project), plan.recipe.baseline.nights
    wanted = pin and not (is_rolling or find_pinned(plan, project))
    if not (wanted or reference_for(plan, project).lack):
        return True
    runs = rolling_runs(plan, project, store, NIGHTS_TO_PIN)
    selector = shlex.quote(project.catalog.selector_of(plan.template))
    by_hand = f"converge baseline pin {selector} --nights {len(runs)}"
    suspects = [run.id[:8] for run in runs if run.status == "suspect"]
    if len(runs) < MIN_RUNS:
        advice = (
            f"A baseline takes {MIN_RUNS} whole runs with different seeds, and it has {len(runs)}."
        )
    elif not wanted:
        advice = f"Pin its baseline: {by_hand}"
    elif suspects:
        advice = (
            f"No baseline was pinned, since run {', '.join(suspects)} is unlike the earlier ones. "
            "If it had other settings or a bug, leave it out with `converge store distrust`. "
            f"If it is healthy, run: {by_hand}"
        )
    else:
        renewal, errors = Renewal(plan, runs=from_store(runs, store)), make_console(sys.stderr)
        try:
            renew([renewal], project, None)
        except ConvergeError as error:
            advice = f"No baseline was pinned. {error}"
        else:
            print_renewal(errors, errors, renewal)
            return renewal.status == "pass"
    print(plain(f"{plan.recipe.name}: {advice}"), file=sys.stderr)
    return not wanted
