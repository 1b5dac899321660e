"""A verification's page: its causes, and its features against its controls."""

from harness.reports import verification_wording
from harness.reports.output import Output
from harness.reports.render import SIGNS, Sign, render
from harness.runs.record import RunRecord
from harness.runs.verification import Cell

_SIGNS = {
    "pass": SIGNS["pass"],
    "waived": Sign("cleared", "≈", "waived"),
    "fail": SIGNS["fail"],
    "incomplete": SIGNS["incomplete"],
    "none": Sign("none", "·", "no such cell"),
}


def write_verification_page(output: Output, record: RunRecord) -> None:
    verification = record.verification
    assert verification is not None
    cells = verification.cells
    explained = [cell for cell in cells if cell.outcome != "pass"]
    page = render(
        "verification.html",
        record=record,
        verification=verification,
        words=verification_wording,
        rows=verification.rows,
        controls=verification.controls,
        explained=sorted(explained, key=lambda cell: cell.status == "pass"),
        signs=_SIGNS,
        sign_of=_sign_of,
    )
    output.write(f"verifications/{record.id}.html", page)


def _sign_of(cell: Cell | None) -> Sign:
    return _SIGNS.get(cell.outcome if cell else "none", SIGNS["suspect"])
