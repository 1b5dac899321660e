"""Puts a plan's recipes into jobs that keep to GitHub's limits, the longest job first."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from harness.ci.nightly.plan import SETUP_MINUTES, Entry, Job
from harness.recipe.discovery import SITE_FILE
from harness.recipe.site import Site

# GitHub's limits.
MAX_JOBS = 256  # in one matrix
MAX_MINUTES = 5 * 24 * 60  # for a job on a self-hosted runner
MAX_HOSTED_MINUTES = 6 * 60
MAX_WAIT_HOURS = 24  # for a self-hosted runner
_SAFE_WAIT_SECONDS = 0.75 * MAX_WAIT_HOURS * 3600  # since an estimate may be too low

_Group = list[Entry]


def pack(entries: Sequence[Entry], site: Site) -> tuple[list[Job], list[str]]:
    """Returns the jobs, and a warning for each limit that they may still meet."""
    runners = {runner.label: runner for runner in site.runners}
    queues: dict[str, list[_Group]] = defaultdict(list)
    for entry in entries:
        queues[entry.runner or ""].append([entry])
    warnings = []
    for label, queue in queues.items():
        runner, lengths = runners[label], sorted(map(_expected_seconds, queue))
        if runner.is_hosted:
            warnings += [_too_long(entry) for (entry,) in queue if _outlasts_a_hosted_job(entry)]
        # The last job to start is the shortest, and waits for all the others.
        elif sum(lengths[1:]) / (runner.count or 1) > _SAFE_WAIT_SECONDS:
            if runner.count:
                queue[:] = _shared_out(queue, runner.count)
            else:
                warnings.append(_may_wait(label, sum(lengths)))
    # Past the limit, the two shortest jobs of the busiest runner become one.
    for _ in range(sum(map(len, queues.values())) - MAX_JOBS):
        queue = max(queues.values(), key=len)
        queue.sort(key=lambda group: (_length(group), len(group)))
        queue[:2] = [[entry for group in queue[:2] for entry in group]]
    groups = [(runners[label], group) for label, queue in queues.items() for group in queue]
    groups.sort(key=lambda pair: -_length(pair[1]))
    jobs = [
        Job(
            number=number,
            runner=runner.label,
            limit_minutes=min(
                SETUP_MINUTES + sum(entry.limit_minutes for entry in group),
                MAX_HOSTED_MINUTES if runner.is_hosted else MAX_MINUTES,
            ),
            entries=[entry.number for entry in group],
            launcher=runner.launcher_on(site.launcher),
            folder=runner.folder,
            python=runner.python,
        )
        for number, (runner, group) in enumerate(groups, start=1)
    ]
    return jobs, warnings


def _length(group: _Group) -> float:
    return sum(math.inf if entry.seconds is None else entry.seconds for entry in group)


def _expected_seconds(group: _Group) -> float:
    return sum(e.limit_minutes * 60 if e.seconds is None else e.seconds for e in group)


def _shared_out(queue: list[_Group], count: int) -> list[_Group]:
    """One job for each runner, so that none waits. Each recipe goes to the emptiest."""
    jobs: list[tuple[float, int, _Group]] = [(0, n, []) for n in range(min(count, len(queue)))]
    for group in sorted(queue, key=_expected_seconds, reverse=True):
        seconds, number, held = jobs[0]
        heapq.heapreplace(jobs, (seconds + _expected_seconds(group), number, held + group))
    return [held for _, _, held in jobs if held]


def _outlasts_a_hosted_job(entry: Entry) -> bool:
    return (entry.seconds or 0) / 60 > MAX_HOSTED_MINUTES - SETUP_MINUTES


def _too_long(entry: Entry) -> str:
    return (
        f"{entry.recipe} may take {(entry.seconds or 0) / 3600:.1f} hours, and GitHub stops a job "
        f"on {entry.runner} after {MAX_HOSTED_MINUTES // 60}. Shorten it, or give it a self-hosted "
        "runner."
    )


def _may_wait(label: str, seconds: float) -> str:
    return (
        f"The jobs for {label} add up to {seconds / 3600:.0f} hours, and GitHub cancels a job that "
        f"has waited {MAX_WAIT_HOURS} for a runner. Give that runner's `count` in {SITE_FILE}."
    )
