"""How to find the commit between a good run and a bad one."""

import shlex

from harness.runs.changes import PackageChange, changed_packages
from harness.runs.record import RunRecord

__all__ = ["PackageChange", "bisect_command", "changed_packages"]


def bisect_command(good: RunRecord, bad: RunRecord, *options: str) -> str | None:
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return None
    ends = ["--good", good.commit, "--bad", bad.commit]
    overrides = [word for override in bad.overrides for word in ("--set", override)]
    return shlex.join(["converge", "bisect", bad.recipe, *ends, *overrides, *options])
