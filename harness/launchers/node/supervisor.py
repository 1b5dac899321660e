"""Runs one command, and sees that nothing it started is left afterwards.

Usage: supervisor ORDERS COMMAND...
ORDERS is a JSON object with the fields of `Orders`. The result is a record of how the command
ended, which `harness.launchers.endings` reads.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from harness.launchers.node.hardware import models_in_use
from harness.launchers.node.late_writes import MetricsActivity
from harness.launchers.node.processes import Descendants
from harness.launchers.node.usage import UsageMeter

_POLL_SECONDS = 0.05
_MAX_RAY_FOLDER = 39  # A socket's path may have 107 bytes, and Ray adds up to 68.


class Orders(NamedTuple):
    log: str | None = None  # None leaves the output where ours goes
    metrics: str | None = None
    timeout: float | None = None
    gpus: int = 0
    harness: int | None = None  # the process that the command must not outlive
    slurm_folder: str | None = None


class Supervisor:
    """It takes over the signals and the children of its process, so it needs one to itself."""

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self._is_signalled = False
        self._descendants = Descendants()
        # Ray, or a thread of the caller's, may have blocked some. The trainer would inherit that.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def run(
        self, command: list[str], env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> dict[str, Any]:
        activity = MetricsActivity(Path(self.orders.metrics or os.devnull))
        env = dict(os.environ if env is None else env)
        if ray_folder := _own_ray_folder(env):
            env["RAY_TMPDIR"] = ray_folder
        usage = UsageMeter(env, activity.read_stamps)
        try:
            child = self._start(command, env, cwd)
        except OSError as error:
            return {"ending": "not_started", "detail": f"{error.filename}: {error.strerror}"}
        started = time.monotonic()
        try:
            record = self._follow(child.pid, activity, usage, started)
            if record == {"ending": "exit", "code": 0}:
                record = self._after_clean_exit(activity) or record
            record["seconds"] = time.monotonic() - started
        finally:
            self._descendants.end()
        # After a failure, Ray's logs there may say why.
        if ray_folder and record.get("code") == 0 and Path(ray_folder).exists():
            import shutil

            shutil.rmtree(ray_folder, ignore_errors=True)
        usage.save()
        if record["ending"] == "exit":
            record["ran_on"] = models_in_use(bool(self.orders.gpus))
        return record

    def while_running(self, seconds: float) -> None:
        """Called many times a second."""

    def must_stop(self) -> bool:
        if self.orders.harness is None:
            return self._is_signalled
        # The harness holds the other end of our input, but so may a process that it forked.
        is_orphan = os.getppid() != self.orders.harness
        return self._is_signalled or is_orphan or bool(select.select([0], [], [], 0)[0])

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True

    def _start(
        self, command: list[str], env: Mapping[str, str] | None, cwd: str | None
    ) -> subprocess.Popen[bytes]:
        with contextlib.ExitStack() as files:
            log = self.orders.log
            output = files.enter_context(Path(log).open("ab")) if log else None
            return subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # A trainer that signals its whole group spares us. Slurm may track just one group.
                start_new_session=not self.orders.slurm_folder,
                close_fds=False,  # The GPU locks last as long as the trainer, even if we do not.
            )

    def _follow(
        self, pid: int, activity: MetricsActivity, usage: UsageMeter, started: float
    ) -> dict[str, Any]:
        while True:
            usage.look(self._descendants.alive())
            seconds = time.monotonic() - started
            if self.must_stop():
                return {"ending": "cancelled"}
            if pid in self._descendants.exit_codes:
                return {"ending": "exit", "code": self._descendants.exit_codes[pid]}
            if self.orders.timeout and seconds > self.orders.timeout:
                return {"ending": "timeout"}
            self._descendants.exit_codes.clear()
            activity.note_pace()
            self.while_running(seconds)
            time.sleep(_POLL_SECONDS)

    def _after_clean_exit(self, activity: MetricsActivity) -> dict[str, Any] | None:
        """Another ending, if what the trainer left running shows that it had not finished."""
        if not self.orders.metrics:
            return None
        late = activity.written_late(self._descendants, self.must_stop)
        if self.must_stop():
            return {"ending": "cancelled"}
        return {"ending": "still_writing", "file": late.name} if late else None


class SlurmTask(Supervisor):
    """Slurm signals the trainer itself, and decides how long it may take to save its state."""

    def __init__(self, orders: Orders, folder: Path) -> None:
        super().__init__(orders)
        for number in (signal.SIGUSR1, signal.SIGUSR2):  # as `sbatch --signal` sends them
            signal.signal(number, lambda *_: None)
        self._folder, self._job = folder, os.environ.get("SLURM_JOB_ID", "")
        self._name = f"{self._job}-{os.environ.get('SLURM_PROCID', '0')}"

    def must_stop(self) -> bool:
        return False

    def report(self, record: dict[str, Any]) -> int:
        """Writes the record down, and returns the exit status that says the same."""
        draft = self._folder / f".task-{self._name}"
        draft.write_text(json.dumps({"format_version": 1, **record}))
        draft.replace(self._folder / f"task-{self._name}")
        code: int = record.get("code", 1)
        return code if code >= 0 else 128 - code

    def _follow(
        self, pid: int, activity: MetricsActivity, usage: UsageMeter, started: float
    ) -> dict[str, Any]:
        record = super()._follow(pid, activity, usage, started)
        # A shell around the trainer dies at the first signal, while the trainer may be saving.
        while self._is_signalled and self._descendants.alive():
            time.sleep(_POLL_SECONDS)
        return record

    def _after_clean_exit(self, activity: MetricsActivity) -> dict[str, Any] | None:
        # Until the trainer has exited on every node, a write may be another node's own.
        (self._folder / f"exited-{self._name}").touch()
        tasks = int(os.environ.get("CONVERGE_SLURM_TASKS") or 1)
        while self._descendants.alive() and self._tasks_exited() < tasks:
            time.sleep(0.5)
        return super()._after_clean_exit(activity)

    def _tasks_exited(self) -> int:
        return len(list(self._folder.glob(f"exited-{self._job}-*")))


def _own_ray_folder(env: Mapping[str, str]) -> str | None:
    """In a shared folder, `ray.init()` joins whichever cluster was started last, alive or not.

    Ray makes the folder if it needs it. A job that is told to join a cluster gets none.
    """
    if env.get("RAY_ADDRESS", "") not in ("", "local"):
        return None
    name = f"cv-{os.urandom(3).hex()}"
    folder = str(Path(env.get("RAY_TMPDIR") or env.get("TMPDIR") or "/tmp", name))
    return folder if len(os.fsencode(folder)) <= _MAX_RAY_FOLDER else f"/tmp/{name}"


def main() -> int:
    orders, command = Orders(**json.loads(sys.argv[1])), sys.argv[2:]
    if orders.slurm_folder:
        task = SlurmTask(orders, Path(orders.slurm_folder))
        return task.report(task.run(command))
    record = Supervisor(orders).run(command)
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps(record).encode())
    return 0
