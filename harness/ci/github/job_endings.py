"""Asks GitHub which of a plan's jobs it stopped, and why."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from harness.ci.nightly.plan import Ending, Plan, job_name_prefix

if TYPE_CHECKING:
    from harness.ci.github.api import Repository

# GitHub's clock for a job's limit starts a little before the job's recorded start.
_LIMIT_SLACK_SECONDS = 30


def endings_of(plan: Plan, repository: "Repository", run_id: int) -> dict[int, Ending]:
    """By job number. If GitHub does not say, a stopped job is still incomplete."""
    from harness.ci.github.api import ApiError

    try:
        ends = repository.job_ends(run_id)
    except ApiError:
        return {}
    endings: dict[int, Ending] = {}
    for job in plan.jobs:
        for end in ends:
            stopped = end.conclusion in ("cancelled", "timed_out")
            if stopped and end.name.startswith(job_name_prefix(job)):
                # A job that reaches its timeout-minutes is reported as cancelled.
                late = end.seconds >= job.limit_minutes * 60 - _LIMIT_SLACK_SECONDS
                timed_out = late or end.conclusion == "timed_out"
                endings[job.number] = "timed out" if timed_out else "cancelled"
    return endings


def endings_in_this_workflow(plan: Plan) -> dict[int, Ending]:
    """Empty outside GitHub Actions, or without a token."""
    names = ("GITHUB_REPOSITORY", "GITHUB_TOKEN", "GITHUB_API_URL")
    where, run_id = (
        [os.environ.get(name, "") for name in names],
        os.environ.get("GITHUB_RUN_ID", ""),
    )
    if not (all(where) and run_id.isdecimal() and find_spec("githubkit")):
        return {}
    from harness.ci.github.api import Repository

    return endings_of(plan, Repository(*where), int(run_id))
