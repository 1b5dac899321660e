"""A comparison in words, for the terminal, Markdown and the page."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from check_metrics.english import counted, some
from harness.reports.cost_wording import bump, cost_headline, cost_remarks, package_remarks
from harness.runs.comparison import (
    Change,
    Comparison,
    Move,
    SavedDifference,
    SeedDifference,
    SideFacts,
)

MOVE_HEADINGS = ("Metric", "From step", "Stage", "Base", "Head", "Off by")
SEED_HEADINGS = ("Metric", "Base", "Head less base", "90% interval", "Margin", "Outcome")
SAVED_HEADINGS = ("Saved file", "Value", "Difference")
COMMIT_HEADINGS = ("Changes training", "From step", "Stage", "First metric", "Subject")
_MAX_STRETCHES = 12


def headline(comparison: Comparison) -> str:
    """Starts with the finding's own word, unless the code is not what changed."""
    if comparison.since_stored:
        module = comparison.where and comparison.where.module
        place = f" in `{module}`" if module else _in_stage(comparison)
        bumps = some([bump(package) for package in comparison.packages])
        return f"same code; {bumps}; changed at step {comparison.first_step}{place}"
    under = f", with {comparison.feature} on" if comparison.feature and not comparison else ""
    agrees = comparison.finding in ("identical", "rounding")
    if agrees and comparison.status == "incomplete" and comparison.change_ran is False:
        under += ", but none of the change ran"
    return _finding(comparison) + under + cost_headline(comparison)


def _finding(comparison: Comparison) -> str:
    step, last = comparison.first_step, comparison.last_step
    metrics = counted(comparison.compared, "metric")
    others = {"parameter": comparison.parameters, "saved file": comparison.saved_files}
    *most, final = metrics, *(counted(count, noun) for noun, count in others.items() if count)
    metrics = " and ".join(filter(None, [", ".join(most), final]))
    agree = "agrees" if comparison.compared == 1 and not most else "agree"
    match comparison.finding:
        case "identical":
            how = "in every printed digit" if comparison.as_printed else "bit for bit"
            return f"identical: {metrics} {agree} {how} up to step {last}"
        case "rounding":
            return f"rounding: {metrics} {agree} to within rounding up to step {last}"
        case "unrepeatable":
            return f"unrepeatable from step {step}{_in_stage(comparison)}"
        case "changed" if comparison.saved:
            return f"changed: training agrees up to step {last}, but what it saved does not"
        case "changed" if comparison.weights_moved is False and comparison.moves:
            return f"changed at step {step}: only a logged figure moved, and the tensors agree"
        case "changed":
            return f"changed at step {step}{_in_stage(comparison)}"
    return "nothing to compare" if comparison.same_sides else "not compared"


def what_moved(comparison: Comparison) -> list[str]:
    """What the probe saw move first, where, and the changed lines that ran there."""
    sentences, where = list(comparison.causes), comparison.where
    if where and any(where.ranks):
        ranks = some([str(rank) for rank in where.ranks], most=8)
        sentences.append(f"That is on rank{'s' * (len(where.ranks) > 1)} {ranks}.")
    if where and where.lines:
        places = [f"{name}:{line_ranges(lines)}" for name, lines in where.lines.items()]
        sentences.append(f"Changed lines that ran: {some(places, '; ')}.")
    return sentences


def sides_text(comparison: Comparison) -> str:
    base, head = side_text(comparison.base), side_text(comparison.head)
    return f"Base: {base}. Head: {head}. Seed {comparison.seed}."


def next_step(comparison: Comparison) -> str | None:
    """What to do about a failure. The problems of any other result say that themselves."""
    if comparison.status != "fail":
        return None
    if comparison.since_stored:
        return "Pin the package that changed it, or accept the change with `converge accept`."
    if comparison.cost.fails:
        return "If that is meant, add --no-cost, or raise compare.cost_margin in the recipe."
    if comparison.saved:
        return "If that is meant, list 'saved/FILE' or 'saved/FILE:KEY' under compare.ignore."
    if comparison.weights_moved is False and comparison.metrics and not comparison.pairs:
        return f"If that is meant, list {some(comparison.metrics)} under compare.ignore."
    if comparison.pairs or comparison.expect != "same":
        return "Mend the change, or accept it with `converge accept` once it is merged."
    return "If the change is meant to alter training, add --expect no-worse."


def side_text(side: SideFacts) -> str:
    code = (side.commit or "")[:10] or "the working tree"
    code += " and uncommitted edits" * bool(side.commit and side.is_edited)
    return " with ".join(filter(None, [code, ", ".join(side.overrides)]))


def move_headings(comparison: Comparison) -> Sequence[str]:
    if comparison.finding == "unrepeatable":
        return [heading.replace("Head", "Base again") for heading in MOVE_HEADINGS]
    return MOVE_HEADINGS


def move_row(move: Move) -> list[str]:
    # With as many digits as it takes to show the difference.
    digits = next(
        (n for n in range(5, 17) if f"{move.base:.{n - 1}g}" != f"{move.head:.{n - 1}g}"), 17
    )
    size = f"{move.size:.1%}" if move.size >= 0.001 else f"{100 * move.size:.2g}%"
    if move.size >= 100:
        size = f"{move.size:.3g} times" if math.isfinite(move.size) else "-"
    base, head = (f"{value:.{digits}g}" for value in (move.base, move.head))
    return [move.metric, str(move.step), move.stage or "-", base, head, size]


def saved_row(one: SavedDifference) -> list[str]:
    return [one.file, one.key or "-", one.how]


def seed_row(one: SeedDifference) -> list[str]:
    interval = f"{one.low:+.3g} to {one.high:+.3g}"
    figures = [f"{one.base:.4g}", f"{one.difference:+.3g}", interval, f"{one.margin:.2g}"]
    return [f"{one.metric}, steps {one.first_step}-{one.last_step}", *figures, one.outcome]


def commit_row(change: Change) -> list[str]:
    where = [str(change.first_step), change.stage or "-", next(iter(change.metrics), "-")]
    return [change.commit[:10], *where, change.subject]


def remarks(comparison: Comparison) -> Iterator[str]:
    if comparison.came:
        yield f"Only the head logs {some(comparison.came)}."
    if comparison.went:
        yield f"Only the base logs {some(comparison.went)}."
    yield from package_remarks(comparison)
    yield from cost_remarks(comparison)
    yield from comparison.notes
    for name, conditions in comparison.guards.items():
        yield f"Changed lines of {name} run only if {'; or if '.join(conditions)}."


def unseen(comparison: Comparison) -> list[str]:
    """What a result that is not red does not vouch for. The lines that never ran are apart."""
    return [f"Not seen: {line}" for line in comparison.unseen if comparison.status != "fail"]


def coverage_summary(comparison: Comparison) -> str:
    lines = counted(comparison.lines_not_executed, "changed line")
    return f"The head's run never executed {lines}, so the finding does not cover:"


def line_ranges(lines: Sequence[int]) -> str:
    """As in 3-5, 9."""
    groups = groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0])
    stretches = [[line for _, line in group] for _, group in groups]
    texts = [f"{one[0]}-{one[-1]}" if len(one) > 1 else str(one[0]) for one in stretches]
    return ", ".join(texts[:_MAX_STRETCHES]) + ", ..." * (len(texts) > _MAX_STRETCHES)


def _in_stage(comparison: Comparison) -> str:
    return f", first in the {comparison.stage} stage" if comparison.stage else ""
