"""A bisection, for the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table

from check_metrics.english import counted
from check_metrics.table import plain, plain_table, say
from harness.durations import format_duration
from harness.execution.cost import format_gpu_hours
from harness.recipe.layers import shown
from harness.reports.comparison_wording import COMMIT_HEADINGS, commit_row
from harness.tools.bisect.ends import MIN_RUNS_EACH
from harness.tools.bisect.question import Question
from harness.tools.bisect.result import Narrowed, Result, about_ends, percent
from harness.tools.bisect.search import Search
from harness.tools.bisect.spending import Account, CommitRun, Limits, Quote

MAX_VALUES_SHOWN = 6
MAX_SCORES_SHOWN = 3


def print_quote(
    console: Console, question: Question, quote: Quote, limits: Limits, account: Account
) -> None:
    good, bad = question.line[0], question.line[-1]
    name, count = question.plan.recipe.name, counted(question.commits, "commit")
    say(console, f"Bisecting {name} over {count} of {question.repository}", "bold")
    say(console, f"  good  {good}\n  bad   {bad}")
    if merges := sum(commit.is_merge for commit in question.line[1:]):
        say(console, f"Only first parents are searched, so each merge is one commit ({merges}).")
    if question.steps:
        short = f"{quote.short_runs} runs of {counted(question.steps, 'step')}"
        say(
            console,
            f"If the recipe is repeatable and one commit changes it, about {short} find it.",
        )
    typical = (
        f"Only seeds can show harm. A shift of three deviations takes about {quote.runs} full runs"
    )
    say(console, f"{typical}{_cost(quote, quote.runs)}.")
    budget = f"It stops at {counted(limits.runs, 'run')}"
    if limits.gpu_hours is not None:
        budget += f", or {format_gpu_hours(limits.gpu_hours)}"
    elif quote.uses_gpus and (most := quote.gpu_hours(limits.runs)) is not None:
        budget += f", which would be {format_gpu_hours(most)}"
    say(console, f"{budget}.")
    if account.ended or account.under_way:
        say(
            console,
            f"It resumes after {counted(account.runs, 'run')}, from {shown(question.folder)}. "
            "--fresh starts again.",
        )
    elif limits.affordable(account, quote) < quote.short_runs + 2 * MIN_RUNS_EACH:
        warning = f"That may not pay for the ends, which take at least {2 * MIN_RUNS_EACH} runs."
        say(console, warning, "yellow")


def quote_as_json(
    question: Question, quote: Quote, limits: Limits, account: Account
) -> dict[str, Any]:
    return {
        "culprit": None,
        "runs": account.runs,
        "recipe": question.plan.recipe.name,
        "good": question.line[0].sha,
        "bad": question.line[-1].sha,
        "commits": question.commits,
        "scores": [score.name for score in question.scores],
        "expected_runs": quote.runs,
        "expected_short_runs": quote.short_runs,
        "expected_gpu_hours": quote.gpu_hours(quote.runs),
        "max_runs": limits.runs,
        "max_gpu_hours": limits.gpu_hours,
    }


@dataclass(frozen=True)
class SearchPrinter:
    console: Console
    question: Question

    def narrowed(self, narrowed: Narrowed) -> None:
        if narrowed.note:
            say(self.console, f"{narrowed.note} Full runs at fresh seeds will search.", "bold")
        else:
            found = counted(len(narrowed.changes), "commit")
            say(
                self.console,
                f"Short runs found {found} that changed training. Seeds come next.",
                "bold",
            )

    def chose(self, search: Search) -> None:
        chosen = about_ends(search, search.worse[0].name)
        say(self.console, f"The bad end is worse. The search follows {chosen}.", "bold")

    def planned(self, search: Search, positions: Sequence[int]) -> None:
        line = f"Comparing the ends: {counted(len(positions), 'run')}."
        if span := search.span_so_far():
            commits = ", ".join(self.question.line[position].short for position in positions)
            left = counted(span.last - span.first + 1, "commit")
            line = f"It is among {left}, {percent(search.confidence)} sure. Next: {commits}"
        say(self.console, line, "bold")

    def ran(self, run: CommitRun) -> None:
        commit = next(commit for commit in self.question.line if commit.sha == run.commit)
        if run.outcome == "scored":
            scores = [f"{name} = {value:.4g}" for name, value in run.values.items()]
            more = len(scores) - MAX_SCORES_SHOWN
            shown_scores = "; ".join(scores[:MAX_SCORES_SHOWN]) + f"; and {more} more" * (more > 0)
            say(self.console, f"{commit.short}: {shown_scores}")
        else:
            what = "gave no score" if run.outcome == "failed" else "was lost"
            say(self.console, f"{commit.short} {what}. {run.reason}", "yellow")


def print_result(console: Console, question: Question, result: Result) -> None:
    if result.changes:
        table = plain_table(*COMMIT_HEADINGS)
        for change in result.changes:
            table.add_row(*map(plain, commit_row(change)))
        console.print("", table)
    if result.score:
        say(console, f"\nScore: {result.score}")
        console.print(_table(question, result, result.score))
    console.print()
    say(console, result.message, "bold green" if result.culprit else "bold yellow")
    for note in result.notes:
        say(console, note)
    if result.also_moved:
        say(console, "\n  ".join(["These seem to have moved too:", *result.also_moved]), "dim")
    spent = f", {format_gpu_hours(result.gpu_hours)}" if question.plan.job.gpus else ""
    say(console, f"{counted(result.runs, 'run')}{spent}. See {shown(question.folder)}.", "dim")


def _table(question: Question, result: Result, score: str) -> Table:
    """The commits that were tried, and those that may be the culprit, oldest first."""
    chances = {candidate.commit: candidate.probability for candidate in result.candidates}
    tried = {run.commit for run in result.probes}
    table = plain_table("Commit", "Score of each run", "Chance of being first bad", "Subject")
    for commit in question.line:
        if commit.sha not in tried and commit.sha not in chances:
            continue
        own = (r.values for r in result.probes if r.commit == commit.sha and r.outcome == "scored")
        scores = _listed([values[score] for values in own if score in values])
        cells = (
            commit.short,
            "skipped" if commit.sha in result.skipped else scores,
            percent(chances[commit.sha]) if commit.sha in chances else "",
            commit.subject,
        )
        table.add_row(*map(plain, cells), style="bold" if commit.sha == result.culprit else None)
    return table


def _cost(quote: Quote, runs: int) -> str:
    hours = quote.gpu_hours(runs)
    if hours is None:
        return ". Their GPU-hours are unknown: the recipe has no past run and no timeout"
    cost = format_gpu_hours(hours)
    if quote.each is None:
        return f": {cost}"
    time = format_duration(quote.each.seconds)
    if quote.each.basis == "timeout":
        return f": {cost}, with each counted at its timeout, {time}"
    return f": {cost}, with each counted at the {time} that past runs took"


def _listed(values: list[float]) -> str:
    listed = " ".join(f"{value:.4g}" for value in values[:MAX_VALUES_SHOWN])
    more = len(values) - MAX_VALUES_SHOWN
    return listed + (f" and {more} more" if more > 0 else "")
