"""Submits a run as a chain of Slurm jobs of one name, each starting when the one before ends."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.files import write_whole
from harness.launchers import endings
from harness.launchers.base import Job, JobState, LauncherError
from harness.launchers.cluster import ClusterLauncher
from harness.launchers.signals import interrupts_deferred
from harness.launchers.slurm.chain import Chain, stop_file
from harness.launchers.slurm.commands import (
    PROGRAMS,
    ListedJob,
    SbatchRequest,
    SlurmBusy,
    literal_pattern,
    sbatch,
    sbatch_test,
    scancel,
    sinfo,
    squeue,
)
from harness.launchers.slurm.requests import over_partition_limit, request_for
from harness.launchers.slurm.scripts import Scripts, folder_of
from harness.recipe.project import Project

# A network file system may show a job's last files some time after Slurm shows its end.
POLLS_FOR_LATE_FILES = 6
POLLS_FOR_A_LASTING_REASON = 3
_CAUSES_WITH_NO_RECORD = (endings.VANISHED, endings.KILLED, endings.NOT_STARTED)


class SlurmLauncher(ClusterLauncher):
    def __init__(self, project: Project) -> None:
        self._settings = project.site.slurm
        super().__init__(project.site.poll, self._settings.max_wait)
        self._scripts = Scripts(self._settings, project.root)
        self._node_kinds = cache(sinfo)
        self._jobs: dict[str, Job] = {}
        self._refusal: SlurmBusy | None = None  # since the last look
        self._polls_without_record: Counter[str] = Counter()
        self._polls_unable_to_start: Counter[str] = Counter()
        self._cancelled_by_others: set[str] = set()
        self.runs_our_software = not (
            self._settings.container or self._settings.template or self._settings.python
        )

    def missing_requirement(self, job: Job) -> str | None:
        self._scripts.render(job)  # A faulty template shows in a dry run too.
        for program in PROGRAMS:
            if not shutil.which(program):
                return f"Slurm's {program} was not found. Run this on a login node of the cluster."
        return None

    def diagnose(self, job: Job) -> list[str]:
        if lack := self.missing_requirement(job):
            return [lack]
        try:
            sbatch_test(request := self._request(job))
        except SlurmBusy as error:
            return [f"Slurm takes no job at present. {error} Check `scontrol ping` and `squeue`."]
        except LauncherError as error:
            return [
                f"Slurm would not run a job of {job.nodes} x {job.gpus} GPUs. {error} Compare the "
                "recipe's resources and timeout with `sinfo`, and check slurm.account, "
                "slurm.partition and slurm.options in converge.yaml."
            ]
        with contextlib.suppress(LauncherError):
            if excess := over_partition_limit(job, request, self._node_kinds()):
                return [excess]
        return []

    def enqueue(self, handle: str, job: Job) -> None:
        self._jobs[handle] = job
        if folder_of(job).exists():
            return  # The next look shows how far an earlier call got.
        try:
            self._scripts.write(job)
            write_whole(_unsent_file(job), "")
            self._send_rest(handle, [])
        except OSError as error:
            raise LauncherError(f"{folder_of(job)} cannot be written: {error.strerror}.") from None

    def look(self, handles: Sequence[str]) -> list[JobState]:
        listed, self._refusal = squeue(), None
        return [self._state(name, Chain(self._jobs[name], listed[name])) for name in handles]

    def stop(self, handles: Sequence[str]) -> None:
        listed = squeue()
        self._stop([Chain(self._jobs[handle], listed[handle]) for handle in handles])

    def _request(self, job: Job) -> SbatchRequest:
        script = self._scripts.for_sbatch(job, 1)
        return request_for(job, script, self._settings, self._node_kinds)

    def _send_rest(self, handle: str, listed: Sequence[ListedJob]) -> None:
        """Submits the segments that Slurm lacks. After a refusal, all wait for the next look."""
        if self._refusal:
            return
        try:
            with interrupts_deferred():
                self._submit_chain(handle, listed)
        except SlurmBusy as refusal:
            self._refusal = refusal
        except LauncherError:
            stop_file(self._jobs[handle]).touch()
            with contextlib.suppress(LauncherError):
                scancel(f"--name={handle}")
            raise

    def _submit_chain(self, handle: str, listed: Sequence[ListedJob]) -> None:
        job = self._jobs[handle]
        request, unsent = self._request(job), _unsent_file(job)
        options = [
            f"--job-name={handle}",
            f"--chdir={job.run_dir}",
            f"--output={literal_pattern(job.log)}",
            "--open-mode=append",
            # A requeued job would start over in a folder that holds its first try's files.
            "--no-requeue",
        ]
        # An sbatch that gave no answer may still have queued its job.
        sent = list(dict.fromkeys([*unsent.read_text().split(), *(each.id for each in listed)]))
        previous = max((each.id for each in listed if not each.is_over), key=int, default=None)
        for segment in range(len(sent) + 1, job.segments + 1):
            # A repeated sbatch may have queued a segment twice, and singleton waits for both.
            after = [f"--dependency=afterany:{previous},singleton"] if previous else []
            script = self._scripts.for_sbatch(job, segment)
            previous = sbatch(replace(request, script=script), *options, *after, cwd=job.run_dir)
            sent.append(previous)
            write_whole(unsent, " ".join(sent))
        unsent.unlink()

    def _state(self, handle: str, chain: Chain) -> JobState:
        if chain.was_cancelled:
            self._cancelled_by_others.add(handle)
            self._stop([chain])
        if held := self._state_if_unsent(handle, chain):
            return held
        state = chain.state()
        if state.phase != "ended":
            return self._ended_if_it_cannot_start(handle, chain, state)
        if handle in self._cancelled_by_others and not chain.ended_itself:
            return replace(state, cause=endings.CANCELLED, failure="The Slurm job was cancelled.")
        if state.cause in _CAUSES_WITH_NO_RECORD and not stop_file(chain.job).exists():
            self._polls_without_record[handle] += 1
            if self._polls_without_record[handle] <= POLLS_FOR_LATE_FILES:
                return JobState("queued", seconds=state.seconds, waiting_for="its exit record")
        return state

    def _state_if_unsent(self, handle: str, chain: Chain) -> JobState | None:
        """Tries sbatch again. None if Slurm has, or has had, a segment of the job."""
        job = chain.job
        is_untouched = not (chain.listed or chain.has_started)
        # Once all that were queued have ended, any further segments belong to the next launch.
        is_due = is_untouched or chain.unfinished
        if not (is_due and _unsent_file(job).exists()) or stop_file(job).exists():
            return None
        try:
            self._send_rest(handle, chain.listed)
        except (LauncherError, OSError) as error:
            return endings.ended(endings.CANNOT_RUN, str(error))
        why = f" ({self._refusal})" if self._refusal else ""
        return JobState("queued", waiting_for=f"Slurm to take it{why}") if is_untouched else None

    def _ended_if_it_cannot_start(self, handle: str, chain: Chain, state: JobState) -> JobState:
        why = chain.why_it_cannot_start
        self._polls_unable_to_start[handle] = self._polls_unable_to_start[handle] + 1 if why else 0
        if why is None or self._polls_unable_to_start[handle] < POLLS_FOR_A_LASTING_REASON:
            return state
        self._stop([chain])
        return endings.ended(endings.CANNOT_RUN, why, state.seconds)

    def _stop(self, chains: Sequence[Chain]) -> None:
        for chain in chains:
            with contextlib.suppress(OSError):
                stop_file(chain.job).touch()
        listed = [job for chain in chains for job in chain.unfinished]
        if ids := [job.id for job in listed if job.state != "COMPLETING"]:
            scancel(*ids)


def _unsent_file(job: Job) -> Path:
    """It exists until Slurm has every segment, and holds the ids of those that it has."""
    return folder_of(job) / "unsent"
