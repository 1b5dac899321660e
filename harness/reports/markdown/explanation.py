"""An explanation in GitHub's Markdown, for the job's summary and the bot's reply."""

from collections.abc import Iterator

from harness.reports import wording
from harness.reports.markdown.text import code, table
from harness.runs.explanation import Explanation

MAX_ROWS = 10


def explanation_line(explanation: Explanation | None) -> str:
    """Empty where there was nothing to compare."""
    if explanation is None or not wording.says_something(explanation):
        return ""
    return wording.line_of(explanation, _quoted)


def explanation_blocks(explanation: Explanation | None) -> Iterator[str]:
    if explanation is None:
        return
    yield wording.line_of(explanation, _quoted)
    if rows := wording.rows_of(explanation):
        shown = (row._replace(metric=_quoted(row.metric)) for row in rows[:MAX_ROWS])
        yield table(wording.HEADINGS, shown)
    if len(rows) > MAX_ROWS:
        yield f"And {len(rows) - MAX_ROWS} more, which `converge explain` lists."
    if remarks := wording.remarks_of(explanation):
        yield "\n".join(f"- {code(remark)}" for remark in remarks)


def _quoted(text: str) -> str:
    return code(wording.on_one_line(text))
