"""The state of a chain of segments, from what Slurm lists and what each segment wrote down."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from check_metrics.versioned import StoredFileError, read_versioned
from harness.launchers import endings
from harness.launchers.base import Job, JobState
from harness.launchers.logs import tail_of
from harness.launchers.slurm.commands import ListedJob
from harness.launchers.slurm.scripts import folder_of

RECORD_VERSION = 1
_LOG_BYTES = 262_144
_NO_RECORD = "The job is gone from Slurm, and left no record of how it ended."
# For these states we believe Slurm and not the segment, since srun can exit with 0 on a lost node.
_BY_STATE = {
    "PREEMPTED": (endings.PREEMPTED, "Slurm preempted the job."),
    "NODE_FAIL": (endings.NODE_LOST, "A node of the job failed."),
    "BOOT_FAIL": (endings.NODE_LOST, "A node of the job did not boot."),
    "OUT_OF_MEMORY": (endings.OUT_OF_MEMORY, "Slurm ended the job: it ran out of host memory."),
    "TIMEOUT": (endings.TIMEOUT, "The run hit the time limit of its Slurm job."),
    "DEADLINE": (endings.CANCELLED, "The job could not end before its Slurm deadline."),
}
# What slurmstepd writes into the job's output, where it stays after Slurm has forgotten the job.
_STATE_BY_LOG = {"PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL", "TIME LIMIT": "TIMEOUT"}
_SMALLER = "Lower the recipe's resources, or choose another slurm.partition, account or QOS."
# Pending reasons that last until the job or the cluster's settings are changed, with their fixes.
_NEVER_STARTS = {
    r"PartitionTimeLimit|\w+MaxWallDurationPerJob\w*": (
        "Lower the recipe's timeout and raise its segments, or choose another slurm.partition."
    ),
    # Slurm gives this one for a job that is too long, as well as for one that is too large.
    r"PartitionConfig": "Lower the recipe's timeout or resources, or choose another partition.",
    r"PartitionNodeLimit|BadConstraints|MaxMemPerLimit"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?": _SMALLER,
    r"QOSMin\w+": "Its QOS demands more resources. Choose another under slurm.options.",
    r"(QOS|Account)NotAllowed": "Choose a slurm.account and QOS that the partition allows.",
    r"DependencyNeverSatisfied": "Correct the --dependency under slurm.options.",
}


def stop_file(job: Job) -> Path:
    """Once it exists, a segment that starts does nothing."""
    return folder_of(job) / "stop"


@dataclass(frozen=True)
class Chain:
    job: Job
    listed: Sequence[ListedJob]

    @property
    def unfinished(self) -> list[ListedJob]:
        return [listed for listed in self.listed if not listed.is_over]

    @property
    def was_cancelled(self) -> bool:
        """Whether someone else cancelled it. We always make the stop file before we cancel."""
        states = {listed.state for listed in self.listed}
        return "CANCELLED" in states and not stop_file(self.job).exists()

    @property
    def ended_itself(self) -> bool:
        """Whether a segment wrote the stop file. NFS may show that later than Slurm's cancel."""
        return bool(tail_of(stop_file(self.job), _LOG_BYTES))

    @property
    def why_it_cannot_start(self) -> str | None:
        """Why Slurm will never start the next segment, if its pending reason says so."""
        if not self.unfinished or any(listed.state != "PENDING" for listed in self.unfinished):
            return None
        first = self._next
        # With a choice of partitions, the reason may be that of just one.
        for reason, fix in _NEVER_STARTS.items() if "," not in first.partition else ():
            if re.fullmatch(reason, first.reason):
                return f"Slurm can never start job {first.id} ({first.reason}). {fix}"
        return None

    @property
    def has_started(self) -> bool:
        return any(folder_of(self.job).glob("segment-*"))

    @property
    def _next(self) -> ListedJob:
        return min(self.unfinished, key=lambda listed: listed.reason == "Dependency")

    def state(self) -> JobState:
        segments = [self._ending(record) for record in self._records()]
        if self.unfinished:
            now = self._underway()
        elif not segments:
            now = self._never_started()
        else:
            now = segments[-1]
        return replace(
            now,
            seconds=sum(segment.seconds for segment in segments),
            segment=max(len(segments), 1),
            segments_lost=sum(each.cause in endings.INFRASTRUCTURE for each in segments[:-1]),
        )

    def _underway(self) -> JobState:
        if any(listed.state in ("RUNNING", "COMPLETING") for listed in self.unfinished):
            return JobState("running")
        first = self._next
        reason = "" if first.reason == "None" else f", {first.reason}"
        return JobState("queued", waiting_for=f"Slurm job {first.id} ({first.state}{reason})")

    def _never_started(self) -> JobState:
        states = {listed.state for listed in self.listed}
        for state in states & _BY_STATE.keys():
            return endings.ended(*_BY_STATE[state])
        if "CANCELLED" in states or stop_file(self.job).exists():
            return endings.ended(endings.CANCELLED, "The job was cancelled before it started.")
        if states:
            failure = f"The job could not write to {self.job.run_dir}. The nodes must share it."
            return endings.ended(endings.NOT_STARTED, failure)
        return endings.ended(endings.VANISHED, _NO_RECORD)

    def _records(self, pattern: str = "segment-*") -> list[dict[str, Any]]:
        records = []
        for path in sorted(folder_of(self.job).glob(pattern), key=_number):
            try:
                records.append(read_versioned(path, RECORD_VERSION, "Delete it."))
            except StoredFileError:
                records.append({})
        return records

    def _ending(self, record: dict[str, Any]) -> JobState:
        listed = next((found for found in self.listed if found.id == record.get("job")), None)
        seconds = record.get("seconds", listed.seconds if listed else 0.0)
        state = listed.state if listed else self._state_in_log(record.get("job", ""))
        # Older versions list a job that exits within its GraceTime as FAILED or COMPLETED.
        if record.get("ending") == "preempted":
            state = "PREEMPTED"
        if state in _BY_STATE:
            return endings.ended(*_BY_STATE[state], seconds)
        if state == "CANCELLED":
            return endings.state_from_record({"ending": "cancelled", "seconds": seconds}, self.job)
        if "ending" in record or listed:
            whole = record | self._from_tasks(record) | {"seconds": seconds}
            return endings.state_from_record(whole, self.job)
        return endings.ended(endings.VANISHED, _NO_RECORD, seconds)

    def _from_tasks(self, segment: dict[str, Any]) -> dict[str, Any]:
        """What the supervisor on each node knows, and srun's exit status cannot say."""
        if segment.get("ending") != "exit":
            return {}
        tasks = self._records(f"task-{segment.get('job')}-*")
        closer = (task for task in tasks if task.get("ending") in ("still_writing", "not_started"))
        models = {model for task in tasks for model in task.get("ran_on", ())}
        return next(closer, {}) | {"ran_on": sorted(models)}

    def _state_in_log(self, job_id: str) -> str | None:
        notice = rf"\*\*\* JOB {re.escape(job_id)} ON \S+ CANCELLED AT \S+ (?:DUE TO ([A-Z ]+))?"
        found = re.search(notice, tail_of(self.job.log, _LOG_BYTES))
        return _STATE_BY_LOG.get((found[1] or "").strip(), "CANCELLED") if found else None


def _number(path: Path) -> tuple[int, str]:
    return len(path.name), path.name
