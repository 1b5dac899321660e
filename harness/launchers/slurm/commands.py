"""Slurm's client programs."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.launchers.base import LauncherError

PROGRAMS = ("sbatch", "squeue", "scancel")
ANSWER_SECONDS = 120
# Any other state, known to us or not, counts as unfinished.
_FINAL_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_FINAL_STATES |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_WHERE_SLURM_IS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# From slurm_errno.c and job_state_reason.c: the controller is away or busy, or the queue is full.
_TRANSIENT = re.compile(
    r"Unable to contact slurm controller|timed out|Zero Bytes were|standby mode|Rate limit"
    r"|Communication (connection|shutdown) failure|Message (send|receive) failure"
    r"|temporarily unavailable|MaxJobCount|nodes are busy|ports are in use|submissions disabled"
    r"|Connection (refused|reset)|(Max|Grp)SubmitJob",
    re.IGNORECASE,
)


class SlurmBusy(LauncherError):
    """The same request may succeed later. It may even have been carried out."""


@dataclass(frozen=True)
class ListedJob:
    """A job, as squeue shows it."""

    id: str
    state: str
    seconds: float
    reason: str = "None"
    partition: str = ""  # several, with commas, while the job may still go to any of them

    @property
    def is_over(self) -> bool:
        return self.state in _FINAL_STATES


@dataclass(frozen=True)
class NodeKind:
    partition: str
    is_default: bool
    cpus: int
    megabytes: int
    gpus: int
    max_seconds: float | None = None  # the partition's limits for one job
    max_nodes: int | None = None


@dataclass(frozen=True)
class SbatchRequest:
    """What sbatch is given."""

    script: str
    options: Sequence[str]
    unset: Collection[str] = ()  # variables that would override it


def sbatch(request: SbatchRequest, *more: str, cwd: Path) -> str:
    """The new job's id."""
    command = ["sbatch", *request.options, *more, "--parsable"]
    printed = _call(command, request.script, cwd, request.unset)
    if found := re.search(r"^(\d+)(;\S+)?\s*$", printed, re.MULTILINE):
        return found[1]
    raise LauncherError(f"sbatch printed no job id, but {printed.strip()[:200]!r}.")


def sbatch_test(request: SbatchRequest) -> None:
    """Raises LauncherError if Slurm would refuse the job, or could never start it."""
    _call(["sbatch", *request.options, "--test-only"], request.script, unset=request.unset)


def sinfo() -> list[NodeKind]:
    kinds = []
    listing = _call(["sinfo", "--all", "--exact", "--noheader", "--format=%P|%c|%m|%G|%l|%s"])
    row = r"^([^|*\n]+)(\*?)\|(\d+)\+?\|(\d+)\+?\|(.*)\|(.*)\|(?:\d+-)?(.*)"
    for name, star, cpus, megabytes, gres, time, nodes in re.findall(row, listing, re.MULTILINE):
        # As in gpu:8, or gpu:h100:4(S:0),gpu:a100:4(S:1)
        gpus = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[(,]|$)", gres)))
        limits = _seconds(time) or None, int(nodes) if nodes.isdecimal() else None
        kinds.append(NodeKind(name, bool(star), int(cpus), int(megabytes), gpus, *limits))
    return kinds


def literal_pattern(path: Path) -> str:
    """The file name pattern that means just this path. Any backslash turns `%` symbols off."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def squeue() -> dict[str, list[ListedJob]]:
    """This user's jobs by name, with those that ended in the last few minutes."""
    options = ["--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%M|%r|%P|%j"]
    jobs = defaultdict(list)
    for line in _call(["squeue", *options]).splitlines():
        if len(fields := line.strip().split("|")) >= 5:
            id_, state, used, reason = fields[:4]
            state = state.partition(" ")[0]
            jobs[fields[-1]].append(ListedJob(id_, state, _seconds(used), reason, fields[-2]))
    return jobs


def scancel(*selection: str) -> None:
    # With --quiet, a job that has just ended is no error.
    _call(["scancel", "--quiet", *selection])


def _seconds(used: str) -> float:
    """From [days-][hours:]minutes:seconds. It reads INVALID when clocks disagree."""
    parts = reversed(re.findall(r"\d+", used))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _environment(unset: Collection[str]) -> dict[str, str]:
    """Without the filters that would hide our jobs, or the shape of a job that we run inside."""
    inside_a_job = ["SLURM_"] if "SLURM_JOB_ID" in os.environ else []
    dropped = ("SQUEUE_", "SCANCEL_", "SINFO_", *inside_a_job)
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _WHERE_SLURM_IS or not (name.startswith(dropped) or name in unset)
    }
    if "SBATCH_CLUSTERS" in env:  # squeue and scancel must look where sbatch submits
        env.setdefault("SLURM_CLUSTERS", env.pop("SBATCH_CLUSTERS"))
    return env


def _call(
    command: list[str], text: str = "", cwd: Path | None = None, unset: Collection[str] = ()
) -> str:
    program = command[0]
    try:
        answer = subprocess.run(
            command,
            input=text,
            cwd=cwd,
            env=_environment(unset),
            capture_output=True,
            errors="replace",
            timeout=ANSWER_SECONDS,
            start_new_session=True,  # Ctrl-C must not leave it unknown whether a job was queued.
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SlurmBusy(f"{program} gave no answer in {ANSWER_SECONDS}s.") from None
    except OSError as error:
        raise LauncherError(f"{program} cannot be run: {error.strerror}.") from None
    if answer.returncode:
        said = " ".join(answer.stderr.replace(f"{program}: ", "").split())[:400].rstrip(".")
        kind = SlurmBusy if _TRANSIENT.search(answer.stderr) else LauncherError
        raise kind(f"{program} said: {said or f'exit status {answer.returncode}'}.")
    return answer.stdout
