"""`converge baseline suggest` and `backtest`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from check_metrics.baseline import MIN_RUNS
from check_metrics.table import make_console, plain, plain_table, status_label
from harness.cli.options import AsJson, OneRecipe, print_json


def suggest(recipe: OneRecipe, as_json: AsJson = False) -> None:
    """Say how often each check would flake, and suggest checks to add."""
    from harness.recipe.project import Project
    from harness.runs.baselines.pinned import BaselineError
    from harness.runs.baselines.reference import judge_of
    from harness.runs.plan import plan_run
    from harness.tools.baseline.review import review_checks, suggest_checks

    project = Project()
    plan = plan_run(project.catalog.one(recipe), project)
    judge = judge_of(plan, project)
    if len(judge.baseline) < MIN_RUNS:
        raise BaselineError(judge.remedy)
    present, proposed = review_checks(plan, judge), suggest_checks(plan, judge)
    if as_json:
        print_json({"checks": list(map(asdict, present)), "suggested": list(map(asdict, proposed))})
        return
    console, table = make_console(), plain_table("Check", "Margin", "Would flake", "")
    for review in present:
        margin = "-" if review.deviations is None else f"{review.deviations:+.3g} deviations"
        table.add_row(plain(review.check), margin, _rate(review.flake_rate), plain(review.remark))
    console.print(table)
    if proposed:
        table = plain_table("Suggested", "")
        for review in proposed:
            table.add_row(plain(review.check), plain(review.remark))
        console.print("", table)


def backtest(
    recipe: OneRecipe,
    checks: Annotated[list[str], typer.Argument(metavar="CHECK...")],
    nights: Annotated[int, typer.Option(metavar="N", min=1, help="How far back to go.")] = 90,
    as_json: AsJson = False,
) -> None:
    """Say what proposed checks would have said on the stored nights."""
    from check_metrics.language.parser import parse
    from harness.recipe.project import Project
    from harness.runs.baselines.pinned import BaselineError
    from harness.runs.plan import plan_run
    from harness.tools.baseline import backtest as replaying

    project = Project()
    plan = plan_run(project.catalog.one(recipe), project)
    for text in checks:
        parse(text, plan.schedule)
    replays = replaying.backtest(plan, project, checks, nights)
    if not replays:
        raise BaselineError(
            f"The store has no whole nightly run of {plan.recipe.name} as it is now. "
            "Runs become nights with `converge run --trigger nightly`."
        )
    if as_json:
        print_json(
            [
                {"id": r.night.id, "started": r.night.started.isoformat(), "was": r.night.status}
                | r.verdict.to_dict()
                for r in replays
            ]
        )
        return
    table = plain_table("Night (UTC)", "Commit", "Was", "Would be", "Values")
    for replay in replays:
        values = ("-" if c.value is None else f"{c.value:.4g}" for c in replay.verdict.checks)
        table.add_row(
            f"{replay.night.started:%Y-%m-%d %H:%M}",
            plain((replay.night.commit or "-")[:9]),
            replay.night.status,
            status_label(replay.verdict.status),
            ", ".join(values),
        )
    counts = Counter(replay.verdict.status for replay in replays)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    make_console().print(table, f"Of {len(replays)} nights: {tally}.")


def _rate(share: float | None) -> str:
    if share is None:
        return "-"
    if share < 1e-4:
        return "under 1 in 10,000"
    return f"{share:.0%} of runs" if share > 0.1 else f"1 in {float(f'{1 / share:.2g}'):,.0f}"
