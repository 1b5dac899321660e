"""What a launcher must provide.

Register one under `convergence_harness.launchers`. It is called with the project.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from check_metrics.errors import ConvergeError
from harness.launchers.overlay import Overlay

# Set by the stacks that run on Ray, or by a recipe whose command does.
_RAY_VARIABLES = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_ADDRESS")


class LauncherError(ConvergeError):
    """A launcher could not do what it was asked."""


@dataclass(frozen=True)
class Job:
    """One trainer process to run. Its output goes to `log`, and its files into `run_dir`.

    A launcher may run just one of the `segments` that are left. It is then given the job again,
    with the next `launch` number.
    """

    name: str
    command: list[str]
    env: dict[str, str]
    cwd: Path
    run_dir: Path
    log: Path
    nodes: int
    gpus: int  # on each node
    timeout: float | None  # for each segment
    metrics: Path | None = None
    files: tuple[str, ...] = ()  # in run_dir, which the trainer reads
    launch: int = 1
    segments: int = 1
    finished: list[str] = field(default_factory=list)  # exits with 0 once the last step is logged
    outputs: tuple[str, ...] = ("probe",)  # in run_dir, and needed here like the metrics
    pass_env: tuple[str, ...] = ()  # our own variables, whose values are never written to a file
    overlay: Overlay | None = None  # given only to a launcher that has `mounts_overlays`
    node: str | None = None  # that it should run on, for a launcher that can choose
    container: str | None = None  # in place of the site's image. An empty one means none.

    @property
    def drives_ray(self) -> bool:
        """Whether the command is a Ray driver, whose actors take the GPUs."""
        return any(name in self.env for name in _RAY_VARIABLES)


@dataclass(frozen=True)
class JobState:
    """An ended job with no `failure` exited with status 0."""

    phase: Literal["queued", "running", "ended"]
    failure: str | None = None
    seconds: float = 0.0  # spent running, not queued
    cause: str | None = None  # from harness.launchers.endings
    waiting_for: str | None = None
    segment: int = 1  # the latest that this launch started
    segments_lost: int = 0  # to the infrastructure, before that one
    ran_on: str | None = None  # the GPU model, else the CPU model, if the job ended by itself


class Launcher(Protocol):
    """It may also have a method `diagnose(job)`, which the function of that name describes.

    It sets `shares_folders` to False if what a job writes is not seen on this machine.
    """

    def missing_requirement(self, job: Job) -> str | None:
        """Why the job could never run here, if so."""

    def submit(self, job: Job) -> str:
        """Starts or queues the job, and returns a handle for it. Raises LauncherError."""

    def poll(self, handles: Sequence[str]) -> list[JobState]:
        """The state of each job, in order. The launcher enforces the job's timeout."""

    def cancel(self, handles: Sequence[str]) -> None:
        """Returns once nothing of these jobs is left."""


def diagnose(launcher: Launcher, job: Job) -> list[str]:
    """Why the job could not start, each finding with its fix. Nothing is submitted or written.

    No findings mean that the launcher is reachable and could schedule a job of this size.
    """
    if own := getattr(launcher, "diagnose", None):
        return list(own(job))
    lack = launcher.missing_requirement(job)
    return [lack] if lack else []
