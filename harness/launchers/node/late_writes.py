"""Tells a child that still writes the metrics, after the trainer has exited, from a mere helper."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from harness.launchers.node.processes import Descendants, send_signal

FLUSH_SECONDS = 1.0  # for `tee` and its like to pass on what the trainer wrote
QUIET_SECONDS = 5.0
QUIET_SECONDS_IF_BUSY = 30.0
MAX_QUIET_SECONDS = 600.0
_BUSY_SHARE = 0.25  # of one core
_METRIC_FILE = re.compile(r"\.(?:jsonl?|ndjson|csv|tsv|wandb|swanlab)$|tfevents", re.IGNORECASE)
# Helpers print too, so console output counts only where it reads like a metric line.
_CONSOLE_FILE = re.compile(r"\.(?:log|out|txt)$", re.IGNORECASE)
_METRIC_LINE = re.compile(
    rb"(?:step|iter|epoch|episode|update|rollout|eval|loss|reward)[^\n]{0,40}\d", re.IGNORECASE
)
_MAX_READ = 2**20

Stamps = dict[Path, tuple[int, int]]


class MetricsActivity:
    """Follows the size and time of the files, in `metrics` or under it, that a reader takes."""

    def __init__(self, metrics: Path) -> None:
        self._metrics = metrics
        self._stamps = self.read_stamps()
        self._written_at: float | None = None
        self._pauses: deque[float] = deque([0.0], maxlen=10)
        self._next_look = 0.0

    def note_pace(self) -> None:
        """Called often while the trainer runs. It takes 2% of the time, at most."""
        now = time.monotonic()
        if now < self._next_look:
            return
        before, self._stamps = self._stamps, self.read_stamps()
        if before != self._stamps:
            self._pauses.append(now - (self._written_at or now))
            self._written_at = now
        self._next_look = now + max(0.5, (time.monotonic() - now) * 50)

    def written_late(self, descendants: Descendants, is_stopped: Callable[[], bool]) -> Path | None:
        """A file that a leftover process writes to. It watches for two of the trainer's steps."""

        def watch(until: float, before: Stamps | None = None) -> None:
            while time.monotonic() < until and not is_stopped() and descendants.alive():
                if before is not None and self._changed_since(before):
                    return
                time.sleep(0.05)

        started = time.monotonic()
        watch(started + FLUSH_SECONDS)
        if not descendants.alive():
            return None
        before, used = self.read_stamps(), _cpu_seconds(descendants)
        quiet = min(max(QUIET_SECONDS, 2 * max(self._pauses)), MAX_QUIET_SECONDS)
        watch(started + quiet, before)
        if _cpu_seconds(descendants) - used > _BUSY_SHARE * quiet:
            watch(started + QUIET_SECONDS_IF_BUSY, before)
        # What a writer still buffers would be lost to SIGTERM. On SIGINT, Python flushes it.
        files = {path for path in self.read_stamps() if not _CONSOLE_FILE.search(path.name)}
        writers = [pid for pid in descendants.alive() if _has_open_to_write(pid, files)]
        if writers and not self._changed_since(before):
            for pid in writers:
                send_signal(pid, signal.SIGINT)
            watch(time.monotonic() + FLUSH_SECONDS, before)
        return self._changed_since(before)

    def _changed_since(self, before: Stamps) -> Path | None:
        for path, stamp in self.read_stamps().items():
            old = before.get(path, (0, 0))
            if stamp != old and (not _CONSOLE_FILE.search(path.name) or _has_metrics(path, old[0])):
                return path
        return None

    def read_stamps(self) -> Stamps:
        paths = [self._metrics]
        if self._metrics.is_dir():
            paths = [
                Path(folder, name)
                for folder, _, names in os.walk(self._metrics)
                for name in names
                if _METRIC_FILE.search(name) or _CONSOLE_FILE.search(name)
            ]
        stamps = {}
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                stamps[path] = (status.st_size, status.st_mtime_ns)
        return stamps


def _cpu_seconds(descendants: Descendants) -> float:
    return sum(status.cpu_seconds for status in descendants.alive().values())


def _has_metrics(path: Path, offset: int) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(max(offset, path.stat().st_size - _MAX_READ))
            return bool(_METRIC_LINE.search(file.read(_MAX_READ)))
    except OSError:
        return False


def _has_open_to_write(pid: int, files: set[Path]) -> bool:
    real = {path.resolve() for path in files}
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            # The link's own permissions show how the file was opened.
            if link.readlink() in real and link.lstat().st_mode & 0o200:
                return True
    return False
