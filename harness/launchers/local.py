"""Runs jobs on this machine, each under a supervisor process."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from harness.durations import format_duration
from harness.launchers.base import Job, JobState
from harness.launchers.gpus import visible_gpus


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass
class _Supervised:
    job: Job
    supervisor: "subprocess.Popen[str]"
    started: float
    ended: JobState | None = None


class LocalLauncher:
    def __init__(self) -> None:
        self._jobs: dict[str, _Supervised] = {}

    def missing_requirement(self, job: Job) -> str | None:
        if job.nodes > 1:
            return f"It needs {job.nodes} nodes, and the local launcher has one."
        if job.gpus and job.gpus > (present := len(visible_gpus())):
            return f"It needs {job.gpus} GPU{'s' * (job.gpus > 1)}, and this machine has {present}."
        return None

    def submit(self, job: Job) -> str:
        env = os.environ | job.env
        if job.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(visible_gpus()[: job.gpus])
        module = [sys.executable, "-P", "-m", "harness.launchers.supervisor"]
        supervisor = subprocess.Popen(
            [*module, str(job.log), str(job.timeout or math.inf), *job.command],
            cwd=job.cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        handle = str(job.run_dir)
        self._jobs[handle] = _Supervised(job, supervisor, time.monotonic())
        return handle

    def poll(self, handles: Sequence[str]) -> list[JobState]:
        return [_state(self._jobs[handle]) for handle in handles]

    def cancel(self, handles: Sequence[str]) -> None:
        supervisors = [self._jobs[handle].supervisor for handle in handles]
        for supervisor in supervisors:
            supervisor.terminate()
        for supervisor in supervisors:
            supervisor.wait()


def _state(supervised: _Supervised) -> JobState:
    elapsed = time.monotonic() - supervised.started
    if supervised.supervisor.poll() is None:
        return JobState("running", seconds=elapsed)
    if supervised.ended is None:
        printed, _ = supervised.supervisor.communicate()
        record = json.loads(printed or "{}")
        failure = _failure(record, supervised.job)
        supervised.ended = JobState("ended", failure, record.get("seconds", elapsed))
    return supervised.ended


def _failure(record: dict[str, object], job: Job) -> str | None:
    match record:
        case {"ending": "exit", "code": 0}:
            return None
        case {"ending": "exit", "code": int(code)} if code > 0:
            return f"The trainer crashed with exit status {code}."
        case {"ending": "exit", "code": int(code)}:
            return f"The trainer was killed by signal {-code} ({signal.strsignal(-code)})."
        case {"ending": "timeout"}:
            return f"The run hit its timeout of {format_duration(job.timeout or 0)}."
        case {"ending": "not_started", "detail": detail}:
            return f"The trainer did not start: {detail}."
        case {"ending": "cancelled"}:
            return "The run was cancelled."
    return "The run was killed, and left no record of how it ended."
