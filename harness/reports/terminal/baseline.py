"""A pinned baseline, for the terminal."""

from rich.console import Console

from check_metrics.english import counted
from check_metrics.table import plain, plain_table, say
from harness.recipe.layers import shown
from harness.runs.baselines.pinned import Level, Pinned


def print_baseline(console: Console, pinned: Pinned) -> None:
    about = pinned.about
    *earlier, now = about.revisions
    heading = f"{shown(pinned.path)}: {len(pinned.runs)} runs of {about.recipe} on {about.hardware}"
    say(console, heading, "bold")
    moves = {"From the last": earlier[-1], "From the first": earlier[0]} if earlier else {}
    table = plain_table("Metric", "Last tenth", "Deviation", *moves)
    for metric, level in now.levels.items():
        moved = [_move(revision.levels.get(metric), level) for revision in moves.values()]
        table.add_row(plain(metric), f"{level.mean:.4g}", f"{level.spread:.2g}", *moved)
    console.print(table)
    say(console, _contents(pinned))
    for revision in about.revisions:
        at = f" at {revision.commit[:9]}" if revision.commit else ""
        say(console, f"{revision.recorded}{at}: {revision.reason}", "dim")


def _contents(pinned: Pinned) -> str:
    whole = len(pinned.runs[0]) if pinned.runs else 0
    text = f"It holds {counted(whole, 'metric')} step by step"
    if pinned.others is None:
        return f"{text}. Pin it again to keep any others, which explain a red run."
    if pinned.others.blocks:
        text += f", and {len(pinned.others.blocks)} more as block means"
    if omitted := len(pinned.others.omitted):
        text += f". It leaves out {omitted} that some run lacks, or that do not fit"
    return f"{text}."


def _move(before: Level | None, now: Level) -> str:
    if before is None:
        return "new"
    shift = now.mean - before.mean
    return f"{shift:+.3g}" + (
        f" ({shift / before.spread:+.1f} deviations)" if before.spread else ""
    )
