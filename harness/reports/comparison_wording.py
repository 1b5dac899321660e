"""A comparison in words, for the terminal, Markdown and the page."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from check_metrics.english import counted
from harness.runs.comparison import Change, Comparison, Move, SeedDifference, SideFacts

MOVE_HEADINGS = ("Metric", "From step", "Stage", "Base", "Head", "Off by")
SEED_HEADINGS = ("Metric", "Base", "Head less base", "90% interval", "Margin", "Outcome")
COMMIT_HEADINGS = ("Changes training", "From step", "Stage", "First metric", "Subject")
MAX_NAMES = 8
_MAX_STRETCHES = 12


def headline(comparison: Comparison) -> str:
    """Starts with the finding's own word."""
    step, last = comparison.first_step, comparison.last_step
    metrics = counted(comparison.compared, "metric")
    match comparison.finding:
        case "identical":
            return f"identical: {metrics} agree bit for bit up to step {last}"
        case "rounding":
            return f"rounding: {metrics} agree to within rounding up to step {last}"
        case "unrepeatable":
            return f"unrepeatable from step {step}{_in_stage(comparison)}"
        case "changed" if comparison.weights_moved is False and comparison.moves:
            return f"changed at step {step}: only a logged figure moved, and the weights did not"
        case "changed":
            return f"changed at step {step}{_in_stage(comparison)}"
    return "not compared"


def side_text(side: SideFacts) -> str:
    code = "the working tree" if side.working_tree else (side.commit or "")[:10]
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
    size = f"{move.size:.1%}" if 0.001 <= move.size < 100 else f"{move.size:.1e}"
    base, head = (f"{value:.{digits}g}" for value in (move.base, move.head))
    return [move.metric, str(move.step), move.stage or "-", base, head, size]


def seed_row(one: SeedDifference) -> list[str]:
    interval = f"{one.low:+.3g} to {one.high:+.3g}"
    figures = [f"{one.base:.4g}", f"{one.difference:+.3g}", interval, f"{one.margin:.2g}"]
    return [f"{one.metric}, steps {one.first_step}-{one.last_step}", *figures, one.outcome]


def commit_row(change: Change) -> list[str]:
    where = [str(change.first_step), change.stage or "-", next(iter(change.metrics), "-")]
    return [change.commit[:10], *where, change.subject]


def remarks(comparison: Comparison) -> Iterator[str]:
    if comparison.came:
        yield f"Only the head logs {_some(comparison.came)}."
    if comparison.went:
        yield f"Only the base logs {_some(comparison.went)}."
    yield from comparison.notes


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


def _some(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMES
    return ", ".join(names[:MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
