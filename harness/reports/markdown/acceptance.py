"""What accepting a change does, as the description of its pull request."""

from collections.abc import Sequence

from check_metrics.baseline.file import Move
from check_metrics.english import counted
from check_metrics.language.windows import describe_span
from harness.durations import format_duration
from harness.execution.cost import format_gpu_hours
from harness.recipe.layers import shown
from harness.reports.markdown.text import code, name, table, within
from harness.tools.baseline.renewal import Renewal

MAX_MOVES, MAX_LISTED = 8, 20
# A pull request's description holds 65,536 characters.
MAX_BYTES = 60_000
_FAR = 1000  # deviations; only a metric that has no spread between seeds gets there


def acceptance_summary(changes: Sequence[Renewal], reason: str | None, dry_run: bool) -> str:
    renewed = [change for change in changes if change.action in ("pin", "restart")]
    fit = [change for change in changes if change.status == "pass"]
    verbs = ("Accepted", "Would accept") if fit else ("Did not accept", "Would not accept")
    blocks = [f"## {verbs[dry_run]} a change to training"]
    blocks += [f"Reason: {code(reason)}"] if reason else []
    blocks += _about_commits(changes)
    if dry_run:
        blocks.append(_cost(renewed))
    blocks += _refusals(changes)
    for action, remark in (
        ("keep", "The baseline still holds"),
        ("commit", "There is no baseline"),
    ):
        if recipes := [name(c.plan.recipe.name) for c in fit if c.action == action]:
            blocks.append(f"{remark}, so only the commit is recorded: {_listed(recipes)}.")
    if renewed:
        headings = ["Recipe", "Baseline", "Runs reused", "To launch" if dry_run else "Launched"]
        rows = [_row(change, dry_run) for change in renewed]
        blocks.append(table([*headings, "Largest move"], rows))
    if any(change.moves for change in renewed):
        blocks.append(
            "Each metric is shown over the steps at which it moved furthest, in standard "
            "deviations between the old baseline's seeds."
        )
    blocks += filter(None, map(_details, renewed))
    if files := [code(shown(path)) for change in changes for path in change.written]:
        blocks.append(f"Files to commit: {_listed(files)}.")
    return within(MAX_BYTES, blocks, "The rest is left out. `--json` gives all of it.")


def _about_commits(changes: Sequence[Renewal]) -> list[str]:
    commits = dict.fromkeys(change.commit[:12] for change in changes if change.commit)
    blocks = [f"Commit: {', '.join(commits)}"] if commits else []
    if any(
        change.accepts and change.accepts.checkout.commit and not change.commit
        for change in changes
    ):
        blocks.append(
            "The working tree has uncommitted changes, so no commit is recorded. Commit them and "
            "run `converge accept` again, which records the commit and launches nothing."
        )
    elif not commits:
        blocks.append("This is not a git repository, so no commit is recorded.")
    if count := sum(change.red_elsewhere for change in changes if change.to_launch):
        blocks.append(
            f"Not reused: {counted(count, 'red run')} on other commits. If nothing else has "
            "altered training since the intended change, name its commit with `--since`."
        )
    return blocks


def _cost(changes: Sequence[Renewal]) -> str:
    short = [change for change in changes if change.to_launch]
    if not short:
        return "Cost: no run has to be launched."
    known = [(change.to_launch, change.each_costs) for change in short if change.each_costs]
    line = f"Cost: {counted(sum(change.to_launch for change in short), 'run')}"
    if known:
        bound = "at most" if any(each.basis == "timeout" for _, each in known) else "about"
        seconds = sum(count * each.seconds for count, each in known)
        hours = sum(count * each.gpu_hours for count, each in known)
        line += (
            f", {bound} {format_duration(seconds)} one after another and {format_gpu_hours(hours)}"
        )
    unknown = len(short) - len(known)
    return f"{line}." + f" Not counted, having no past run or timeout: {unknown}." * bool(unknown)


def _refusals(changes: Sequence[Renewal]) -> list[str]:
    lines = [
        f"- {name(change.plan.recipe.name)}: {code(' '.join(change.problems[:2]))}"
        for change in changes
        if change.status != "pass"
    ]
    return ["**Not accepted:**\n\n" + "\n".join(lines)] if lines else []


def _row(change: Renewal, dry_run: bool) -> list[str]:
    outcome = "rolling, started afresh" if change.action == "restart" else "replaced"
    outcome = "new" if change.action == "pin" and change.old is None else outcome
    largest = max(change.moves, key=lambda move: abs(move.deviations), default=None)
    return [
        name(change.plan.recipe.name),
        outcome if change.status == "pass" else "not accepted",
        str(change.reused),
        str(change.to_launch if dry_run else len(change.runs) - change.reused),
        f"{code(largest.metric)} {_deviations(largest)} deviations" if largest else "-",
    ]


def _details(change: Renewal) -> str:
    blocks = [f"The recipe changed: {_listed(list(map(code, change.edits)))}."] * bool(change.edits)
    rows = [
        [
            code(move.metric),
            describe_span(move.first_step, move.last_step).partition(" ")[2],
            f"{move.before:.4g}",
            f"{move.after:.4g}",
            _deviations(move),
        ]
        for move in change.moves
    ]
    if rows:
        blocks.append(table(["Metric", "Steps", "Before", "After", "Deviations"], rows[:MAX_MOVES]))
    if more := rows[MAX_MOVES:]:
        blocks.append(f"Also: {_listed([row[0] for row in more])}.")
    blocks += [f"Warning: {code(warning)}" for warning in change.health.warnings]
    return "\n\n".join([f"### {name(change.plan.recipe.name)}", *blocks]) if blocks else ""


def _deviations(move: Move) -> str:
    if abs(move.deviations) < _FAR:
        return f"{move.deviations:+.1f}"
    return f"over +{_FAR}" if move.deviations > 0 else f"under -{_FAR}"


def _listed(items: Sequence[str]) -> str:
    more = len(items) - MAX_LISTED
    return ", ".join(items[:MAX_LISTED]) + f" and {more} more" * (more > 0)
