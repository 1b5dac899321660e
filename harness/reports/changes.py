"""Commands to paste: one repeats a run, and one finds the commit between two runs."""

import shlex

from harness.runs.comparison import CHECK as COMPARISON_CHECK
from harness.runs.record import RunRecord
from harness.runs.verification import CHECK as VERIFICATION_CHECK


def command_that_shows(record: RunRecord) -> str:
    """A night that only its short runs turned red would pass if its full run were repeated."""
    red = {check.check for check in record.checks if check.status != "pass" and not check.advisory}
    if not record.problems and red <= {COMPARISON_CHECK, VERIFICATION_CHECK}:
        for short in (record.comparison, record.verification):
            if short is not None and short.status != "pass" and short.reproduce:
                return short.reproduce
    return record.reproduce


def reproduce_command(record: RunRecord) -> str:
    """For a reader whose checkout has moved on since the run."""
    command = command_that_shows(record)
    if not record.commit:
        return command
    return f"git switch --detach {shlex.quote(record.commit[:12])} && {command}"


def bisect_command(good: RunRecord, bad: RunRecord, *options: str) -> str | None:
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return None
    ends = ["--good", good.commit, "--bad", bad.commit]
    overrides = [word for override in bad.overrides for word in ("--set", override)]
    return shlex.join(["converge", "bisect", bad.recipe, *ends, *overrides, *options])
