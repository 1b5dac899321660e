"""Measures a command from outside: its processes' memory, and when its metrics were written."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from harness.launchers.node.late_writes import Stamps

FORMAT_VERSION = 1
FOLDER = "probe"  # in the run's folder. Every launcher brings it back.
_MAX_MARKS = 2000
_SHARE = 0.02  # of the time, which adding up the memory may take
_SIZES = re.compile(rb"^(Rss|Anonymous|Pss_Anon): +(\d+)", re.MULTILINE)


class UsageMeter:
    """Its clock leaves out the time in which the command waited for a core."""

    def __init__(self, env: Mapping[str, str], stamps: Callable[[], Stamps]) -> None:
        self._run_dir = env.get("CONVERGE_RUN_DIR")
        # Only the short runs of a comparison have the probe, and need their steps timed.
        self._stamps = stamps if "CONVERGE_PROBE_LOGS" in env else dict
        self._written: Stamps = self._stamps()
        self._started, self._waited = time.time(), 0.0
        self._waits: dict[int, float] = {}
        self._marks: list[dict[str, Any]] = []
        self._peak, self._next_sum = 0, 0.0

    def look(self, pids: Collection[int]) -> None:
        """Called many times a second, and once more when the command has ended."""
        # A child that has not yet started its program shows all of its parent's memory again.
        settled = [pid for pid in pids if pid in self._waits]
        waits = {pid: _seconds_waited(pid) for pid in pids}
        gained = (wait - self._waits.get(pid, 0) for pid, wait in waits.items())
        self._waited += max([0, *gained])
        self._waits = waits
        if time.monotonic() >= self._next_sum:
            before = time.process_time()
            self._peak = max(self._peak, _total_memory(settled))
            self._next_sum = time.monotonic() + (time.process_time() - before) / _SHARE
        if len(self._marks) < _MAX_MARKS and (stamps := self._stamps()) != self._written:
            self._written = stamps
            self._mark(stamps, settled)

    def save(self) -> None:
        if not self._run_dir:
            return
        # The kernel keeps each process's own peak, however brief it was.
        unit = 1 if sys.platform == "darwin" else 1024
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
        usage = {
            "format_version": FORMAT_VERSION,
            "node": os.environ.get("SLURMD_NODENAME"),
            "seconds": time.time() - self._started - self._waited,
            "peak_memory": max(self._peak, largest),
            "marks": self._marks,
        }
        with contextlib.suppress(OSError):
            (folder := Path(self._run_dir, FOLDER)).mkdir(exist_ok=True)
            (folder / f"usage-{os.urandom(8).hex()}.json").write_text(json.dumps(usage))

    def _mark(self, stamps: Stamps, pids: list[int]) -> None:
        """A file's own time is more exact than the moment at which we noticed it."""
        if stamps:
            written = max(when for _, when in stamps.values()) / 1e9
            sizes = {
                os.path.relpath(path, self._run_dir): size for path, (size, _) in stamps.items()
            }
            seconds, memory = written - self._started - self._waited, sum(map(_resident, pids))
            self._marks.append({"seconds": seconds, "sizes": sizes, "memory": memory})


def _total_memory(pids: list[int]) -> int:
    """Pages that forked processes share count once, and so do libraries and shared memory."""
    own, mapped = 0, 0
    for pid in pids:
        sizes = {name: int(size) for name, size in _SIZES.findall(_about(pid, "smaps_rollup"))}
        anonymous = sizes.get(b"Anonymous", 0)
        own += sizes.get(b"Pss_Anon", anonymous)
        mapped = max(mapped, sizes.get(b"Rss", 0) - anonymous)
    return (own + mapped) * 1024


def _resident(pid: int) -> int:
    return _second_number(_about(pid, "statm")) * resource.getpagesize()


def _seconds_waited(pid: int) -> float:
    return _second_number(_about(pid, "schedstat")) / 1e9


def _second_number(text: bytes) -> int:
    return int(text.split()[1]) if text else 0


def _about(pid: int, name: str) -> bytes:
    """Empty once the process has ended, and on a system other than Linux."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
