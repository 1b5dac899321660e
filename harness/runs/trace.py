"""A trace: all that one run of a side showed, as plain data. The judge reads nothing else."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from check_metrics import History
from check_metrics.schedule import Schedule
from harness.runs.tensors import Tensors
from harness.runs.usage import Usage

Span = tuple[int, int, int, int]  # a first line and column, and a last line and column


class Array(BaseModel):
    """A saved tensor or number. Bytes that could not be read as anything have the type `bytes`."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    dtype: str
    shape: tuple[int, ...]
    checksum: int
    sample: tuple[float, ...] = ()


Value = Array | str  # Whole numbers are text too, since rounding never moves them.


@dataclass(frozen=True)
class CodeSeen:
    """What the probe saw of a run's Python. Files of its tree go by their relative paths."""

    used: frozenset[str] = frozenset()  # the files of its tree that it loaded or opened
    # Of the changed files: the lines that ran, those that ran again, and the parts of lines.
    lines: Mapping[str, Set[int]] = field(default_factory=dict)
    repeated: Mapping[str, Set[int]] = field(default_factory=dict)
    spans: Mapping[str, Set[Span]] = field(default_factory=dict)
    # By their absolute paths, the files outside its tree and its run folder.
    loaded_outside: frozenset[str] = frozenset()
    read_outside: frozenset[str] = frozenset()
    written_outside: frozenset[str] = frozenset()
    sites: frozenset[str] = frozenset()  # the folders that it imported packages from


@dataclass(frozen=True)
class Trace:
    """A part that is None could not be observed."""

    run_dir: str
    history: History
    schedule: Schedule
    steps: int | None  # that were asked for, or None for a full run
    fault: str | None = None  # why the run did not go through its whole life
    tensors: Tensors = field(default_factory=Tensors)
    code: CodeSeen | None = None
    read: frozenset[str] = frozenset()  # the files of its tree that any program or its set-up read
    # Files that it ran or read in place of its own, each with the name of its own.
    foreign: Mapping[str, str] = field(default_factory=dict)
    withheld: Mapping[str, str] = field(default_factory=dict)  # ignored paths, and why
    saved: Mapping[str, Mapping[str, Value]] | None = None
    # The rollouts that it recorded, or the same folder once it had replayed them: each file's size.
    rollouts: Mapping[str, int] = field(default_factory=dict)
    was_stopped: bool = False  # It trained on past its steps, so it never came to save.
    packages: Mapping[str, str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    ran_on: str | None = None
    unobserved: tuple[str, ...] = ()  # what the probe could not measure, in sentences
    hints: tuple[str, ...] = ()  # on why it may have broken off
    log_tail: tuple[str, ...] = ()
    is_cached: bool = False  # An earlier call made it.
    refusal: str | None = None  # why it was not launched, such as a budget
