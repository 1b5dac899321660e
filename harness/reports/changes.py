"""Commands to paste: one repeats a run, and one finds the commit between two runs."""

import shlex

from harness.runs.record import RunRecord


def reproduce_command(record: RunRecord) -> str:
    """For a reader whose checkout has moved on since the run."""
    if not record.commit:
        return record.reproduce
    return f"git switch --detach {shlex.quote(record.commit[:12])} && {record.reproduce}"


def bisect_command(good: RunRecord, bad: RunRecord, *options: str) -> str | None:
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return None
    ends = ["--good", good.commit, "--bad", bad.commit]
    overrides = [word for override in bad.overrides for word in ("--set", override)]
    return shlex.join(["converge", "bisect", bad.recipe, *ends, *overrides, *options])
