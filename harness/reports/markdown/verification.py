"""A verification's details, in Markdown."""

from harness.reports import verification_wording as words
from harness.reports.markdown.text import ICONS, MAX_ROWS, code, table
from harness.runs.verification import Verification

CAUSES_SHOWN = 10


def verification_blocks(verification: Verification | None) -> list[str]:
    """Every cell is a code span, since an upload may hold any text."""
    if verification is None:
        return []
    rows = [
        [
            ICONS[cause.status],
            code(f"{cause.summary} {words.what_moved(cause.example)}"),
            code(words.extent(cause)),
            code(cause.example.reproduce),
        ]
        for cause in verification.causes[:CAUSES_SHOWN]
    ]
    blocks = [table(["", "Cause", "Cells", "Repeat one"], rows)] if rows else []
    remarks = [*verification.problems, *words.remarks(verification)][:MAX_ROWS]
    return blocks + ["\n".join(f"- {code(remark)}" for remark in remarks)] * bool(remarks)
