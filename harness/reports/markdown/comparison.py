"""A comparison's details, in Markdown."""

from harness.reports import comparison_wording as words
from harness.reports.cost_wording import COST_HEADINGS, PACKAGE_HEADINGS, cost_rows, package_rows
from harness.reports.markdown.text import MAX_ROWS, code, table
from harness.runs.comparison import Comparison

ROWS_SHOWN = 10


def comparison_blocks(comparison: Comparison | None) -> list[str]:
    """Every cell is a code span, since an upload may hold any text."""
    if comparison is None:
        return []
    moved = "\n".join(f"- {code(sentence)}" for sentence in words.what_moved(comparison))
    blocks = [moved] if moved else []
    for headings, rows in (
        (words.move_headings(comparison), map(words.move_row, comparison.moves[:ROWS_SHOWN])),
        (words.SAVED_HEADINGS, map(words.saved_row, comparison.saved[:ROWS_SHOWN])),
        (words.SEED_HEADINGS, map(words.seed_row, comparison.differences[:ROWS_SHOWN])),
        (PACKAGE_HEADINGS, [*package_rows(comparison)][:ROWS_SHOWN]),
        (COST_HEADINGS, cost_rows(comparison)),
        (words.COMMIT_HEADINGS, map(words.commit_row, comparison.commits[:ROWS_SHOWN])),
    ):
        if cells := [list(map(code, row)) for row in rows]:
            blocks.append(table(headings, cells))
    remarks = [comparison.seeds_say, *comparison.problems, *words.remarks(comparison)]
    remarks += [*words.unseen(comparison), words.next_step(comparison)]
    remarks += [words.sides_text(comparison)] * bool(comparison.base.commit)
    if lines := [f"- {code(remark)}" for remark in remarks[:MAX_ROWS] if remark]:
        blocks.append("\n".join(lines))
    if comparison.not_executed:
        files = list(comparison.not_executed.items())[:MAX_ROWS]
        lines = [f"- {code(name)}: {words.line_ranges(numbers)}" for name, numbers in files]
        blocks.append("\n".join([words.coverage_summary(comparison), *lines]))
    if comparison.reproduce:
        blocks.append(f"Reproduce the comparison: {code(comparison.reproduce)}")
    return blocks
