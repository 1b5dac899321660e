"""Submits a run as a chain of Slurm jobs of one name, each starting when the one before ends."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from harness.launchers import endings
from harness.launchers.base import Job, JobState, LauncherError
from harness.launchers.cluster import ClusterLauncher
from harness.launchers.slurm.chain import Chain, stop_file
from harness.launchers.slurm.commands import PROGRAMS, literal_pattern, sbatch, scancel, squeue
from harness.launchers.slurm.scripts import Scripts, folder_of
from harness.recipe.project import Project

# A network file system may show a job's last files some time after Slurm shows its end.
POLLS_FOR_LATE_FILES = 6
_FOR_WANT_OF_A_RECORD = (endings.VANISHED, endings.KILLED, endings.NOT_STARTED)


class SlurmLauncher(ClusterLauncher):
    def __init__(self, project: Project) -> None:
        super().__init__(project.site.poll)
        self._settings = project.site.slurm
        self._scripts = Scripts(self._settings, project.root)
        self._jobs: dict[str, Job] = {}
        self._polls_without_record: Counter[str] = Counter()
        self._cancelled_by_others: set[str] = set()
        self.runs_our_software = not (self._settings.container or self._settings.template)

    def missing_requirement(self, job: Job) -> str | None:
        self._scripts.render(job)  # A faulty template shows in a dry run too.
        for program in PROGRAMS:
            if not shutil.which(program):
                return f"Slurm's {program} was not found. Run this on a login node of the cluster."
        return None

    def enqueue(self, handle: str, job: Job) -> None:
        self._jobs[handle] = job
        if folder_of(job).exists():
            return
        try:
            self._scripts.write(job)
            self._submit_chain(handle, job)
        except OSError as error:
            raise LauncherError(f"{folder_of(job)} cannot be written: {error.strerror}.") from None
        except LauncherError:
            # An sbatch that timed out may still have queued its job.
            stop_file(job).touch()
            with contextlib.suppress(LauncherError):
                scancel(f"--name={handle}")
            raise

    def look(self, handles: Sequence[str]) -> list[JobState]:
        listed = squeue()
        return [self._state(name, Chain(self._jobs[name], listed[name])) for name in handles]

    def stop(self, handles: Sequence[str]) -> None:
        listed = squeue()
        self._stop([Chain(self._jobs[handle], listed[handle]) for handle in handles])

    def _submit_chain(self, handle: str, job: Job) -> None:
        options = [
            *self._settings.options,
            f"--job-name={handle}",
            f"--chdir={job.run_dir}",
            f"--output={literal_pattern(job.log)}",
            "--open-mode=append",
            # A requeued job would start over in a folder that holds its first try's files.
            "--no-requeue",
        ]
        after: list[str] = []
        for segment in range(1, job.segments + 1):
            job_id = sbatch(self._scripts.for_sbatch(job, segment), options + after, job.run_dir)
            after = [f"--dependency=afterany:{job_id}"]

    def _state(self, handle: str, chain: Chain) -> JobState:
        if chain.was_cancelled:
            self._cancelled_by_others.add(handle)
            self._stop([chain])
        state = chain.state()
        if state.phase != "ended":
            return state
        if handle in self._cancelled_by_others and not chain.ended_itself:
            return replace(state, cause=endings.CANCELLED, failure="The Slurm job was cancelled.")
        if state.cause in _FOR_WANT_OF_A_RECORD and not stop_file(chain.job).exists():
            self._polls_without_record[handle] += 1
            if self._polls_without_record[handle] <= POLLS_FOR_LATE_FILES:
                return JobState("queued", seconds=state.seconds, waiting_for="its exit record")
        return state

    def _stop(self, chains: Sequence[Chain]) -> None:
        for chain in chains:
            with contextlib.suppress(OSError):
                stop_file(chain.job).touch()
        listed = [job for chain in chains for job in chain.unfinished]
        if ids := [job.id for job in listed if job.state != "COMPLETING"]:
            scancel(*ids)
