"""Why a run is red, in words that are the same for runs that went wrong in the same way."""

import re
from collections import Counter
from collections.abc import Sequence

from check_metrics.verdict import CheckResult
from harness.runs.comparison import CHECK as COMPARISON_CHECK
from harness.runs.record import RunRecord
from harness.runs.store.rows import is_suite_test
from harness.runs.verification import CHECK as VERIFICATION_CHECK

_MAX_LENGTH = 160
# Only a planned night makes these checks, and their names do not read as a subject.
_OF_SHORT_RUNS = {
    COMPARISON_CHECK: "training changed",
    VERIFICATION_CHECK: "a control does not hold",
}
_EXCEPTION = "exception: "
# Ranks, sizes, addresses and run folders differ between runs that died of one thing.
_PARTICULARS = re.compile(r"(?<!\w)/[^\s'\"]+|\b0x[0-9a-f]+|(?<![\w.])\d+(?:\.\d+)*")


def causes_of(record: RunRecord) -> list[str]:
    """Each thing that could be blamed. There are none for a pass."""
    if record.status == "pass":
        return []
    deciding = [c for c in record.checks if c.status == record.status and not c.advisory]
    if record.status != "incomplete":
        verb = "failed its check" if record.status == "fail" else "looks worse than its baseline"
        found = [_OF_SHORT_RUNS.get(c.check) or f"{_subject(c)} {verb}" for c in deciding]
    elif record.cause:
        found = [_with_message(record.cause, [*record.log_tail, *record.problems])]
    else:
        reasons = record.problems[:1] or [check.message for check in deciding]
        found = [_general(reason.partition(". ")[0].rstrip(".")) for reason in reasons if reason]
    return list(dict.fromkeys(found)) or [record.status]


def checks_gone(red: RunRecord, green: RunRecord) -> list[str]:
    """What `red` broke, and `green` was not held to: it was edited, removed or made advisory."""
    held = {check.check for check in green.checks if not check.advisory}
    held |= set() if green.night else set(_OF_SHORT_RUNS)
    # After a crash every check lacks its evidence, and none is to blame.
    broken = ("fail", "suspect") if red.problems else ("fail", "suspect", "incomplete")
    names = (check.check for check in red.checks if check.status in broken and not check.advisory)
    # A suite's test is listed only while it fails.
    return [name for name in names if name not in held and not is_suite_test(name)]


def shared_causes(candidates: Sequence[Sequence[str]]) -> list[str]:
    """For each run, the one of its causes that the most runs have."""
    counts = Counter(cause for causes in candidates for cause in causes)
    return [max(causes, key=counts.__getitem__, default="") for causes in candidates]


def _subject(check: CheckResult) -> str:
    return check.readings[0].metric if check.readings else _metric_named_in(check.check)


def _metric_named_in(text: str) -> str:
    named = re.search(r"""data\[(["'])(.*?)\1\]""", text)
    return named[2] if named else text


def _with_message(cause: str, lines: Sequence[str]) -> str:
    """The type of an exception is too coarse: two RuntimeErrors are seldom one bug."""
    if not cause.startswith(_EXCEPTION):
        return cause
    raised = re.compile(rf"\b{re.escape(cause.removeprefix(_EXCEPTION))}: .*")
    found = next(filter(None, map(raised.search, reversed(lines))), None)
    return _general(found[0]) if found else cause


def _general(text: str) -> str:
    return _PARTICULARS.sub("…", text)[:_MAX_LENGTH]
