"""Submits jobs to Ray as its GPUs allow, and follows them."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from check_metrics.english import counted
from harness.errors import ConfigError
from harness.files import write_whole
from harness.launchers import endings
from harness.launchers.base import Job, JobState, LauncherError
from harness.launchers.cluster import ClusterLauncher
from harness.launchers.ray_jobs.api import ANSWER_SECONDS, Busy, JobsApi, RayNode, Refused
from harness.launchers.ray_jobs.node_logs import save_node_logs
from harness.launchers.ray_jobs.package import pack
from harness.launchers.ray_jobs.receiver import Receiver
from harness.launchers.ray_jobs.submission import FINAL_STATUSES, Submission, marker_of
from harness.launchers.signals import interrupts_deferred
from harness.recipe.project import Project
from harness.recipe.site.clusters import is_dashboard_address

# Ray gives a log only whole. Fetching logs may take this share of the time, at most.
READING_SHARE = 0.1
READS_OF_A_LAST_LOG = 5
FIRST_CONTACT_PAUSES = (1, 2, 4, 8)  # in seconds, or in polls if those are shorter
_BEING_PLACED = JobState("queued", waiting_for="Ray to place it")
_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")


class RayLauncher(ClusterLauncher):
    """Ray has no queue for drivers: it starts them all, and their actors fight over the GPUs.

    So jobs wait here, in order, until the GPUs of all that are on the cluster add up to no more
    than it has.
    """

    def __init__(self, project: Project) -> None:
        self._settings = project.site.ray
        super().__init__(project.site.poll, self._settings.max_wait)
        given = [self._settings.address, *map(os.environ.get, _ADDRESS_VARIABLES)]
        address = next((text for text in given if text and is_dashboard_address(text)), None)
        if address is None:
            raise ConfigError(
                "The ray launcher needs the address of the cluster's dashboard. Put it in "
                "converge.yaml, as in ray: {address: 'http://head:8265'}."
            )
        self._api = JobsApi(address, self._settings.headers)
        self._pack = cache(lambda folder: pack(folder, leave_out=project.home))
        self._submissions: dict[str, Submission] = {}
        self._held: list[str] = []
        self._refusal: LauncherError | None = None  # of the latest try to submit

    @property
    def shares_folders(self) -> bool:
        return self._settings.shared

    def missing_requirement(self, job: Job) -> str | None:
        if job.nodes > 1 and not job.drives_ray:
            return (
                f"It needs {job.nodes} nodes, but only a Ray driver can use several. If the "
                "command is one, give the recipe env: {RAY_ADDRESS: auto}."
            )
        if marker_of(job).exists():
            return None  # It is on the cluster already.
        if isinstance(nodes := self._first_contact, Busy):
            return None  # The job waits for Ray, and its size is checked when Ray answers.
        return str(nodes) if isinstance(nodes, LauncherError) else self._too_large(job, nodes)

    def diagnose(self, job: Job) -> list[str]:
        if isinstance(error := self._first_contact, LauncherError):
            fix = " Check that the cluster is up, and ray.address in converge.yaml."
            return [f"{error}{'' if isinstance(error, Refused) else fix}"]
        findings = [self.missing_requirement(job)]
        if not self._settings.shared and job.cwd.is_dir():
            try:
                self._pack(job.cwd)
            except LauncherError as fault:
                findings.append(str(fault))
        return [finding for finding in findings if finding]

    def enqueue(self, handle: str, job: Job) -> None:
        if all(other.ended for other in self._submissions.values()):
            # Jobs that run together share a package. Later ones may be of another commit.
            self._pack.cache_clear()
        # It is packed now, so that edits made while the job waits are not trained.
        package = None if self._settings.shared else self._pack(job.cwd)
        submission = Submission(handle, job, package, Receiver(job.run_dir))
        self._submissions[handle] = submission
        if not submission.marker.exists():
            self._held.append(handle)

    def look(self, handles: Sequence[str]) -> list[JobState]:
        listed = self._api.jobs()
        states = {name: self._state(self._submissions[name], listed.get(name)) for name in handles}
        for sent in self._admit():
            states[sent.handle] = sent.ended or _BEING_PLACED
        for handle in states.keys() & self._held if self._refusal else ():
            states[handle] = JobState("queued", waiting_for=f"Ray to take it ({self._refusal})")
        return [states[handle] for handle in handles]

    def stop(self, handles: Sequence[str]) -> None:
        listed = self._api.jobs()
        for handle in handles:
            if handle in self._held:
                self._held.remove(handle)
            status = listed.get(handle, {}).get("status")
            if status and status not in FINAL_STATUSES:
                self._api.stop(handle)
            if status in (None, "PENDING"):
                # Ray passes the stop to the job's actor, which acts on it if it is ever placed.
                submission = self._submissions[handle]
                submission.ended = endings.ended(endings.CANCELLED, "The run was cancelled.")

    @cached_property
    def _first_contact(self) -> list[RayNode] | LauncherError:
        """Made once, so that a suite does not wait for a silent cluster once for each recipe."""
        deadline, pauses = time.monotonic() + ANSWER_SECONDS, list(FIRST_CONTACT_PAUSES)
        while True:
            try:
                return self._api.nodes()
            except LauncherError as error:
                if isinstance(error, Refused) or not pauses or time.monotonic() > deadline:
                    return error
            time.sleep(pauses.pop(0) * min(self.poll_seconds, 1))

    def _too_large(self, job: Job, nodes: list[RayNode]) -> str | None:
        needed, limit = job.nodes * job.gpus, self._settings.gpus
        if limit is not None:
            return (
                f"It needs {needed} GPUs, and ray.gpus allows {limit}." if needed > limit else None
            )
        if job.gpus and sum(node.gpus // job.gpus for node in nodes) < job.nodes:
            return (
                f"It needs {job.nodes} x {job.gpus} GPUs, and the Ray cluster has "
                f"{sum(node.gpus for node in nodes)} on {counted(len(nodes), 'node')}. "
                "If it grows on demand, set ray.gpus."
            )
        return None

    def _admit(self) -> Iterator[Submission]:
        """In order. Only jobs without GPUs pass one that waits, or it might wait for ever."""
        is_full, self._refusal = False, None
        for submission in [self._submissions[handle] for handle in self._held]:
            try:
                if submission.total_gpus and (is_full or not self._has_room_for(submission)):
                    is_full = True
                    continue
                with interrupts_deferred():
                    self._send(submission)
            except LauncherError as refusal:
                self._refusal = refusal
                return
            yield submission

    def _has_room_for(self, submission: Submission) -> bool:
        in_use = sum(
            other.total_gpus
            for handle, other in self._submissions.items()
            if handle not in self._held and not other.ended
        )
        if not in_use:
            return True
        return in_use + submission.total_gpus <= (
            self._settings.gpus or sum(node.gpus for node in self._api.nodes())
        )

    def _send(self, submission: Submission) -> None:
        package = submission.package
        try:
            is_unchecked = isinstance(self._first_contact, Busy)
            if is_unchecked and (lack := self._too_large(submission.job, self._api.nodes())):
                raise Refused(lack)
            code = self._api.upload(package.name, package.archive) if package else None
            request = submission.request(self._settings, self.poll_seconds, code)
            write_whole(submission.marker, f"{submission.handle}\n")
            self._api.submit(request)
        except (Refused, OSError) as error:
            submission.ended = endings.ended(endings.CANNOT_RUN, str(error))
        self._held.remove(submission.handle)

    def _state(self, submission: Submission, listed: dict[str, Any] | None) -> JobState:
        handle, receiver = submission.handle, submission.receiver
        if submission.ended:
            return submission.ended
        if handle in self._held:
            if listed is None:
                return JobState("queued", waiting_for=f"{submission.total_gpus} GPUs on Ray")
            self._held.remove(handle)  # Ray took it, though its answer never reached us.
        if listed is None:
            failure = "The job is gone from Ray, whose head may have restarted."
            submission.ended = endings.ended(endings.VANISHED, failure, receiver.seconds)
            return submission.ended
        if listed.get("error_type") == "JOB_SUPERVISOR_ACTOR_START_TIMEOUT":
            # Ray fails a job that has waited 15 minutes for room, though nothing is wrong with it.
            submission.marker.unlink(missing_ok=True)
            self._api.delete(handle)
            self._held.insert(0, handle)
        if listed["status"] == "PENDING" or handle in self._held:
            return _BEING_PLACED
        is_over = listed["status"] in FINAL_STATUSES
        if is_over or time.monotonic() >= submission.next_read:
            self._read_log(submission, listed)
        if is_over:
            submission.ended = self._ending(submission, listed)
        return submission.ended or JobState("running", seconds=receiver.seconds)

    def _ending(self, submission: Submission, listed: dict[str, Any]) -> JobState:
        job, ending = submission.job, submission.ending(listed)
        if not job.drives_ray:
            return ending
        if ending.failure and listed.get("job_id"):
            save_node_logs(self._api, listed["job_id"], submission.marker.parent)
        # A driver's GPUs are on other nodes, and Ray does not say which.
        models = None
        with contextlib.suppress(LauncherError):
            models = {model for node in self._api.nodes() for model in node.gpu_models}
        if not (job.gpus and ending.ran_on) or models == set():
            return ending
        return replace(ending, ran_on=models.pop() if models and len(models) == 1 else None)

    def _read_log(self, submission: Submission, listed: dict[str, Any]) -> None:
        started = time.monotonic()
        try:
            submission.receiver.read(self._api.logs(submission.handle))
        except LauncherError:
            # A log lives on the job's node, and goes with it.
            is_owed = (
                listed["status"] in FINAL_STATUSES and listed.get("driver_exit_code") is not None
            )
            submission.failed_reads += is_owed
            if is_owed and submission.failed_reads <= READS_OF_A_LAST_LOG:
                raise
        following = sum(not other.ended for other in self._submissions.values()) - len(self._held)
        submission.next_read = started + (time.monotonic() - started) * following / READING_SHARE
