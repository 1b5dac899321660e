"""The ways in which a job ends, under the fixed labels that a run's record holds."""

import signal
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from harness.durations import format_duration
from harness.launchers.base import Job, JobState

CRASHED = "crashed"
KILLED = "killed"
OUT_OF_MEMORY = "out of memory"
NCCL = "NCCL"
NOT_STARTED = "not started"
TIMEOUT = "timeout"
STALLED = "stalled"
STOPPED_EARLY = "stopped early"
STILL_WRITING = "still writing"
NO_METRICS = "no metrics"
CANCELLED = "cancelled"
INTERRUPTED = "interrupted"
CANNOT_RUN = "cannot run here"
PREEMPTED = "preempted"
NODE_LOST = "node lost"
VANISHED = "vanished"

# These say nothing about the commit, so they alone are worth a retry.
INFRASTRUCTURE = frozenset({PREEMPTED, NODE_LOST, VANISHED})


def ended(cause: str, failure: str, seconds: float = 0.0) -> JobState:
    return JobState("ended", failure, seconds, cause)


def state_from_record(record: Mapping[str, Any], job: Job) -> JobState:
    """Reads what the process that watched the trainer wrote down about its end."""
    return replace(_ending(record, job), ran_on=" + ".join(record.get("ran_on", ())) or None)


def _ending(record: Mapping[str, Any], job: Job) -> JobState:
    seconds = float(record.get("seconds", 0))
    match record:
        case {"ending": "exit", "code": 0}:
            return JobState("ended", seconds=seconds)
        case {"ending": "exit", "code": int(code)} if code > 0:
            return ended(CRASHED, f"The trainer crashed with exit status {code}.", seconds)
        case {"ending": "exit", "code": int(code)}:
            failure = f"The trainer was killed by signal {-code} ({signal.strsignal(-code)})."
            return ended(KILLED, failure, seconds)
        case {"ending": "timeout"}:
            limit = format_duration(job.timeout or seconds)
            return ended(TIMEOUT, f"The run hit its timeout of {limit}.", seconds)
        case {"ending": "still_writing", "file": file}:
            failure = (
                f"The trainer exited while a process that it had started was still writing {file}, "
                "so the log is not whole. Make the command wait for its children."
            )
            return ended(STILL_WRITING, failure, seconds)
        case {"ending": "not_started", "detail": detail}:
            return ended(NOT_STARTED, f"The trainer did not start: {detail}.", seconds)
        case {"ending": "cancelled"}:
            return ended(CANCELLED, "The run was cancelled.", seconds)
    return ended(KILLED, "The run was killed, and left no record of how it ended.", seconds)
