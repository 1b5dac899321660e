"""Runs jobs on this machine, each under a supervisor process."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from check_metrics.english import counted
from harness.launchers import endings
from harness.launchers.base import Job, JobState, LauncherError
from harness.launchers.gpu_queue import GpuQueue, Lease
from harness.launchers.node.hardware import visible_gpus
from harness.launchers.node.supervisor import Orders

_MARK_VARIABLE = "CONVERGE_LAUNCH_ID"
# Isolated, since the job's PYTHONPATH may lead to another commit's harness, or to a probe.
_SUPERVISOR = [
    *(sys.executable, "-I", "-S", "-c"),
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "from harness.launchers.overlay import enter_as_told; enter_as_told(sys.argv.pop(1)); "
    "from harness.launchers.node.supervisor import main; main()",
]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass
class _Supervised:
    job: Job
    supervisor: "subprocess.Popen[str] | None" = None
    started: float = 0.0
    ended: JobState | None = None
    mark: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def is_waiting(self) -> bool:
        return self.supervisor is None and self.ended is None

    def start(self, lease: Lease) -> None:
        job = self.job
        env = os.environ | job.env | {_MARK_VARIABLE: self.mark}
        if lease.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(lease.gpus)
        metrics = str(job.metrics) if job.metrics else None
        orders = Orders(str(job.log), metrics, job.timeout, job.gpus, harness=os.getpid())
        try:
            self.supervisor = subprocess.Popen(
                [*_SUPERVISOR, json.dumps(job.overlay), json.dumps(orders._asdict()), *job.command],
                cwd=job.cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
                pass_fds=lease.descriptors,
            )
        except OSError as error:
            record = {"ending": "not_started", "detail": f"{error.filename}: {error.strerror}"}
            self.ended = endings.state_from_record(record, job)
        finally:
            lease.close()
        self.started = time.monotonic()

    def state(self) -> JobState:
        if self.ended:
            return self.ended
        if self.supervisor is None:
            count = self.job.gpus
            return JobState("queued", waiting_for=counted(count, "free GPU"))
        elapsed = time.monotonic() - self.started
        if self.supervisor.poll() is None:
            return JobState("running", seconds=elapsed)
        printed, _ = self.supervisor.communicate()
        if not printed:
            self._kill_strays()
        record = {"seconds": elapsed} | json.loads(printed or "{}")
        self.ended = endings.state_from_record(record, self.job)
        return self.ended

    def _kill_strays(self) -> None:
        """The kernel kills the groups that a dead supervisor knew. One may have been too new."""
        import psutil

        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK_VARIABLE) == self.mark:
                    process.kill()


class LocalLauncher:
    mounts_overlays = True

    def __init__(self, project: object = None) -> None:
        self._jobs: dict[str, _Supervised] = {}
        self._queue = GpuQueue()

    def missing_requirement(self, job: Job) -> str | None:
        if job.nodes > 1:
            return f"It needs {job.nodes} nodes, and the local launcher has one."
        if job.gpus and job.gpus > (present := len(visible_gpus())):
            return f"It needs {counted(job.gpus, 'GPU')}, and this machine has {present}."
        return None

    def diagnose(self, job: Job) -> list[str]:
        if lack := self.missing_requirement(job):
            return [f"{lack} Run it on a larger machine, or with the slurm or ray launcher."]
        fault = self._queue.fault() if job.gpus else None
        return [fault] if fault else []

    def submit(self, job: Job) -> str:
        handle = f"{job.run_dir}#{job.launch}"
        self._jobs[handle] = _Supervised(job)
        if not job.gpus:
            self._jobs[handle].start(Lease([], []))
        return handle

    def poll(self, handles: Sequence[str]) -> list[JobState]:
        self._start_those_with_room()
        return [self._jobs[handle].state() for handle in handles]

    def cancel(self, handles: Sequence[str]) -> None:
        chosen = [self._jobs[handle] for handle in handles]
        for supervised in chosen:
            if supervised.supervisor:
                supervised.supervisor.terminate()
            elif supervised.is_waiting:
                supervised.ended = endings.state_from_record(
                    {"ending": "cancelled"}, supervised.job
                )
        if not any(supervised.is_waiting for supervised in self._jobs.values()):
            self._queue.leave()
        for supervised in chosen:
            if supervised.supervisor:
                supervised.supervisor.wait()
                supervised.state()

    def _start_those_with_room(self) -> None:
        """In order: a job that must wait holds back those behind it, or it might wait for ever."""
        for supervised in self._jobs.values():
            if not supervised.is_waiting:
                continue
            try:
                lease = self._queue.take(supervised.job.gpus, visible_gpus())
            except LauncherError as error:
                supervised.ended = endings.ended(endings.CANNOT_RUN, str(error))
                continue
            if lease is None:
                return
            supervised.start(lease)
