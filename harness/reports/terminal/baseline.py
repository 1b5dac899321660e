"""A pinned baseline, for the terminal."""

from rich.console import Console

from check_metrics.baseline.file import Move
from check_metrics.english import counted
from check_metrics.language.windows import describe_span
from check_metrics.table import plain, plain_table, say
from harness.recipe.layers import shown
from harness.reports.terminal.run import print_attempts
from harness.runs.baselines.pinned import Level, Pinned
from harness.tools.baseline.renewal import Renewal


def print_renewal(results: Console, errors: Console, renewal: Renewal) -> None:
    for line in dict.fromkeys(renewal.health.warnings + renewal.health.faults):
        say(errors, line, "yellow")
    if renewal.pinned:
        print_baseline(results, renewal.pinned)
    elif renewal.broken:
        print_attempts(errors, renewal.broken.records)
        say(
            errors,
            f"{renewal.plan.recipe.name}: A seed did not finish, so no baseline was written.",
        )
    else:
        say(
            errors,
            f"{renewal.plan.recipe.name}: These runs are not fit, so no baseline was written.",
        )


def print_baseline(console: Console, pinned: Pinned) -> None:
    about = pinned.about
    *earlier, now = about.revisions
    heading = f"{shown(pinned.path)}: {len(pinned.runs)} runs of {about.recipe} on {about.hardware}"
    say(console, heading, "bold")
    moves = (
        {"From the last": earlier[-1], "Last tenth from the first": earlier[0]} if earlier else {}
    )
    furthest = {move.metric: move for move in now.moves}
    table = plain_table("Metric", "Last tenth", "Deviation", *moves)
    for metric, level in now.levels.items():
        moved = [_level_move(revision.levels.get(metric), level) for revision in moves.values()]
        if moved and metric in furthest:
            moved[0] = _move(furthest.pop(metric))
        table.add_row(plain(metric), f"{level.mean:.4g}", f"{level.spread:.2g}", *moved)
    for metric, move in furthest.items():
        table.add_row(plain(metric), "", "", _move(move))
    console.print(table)
    say(console, _contents(pinned))
    for revision in about.revisions:
        at = f" at {revision.commit[:9]}" if revision.commit else ""
        say(console, f"{revision.recorded}{at}: {revision.reason}", "dim")


def _contents(pinned: Pinned) -> str:
    whole = len(pinned.runs[0]) if pinned.runs else 0
    text = f"It holds {counted(whole, 'metric')} step by step"
    if pinned.summary is None:
        return f"{text}. Pin it again to keep any others, which explain a red run."
    if pinned.summary.blocks:
        text += f", and {len(pinned.summary.blocks)} more as block means"
    if omitted := len(pinned.summary.omitted):
        text += f". It leaves out {omitted} that some run lacks, or that do not fit"
    return f"{text}."


def _move(move: Move) -> str:
    where = "" if move.at_the_end else f" at {describe_span(move.first_step, move.last_step)}"
    return f"{move.after - move.before:+.3g} ({move.deviations:+.1f} deviations){where}"


def _level_move(before: Level | None, now: Level) -> str:
    if before is None:
        return "new"
    shift = now.mean - before.mean
    return f"{shift:+.3g}" + (
        f" ({shift / before.spread:+.1f} deviations)" if before.spread else ""
    )
