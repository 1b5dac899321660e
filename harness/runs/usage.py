"""The time and memory that a run took, from what its supervisor and its probe logged."""

import json
import math
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from check_metrics import History, SourceError
from check_metrics.names import is_machine_quantity, words_of
from harness.launchers.node.usage import FOLDER
from harness.runs.source import MetricsSource

Record = dict[str, Any]
# The first steps compile, fill caches and create the optimizer's state.
_WARM_UP_SHARE = 0.25
_MEMORY, _NOT_IN_USE = {"memory", "mem", "rss", "vram"}, {"free", "available", "time"}
_MAX_LOGGED = 32
_MAX_READS = 48  # of the log as it was earlier, to see which step a write belonged to


class Memory(BaseModel):
    """In bytes."""

    peak: int
    by_step: list[float] = []  # in use at the end of each step after the first few


class Usage(BaseModel):
    """Times leave out the probe's own work, and any wait for a core."""

    steps: int = 0  # that the run logged
    seconds: float | None = None  # of the whole run, start-up included
    step_seconds: list[float] = []  # after the first few. Empty if they could not be told apart.
    host: Memory | None = None
    gpu: Memory | None = None  # by torch's allocator, in the process that used the most
    node: str | None = None  # if Slurm chose it


class Ratio(BaseModel):
    """The head's figure over the base's, with its 90% interval."""

    ratio: float
    low: float
    high: float
    # "noisy" could not be told from the margin, and "unconfirmed" had no fresh runs.
    status: Literal["pass", "fail", "gain", "noisy", "unconfirmed"]
    base: float  # seconds, or bytes
    head: float
    least: float = 0  # A smaller figure counts as this much in the ratio.
    pairs: int = 0  # of fresh runs


class Cost(BaseModel):
    """What the head costs beside the base. None is what could not be measured."""

    step_time: Ratio | None = None
    peak_memory: Ratio | None = None
    memory_growth: Ratio | None = None  # with each step
    peak_gpu_memory: Ratio | None = None
    gpu_memory_growth: Ratio | None = None

    def measured(self) -> dict[str, Ratio]:
        return {name: ratio for name, ratio in self if ratio}

    @property
    def fails(self) -> bool:
        return any(ratio.status == "fail" for ratio in self.measured().values())


@dataclass(frozen=True)
class _Progress:
    """Readings taken when so many steps were done. A count need not be whole."""

    done: list[float]
    seconds: list[float]
    memory: dict[str, list[float]]

    def at_steps(self, readings: list[float], wanted: int) -> list[float]:
        if len(self.done) < 3:
            return []
        last = min(math.floor(self.done[-1]), wanted)
        first = max(math.ceil(self.done[0]), math.ceil(last * _WARM_UP_SHARE))
        steps = range(first, last + 1)
        return [self._interpolated(readings, step) for step in steps] if len(steps) > 2 else []

    def _interpolated(self, readings: list[float], step: int) -> float:
        after = max(bisect_left(self.done, step), 1)
        share = (step - self.done[after - 1]) / (self.done[after] - self.done[after - 1])
        return readings[after - 1] + share * (readings[after] - readings[after - 1])


def peak_memory(run_dir: Path) -> int | None:
    """Of all the run's processes together, on the node that used the most."""
    return max((record["peak_memory"] for record in _supervisors(run_dir)), default=None)


def logged_memory(history: History) -> dict[str, float]:
    """A trainer's own figures are all there is of a GPU's memory in a run without the probe."""
    peaks = {}
    for metric, logged in history.items():
        words = words_of(metric)
        if words & _MEMORY and not words & _NOT_IN_USE and is_machine_quantity(metric):
            values = logged.values() if isinstance(logged, dict) else [logged]
            peaks[metric] = max(filter(math.isfinite, values), default=0.0)
    return {metric: peaks[metric] for metric in sorted(peaks)[:_MAX_LOGGED]}


def read_usage(
    source: MetricsSource, processes: Sequence[Sequence[Record]], logged: int, wanted: int
) -> Usage:
    """`processes` hold the probe's ticks. A run may have `logged` more steps than were `wanted`."""
    supervisor = max(_supervisors(source.run_dir), key=lambda s: len(s["marks"]), default={})
    ticks = defaultdict(list)
    for number, records in enumerate(processes):
        for record in records:
            ticks[number, record["thread"]].append(record)
    progress = _by_optimizer(max(ticks.values(), key=len, default=[]), logged)
    if not progress.at_steps(progress.seconds, wanted):
        progress = _by_log(supervisor.get("marks", []), source)

    def memory(kind: str, seen_from_outside: int | None = None) -> Memory | None:
        # The workers of a running Ray cluster are out of the supervisor's sight.
        peaks = [tick[kind][1] for each in ticks.values() for tick in each if kind in tick]
        if not (peak := max([*peaks, seen_from_outside or 0])):
            return None
        readings = progress.memory.get(kind)
        return Memory(peak=peak, by_step=progress.at_steps(readings, wanted) if readings else [])

    return Usage(
        steps=logged,
        seconds=supervisor.get("seconds"),
        step_seconds=[b - a for a, b in pairwise(progress.at_steps(progress.seconds, wanted))],
        host=memory("host", peak_memory(source.run_dir)),
        gpu=memory("gpu"),
        node=supervisor.get("node"),
    )


def _supervisors(run_dir: Path) -> list[Record]:
    records = []
    for path in sorted((run_dir / FOLDER).glob("usage-*.json")):
        with suppress(ValueError):  # It was killed as it wrote.
            records.append(json.loads(path.read_bytes()))
    return records


def _by_optimizer(ticks: list[Record], logged: int) -> _Progress:
    """Optimizer steps are taken to be shared evenly among the training steps."""
    kinds = [kind for kind in ("host", "gpu") if all(kind in tick for tick in ticks)]
    return _Progress(
        [number * logged / len(ticks) for number in range(1, len(ticks) + 1)],
        [tick["tick"] for tick in ticks],
        {kind: [tick[kind][0] for tick in ticks] for kind in kinds},
    )


def _by_log(marks: list[Record], source: MetricsSource) -> _Progress:
    """A step is done at the first write that shows it."""
    firsts: dict[int, Record] = {}
    if len(marks) >= 3:
        for mark in marks[::-1][:: math.ceil(len(marks) / _MAX_READS)]:
            firsts[_steps_done_by(mark, source)] = mark
    done = sorted(count for count in firsts if count > 0)
    # The last write may be noticed only once the processes have gone.
    memory = [*accumulate((firsts[count]["memory"] for count in done), max)]
    return _Progress([*done], [firsts[count]["seconds"] for count in done], {"host": memory})


def _steps_done_by(mark: Record, source: MetricsSource) -> int:
    """Reads the log as it was then, so that this works for every format."""
    with tempfile.TemporaryDirectory() as scratch, suppress(OSError, SourceError):
        then = Path(scratch).resolve()
        for name, size in mark["sizes"].items():
            if (copy := (then / name).resolve()).is_relative_to(then):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with (source.run_dir / name).open("rb") as file:
                    copy.write_bytes(file.read(size))
        return source.schedule.steps_done(source.moved_to(then).read())
    return 0
