"""What a bisection has done so far, written down after every run so that it can resume."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from harness.files import read_stored, write_whole
from harness.launchers.locks import try_lock
from harness.recipe.layers import shown
from harness.runs.comparison import Change
from harness.tools.bisect.errors import BisectError
from harness.tools.bisect.search import Axis

FORMAT_VERSION = 1
STATE_FILE = "state.json"


class Probe(BaseModel):
    """One try at a commit. A `lost` one cost something, but says nothing about the commit."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    commit: str | None  # None for a run that was lost and retried at once
    outcome: Literal["scored", "failed", "lost", "compared"]
    run_dir: str | None = None  # None if the commit could not be set up
    seed: int | None = None
    values: dict[str, float] = {}
    failing: list[str] = []  # the scores whose checks failed
    reason: str | None = None
    runs: int = Field(default=1, ge=0)
    gpu_hours: float = Field(default=0.0, ge=0)


class Pending(BaseModel):
    """A run of the round under way. A cluster may still have its job."""

    commit: str
    run_dir: str | None = None


class Narrowed(BaseModel):
    """What the short runs showed. Without `changes`, `note` says why not."""

    changes: list[Change] = []
    note: str | None = None


class State(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: int = FORMAT_VERSION
    probes: list[Probe] = []
    pending: list[Pending] = []
    worse: list[Axis] = []
    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    narrowed: Narrowed | None = None

    @property
    def runs(self) -> int:
        return sum(probe.runs for probe in self.probes)

    @property
    def gpu_hours(self) -> float:
        return sum(probe.gpu_hours for probe in self.probes)


def read_state(folder: Path) -> State:
    path = folder / STATE_FILE
    return read_stored(path, State, "Start again with --fresh.") if path.exists() else State()


def save_state(folder: Path, state: State) -> None:
    try:
        write_whole(folder / STATE_FILE, state.model_dump_json(indent=2) + "\n")
    except OSError as error:
        raise _unwritable(folder, error) from None


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps a second call for the same question out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Or `git add .` would take the worktrees for submodules.
        write_whole(folder.parent / ".gitignore", "*\n")
        lock = try_lock(folder / "lock")
    except OSError as error:
        raise _unwritable(folder, error) from None
    if lock is None:
        raise BisectError(f"This bisection is already running, in {shown(folder)}. Let it end.")
    try:
        yield
    finally:
        os.close(lock)


def _unwritable(folder: Path, error: OSError) -> BisectError:
    return BisectError(
        f"{folder} cannot be written or locked: {error.strerror}. Set CONVERGE_HOME to a folder "
        "that you can write to, on a file system that supports flock."
    )
