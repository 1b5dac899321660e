"""What a launcher must provide. Register one under `convergence_harness.launchers`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol


@dataclass(frozen=True)
class Job:
    """One trainer process to run. Its output goes to `log`, and its files into `run_dir`."""

    name: str
    command: list[str]
    env: dict[str, str]
    cwd: Path
    run_dir: Path
    log: Path
    nodes: int
    gpus: int
    timeout: float | None


@dataclass(frozen=True)
class JobState:
    """An ended job with no `failure` exited with status 0."""

    phase: Literal["queued", "running", "ended"]
    failure: str | None = None
    seconds: float = 0.0


class Launcher(Protocol):
    def missing_requirement(self, job: Job) -> str | None:
        """Why the job could never run here, if so."""

    def submit(self, job: Job) -> str:
        """Starts or queues the job, and returns a handle for it."""

    def poll(self, handles: Sequence[str]) -> list[JobState]:
        """The state of each job, in order. The launcher enforces the job's timeout."""

    def cancel(self, handles: Sequence[str]) -> None:
        """Returns once nothing of these jobs is left."""
