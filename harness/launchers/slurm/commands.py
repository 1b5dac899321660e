"""Slurm's client programs."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.launchers.base import LauncherError

PROGRAMS = ("sbatch", "squeue", "scancel")
ANSWER_SECONDS = 120
# Any other state, known to us or not, counts as unfinished.
_FINAL_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_FINAL_STATES |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_WHERE_SLURM_IS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class Listed:
    """A job, as squeue shows it."""

    id: str
    state: str
    seconds: float
    reason: str = "None"

    @property
    def is_over(self) -> bool:
        return self.state in _FINAL_STATES


def sbatch(script: str, options: Sequence[str], cwd: Path) -> str:
    """The new job's id."""
    printed = _call(["sbatch", *options, "--parsable"], script, cwd)
    if found := re.search(r"^(\d+)(;\S+)?\s*$", printed, re.MULTILINE):
        return found[1]
    raise LauncherError(f"sbatch printed no job id, but {printed.strip()[:200]!r}.")


def literal_pattern(path: Path) -> str:
    """The file name pattern that means just this path. Any backslash turns `%` symbols off."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def squeue() -> dict[str, list[Listed]]:
    """This user's jobs by name, with those that ended in the last few minutes."""
    options = ["--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%M|%r|%j"]
    jobs = defaultdict(list)
    for line in _call(["squeue", *options]).splitlines():
        if len(fields := line.strip().split("|")) >= 5:
            id_, state, used, reason = fields[:4]
            jobs[fields[-1]].append(Listed(id_, state.partition(" ")[0], _seconds(used), reason))
    return jobs


def scancel(*selection: str) -> None:
    # With --quiet, a job that has just ended is no error.
    _call(["scancel", "--quiet", *selection])


def _seconds(used: str) -> float:
    """From [days-][hours:]minutes:seconds. It reads INVALID when clocks disagree."""
    parts = reversed(re.findall(r"\d+", used))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _environment() -> dict[str, str]:
    """Without the filters that would hide our jobs, or the shape of a job that we run inside."""
    dropped = ("SQUEUE_", "SCANCEL_", *(["SLURM_"] if "SLURM_JOB_ID" in os.environ else []))
    return {
        name: value
        for name, value in os.environ.items()
        if name in _WHERE_SLURM_IS or not name.startswith(dropped)
    }


def _call(command: list[str], text: str = "", cwd: Path | None = None) -> str:
    program = command[0]
    try:
        answer = subprocess.run(
            command,
            input=text,
            cwd=cwd,
            env=_environment(),
            capture_output=True,
            errors="replace",
            timeout=ANSWER_SECONDS,
            start_new_session=True,  # Ctrl-C must not leave it unknown whether a job was queued.
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise LauncherError(f"{program} gave no answer in {ANSWER_SECONDS}s.") from None
    except OSError as error:
        raise LauncherError(f"{program} cannot be run: {error.strerror}.") from None
    if answer.returncode:
        said = " ".join(answer.stderr.replace(f"{program}: ", "").split())[:400].rstrip(".")
        raise LauncherError(f"{program} said: {said or f'exit status {answer.returncode}'}.")
    return answer.stdout
