"""Logs the time and the memory at each step of torch's optimizers."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .graphs import is_building_graph, uncompiled
from .log import ProcessLog

# A trainer with more steps than this has shown what they cost.
_MAX_TICKS = 20_000


def running_time() -> float:
    """Seconds, less those in which this thread was ready to run and Linux ran something else."""
    try:
        waited = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        waited = 0.0
    return time.perf_counter() - waited


def memory_in_use() -> int:
    """With that of the processes that this thread started, since a data loader's often leak."""

    def pages(process: str) -> int:
        return int(Path("/proc", process, "statm").read_bytes().split()[1])

    total = pages("self")
    with contextlib.suppress(OSError):
        for child in Path("/proc/thread-self/children").read_text().split():
            with contextlib.suppress(OSError):
                total += pages(child)
    return total * resource.getpagesize()


class _OwnTime(threading.local):
    seconds = 0.0
    is_running = False


class StepClock:
    """It is also the log of the probe's other hooks, so that it can leave their time out."""

    def __init__(self, torch: Any, log: ProcessLog) -> None:
        self._torch, self._log = torch, log
        self._ticks, self._own = 0, _OwnTime()

    def write(self, **record: Any) -> None:
        with self._own_time():
            self._log.write(**record)

    @contextlib.contextmanager
    def guard(self, task: str) -> Iterator[None]:
        with self._log.guard("time the steps"):
            # A hook that reads a tensor would wait for the trainer's kernels, on our time.
            if self._torch.cuda.is_initialized() and not is_building_graph(self._torch):
                self._torch.cuda.synchronize()
        with self._own_time(), self._log.guard(task):
            yield

    @contextlib.contextmanager
    def _own_time(self) -> Iterator[None]:
        own = self._own
        if own.is_running:
            yield
            return
        own.is_running, started = True, running_time()
        try:
            yield
        finally:
            own.is_running, own.seconds = False, own.seconds + running_time() - started

    def install(self) -> None:
        # Torch deletes the attribute `optim.optimizer`, and has had this hook since 2.0.
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._after_step)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        if not is_building_graph(self._torch):
            self._tick(optimizer)

    @uncompiled
    def _tick(self, optimizer: Any) -> None:
        with self._log.guard("time the steps"):
            is_watched = any(group.get("probe", True) for group in optimizer.param_groups)
            if not is_watched or self._ticks >= _MAX_TICKS:
                return
            self._ticks += 1
            seconds = running_time() - self._own.seconds
            self.write(tick=seconds, thread=threading.get_ident(), **self._memory())

    def _memory(self) -> dict[str, tuple[int, int]]:
        """The bytes in use, and their peak. The trainer may read the peak, so it is never reset."""
        unit = 1 if sys.platform == "darwin" else 1024
        now = peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        with contextlib.suppress(OSError):
            now = memory_in_use()
        cuda = self._torch.cuda
        if not cuda.is_initialized():
            return {"host": (now, peak)}
        return {"host": (now, peak), "gpu": (cuda.memory_allocated(), cuda.max_memory_allocated())}


def write_line_by_line(metrics: str) -> None:
    """A trainer without torch is timed by its log, which Python would hold back in a buffer."""
    builtins.open = io.open = _LineBuffered(io.open, os.path.realpath(metrics))


class _LineBuffered:
    """Like the built-in `open`, and unlike a function, it does not become a method in a class."""

    def __init__(self, opener: Callable[..., Any], metrics: str) -> None:
        functools.update_wrapper(self, opener)
        self.__module__ = "builtins"  # where pickle finds it by name
        self._open, self._metrics = opener, metrics + os.sep

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        file = self._open(*args, **kwargs)
        is_written = type(file) is io.TextIOWrapper and file.writable()
        name = file.name if is_written else None
        if isinstance(name, str) and (os.path.realpath(name) + os.sep).startswith(self._metrics):
            file.reconfigure(line_buffering=True)
        return file

    def __reduce__(self) -> str:
        return "open"
