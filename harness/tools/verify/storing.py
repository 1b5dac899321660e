"""Stores a verification, in a record made from that of its first run."""

import secrets
from datetime import UTC, datetime

from check_metrics import History, Verdict
from harness.execution.events import Notice
from harness.execution.session import Session
from harness.runs.record import verdict_fields
from harness.runs.store import StoreError, open_store
from harness.runs.verification import Verification
from harness.tools.compare.launching import Finished


def store(session: Session, verification: Verification, first_run: Finished | None) -> None:
    """The run may be from the cache, so the record gets an id and a time of its own."""
    if first_run is None:
        return
    own = {
        "id": secrets.token_hex(16),
        "started": datetime.now(UTC),
        "trigger": "verify",
        "overrides": [],  # Those of the one run say nothing of the others.
        "verification": verification,
        "comparison": None,
        "reproduce": verification.reproduce,
    }
    verdict = Verdict((verification.as_check(),))
    record = first_run.record.model_copy(update=verdict_fields(verdict) | own)
    try:
        open_store(session.project).save(record, History({}))
    except StoreError as error:
        session.listener(Notice(f"{error}\nThe finding stands.", "warning"))
