"""One job on its way through Ray: what is submitted, and what Ray's answers mean."""

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from harness.launchers import endings
from harness.launchers.base import Job, JobState
from harness.launchers.node import as_script
from harness.launchers.node.ray_agent import PREFIX, encoded
from harness.launchers.ray_jobs.package import Package
from harness.launchers.ray_jobs.receiver import Receiver
from harness.recipe.site.clusters import RaySettings

FINAL_STATUSES = ("SUCCEEDED", "FAILED", "STOPPED")
_BOOTSTRAP = "import base64, sys, zlib; exec(zlib.decompress(base64.b64decode(sys.argv[1])))"
_STOP_SECONDS = 15  # Ray's 3 would not leave the agent time to send the last metrics.


@dataclass
class Submission:
    handle: str
    job: Job
    package: Package | None
    receiver: Receiver
    next_read: float = 0.0
    failed_reads: int = 0
    ended: JobState | None = None

    @property
    def marker(self) -> Path:
        """It exists from just before Ray is given the job, so that no call submits it twice."""
        return marker_of(self.job)

    @property
    def total_gpus(self) -> int:
        return self.job.nodes * self.job.gpus

    def request(self, settings: RaySettings, interval: float, code: str | None) -> dict[str, Any]:
        """Ray runs the entrypoint in a shell, so the job crosses it as one encoded word."""
        job = self.job
        scratch = PurePosixPath(settings.scratch, job.run_dir.parent.name, job.run_dir.name)
        orders = {
            "command": job.command,
            "env": job.env,
            "cwd": str(job.cwd),
            "run_dir": str(job.run_dir),
            "log": job.log.name,
            "timeout": job.timeout,
            "drives_ray": job.drives_ray,
            "python": sys.executable,
            "scratch": None if settings.shared else str(scratch),
            "files": {name: (job.run_dir / name).read_text("utf-8") for name in job.files},
            "metrics": job.metrics and str(job.metrics.relative_to(job.run_dir)),
            "outputs": job.outputs,
            "gpus": job.gpus,
            "interval": interval,
        }
        words = [as_script("ray_agent").encode(), json.dumps(orders).encode()]
        variables = {name: os.environ[name] for name in job.pass_env if name in os.environ}
        variables["RAY_JOB_STOP_WAIT_TIME_S"] = str(_STOP_SECONDS)
        runtime: dict[str, Any] = {"env_vars": variables}
        # A driver reserves nothing, or its own actors could not have the GPUs.
        reserved = {"entrypoint_num_cpus": 1, "entrypoint_num_gpus": job.gpus}
        return {
            "submission_id": self.handle,
            "entrypoint": "exec " + shlex.join(["python3", "-c", _BOOTSTRAP, *map(encoded, words)]),
            "runtime_env": runtime | ({"working_dir": code} if code else {}),
            **({} if job.drives_ray else reserved),
        }

    def ending(self, listed: dict[str, Any]) -> JobState:
        """Ray's SUCCEEDED is not enough: only the agent's last report shows a whole run."""
        seconds, record = self.receiver.seconds, self.receiver.record
        said = str(listed.get("message") or "")
        if listed["status"] == "STOPPED":
            seconds = (record or {}).get("seconds", seconds)
            return endings.ended(endings.CANCELLED, "The Ray job was stopped.", seconds)
        if record and self.receiver.damaged:
            failure = f"{self.receiver.damaged[0]} did not come back whole. Set ray.shared."
            return endings.ended(endings.NO_METRICS, failure, record.get("seconds", seconds))
        if listed.get("error_type") == "JOB_SUPERVISOR_ACTOR_DIED":
            failure = f"Ray lost the process that ran the job: {_in_short(said)}"
            if "low on memory" in said:
                return endings.ended(endings.OUT_OF_MEMORY, failure, seconds)
            if "node has died" in said or "node was" in said:
                cause = endings.PREEMPTED if "preempt" in said else endings.NODE_LOST
                return endings.ended(cause, failure, seconds)
            return endings.ended(endings.KILLED, failure, seconds)
        if record:
            return endings.state_from_record(record, self.job)
        if listed["status"] == "SUCCEEDED":
            return endings.ended(endings.VANISHED, "The job's log is gone from Ray.", seconds)
        cause = endings.KILLED if seconds else endings.NOT_STARTED
        return endings.ended(cause, f"The Ray job failed: {_in_short(said)}", seconds)


def marker_of(job: Job) -> Path:
    return job.run_dir / "ray" / f"launch-{job.launch}"


def _in_short(message: str) -> str:
    """Ray's message may quote the job's log, which holds the agent and its reports."""
    ours = (PREFIX, "Running entrypoint")
    lines = [line.strip() for line in message.splitlines() if not line.startswith(ours)]
    lines = [line for line in lines if line]
    return " ".join(dict.fromkeys(lines[:1] + lines[-2:]))[:500]
