"""The page of audits: faults by recipes, and what each check catches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from check_metrics import ConvergeError
from harness.recipe.project import Project
from harness.reports.audit_view import MEANINGS, AuditView, comparison_text, harmless_status
from harness.reports.output import Output, page_name
from harness.reports.render import SIGNS, Sign, render
from harness.tools.audit.stored import own_results

# With more recipes than this, a fault lists its recipes, in place of a column for each.
MAX_WIDE_COLUMNS = 6
_NO_RECIPES_NAME = "audit\n"
_SIGNS = {
    "caught": SIGNS["pass"],
    "missed": SIGNS["fail"],
    "suspect": SIGNS["suspect"],
    "incomplete": SIGNS["incomplete"],
    "unproven": Sign("incomplete", "=", ""),
    "crashed": SIGNS["infra"],
    "invalid": SIGNS["infra"],
    "not applied": Sign("none", "∅", ""),
    "not run": SIGNS["none"],
}


@dataclass(frozen=True)
class Audits:
    """`error` is why they could not be read, which must not cost anyone the morning page."""

    views: Sequence[AuditView] = ()
    error: str | None = None
    # Named and placed as generated pages are, so that it is removed once there is no audit.
    page: str = f"recipes/{page_name(_NO_RECIPES_NAME)}"


def audits_of(project: Project) -> Audits:
    """Bundled results are left out: they say nothing of this project's recipes."""
    try:
        return Audits([AuditView(result) for result in own_results(project)])
    except ConvergeError as error:
        return Audits(error=str(error))


def write_audit_page(output: Output, audits: Audits) -> None:
    if audits.views:
        page = render(
            "audit.html",
            views=audits.views,
            signs={word: sign._replace(word=word) for word, sign in _SIGNS.items()},
            meanings=MEANINGS,
            comparison_text=comparison_text,
            harmless_status=harmless_status,
            max_wide_columns=MAX_WIDE_COLUMNS,
            is_link=re.compile(r"https?://\S+").fullmatch,
        )
        output.write(audits.page, page)
