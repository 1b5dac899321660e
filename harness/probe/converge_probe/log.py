"""What the probe is told, and the log that each process appends to."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2

LOGS_VARIABLE = "CONVERGE_PROBE_LOGS"
METRICS_VARIABLE = "CONVERGE_PROBE_METRICS"
NUDGE_VARIABLE = "CONVERGE_PROBE_NUDGE"
FLOAT32_VARIABLE = "CONVERGE_PROBE_FLOAT32"  # Unless it is empty, autocast is switched off.
TENSORS_VARIABLE = "CONVERGE_PROBE_TENSORS"  # If it is empty, the steps are only timed.
ROOTS_VARIABLE = "CONVERGE_PROBE_ROOTS"  # one on each line
FOLLOWED_FILE = "followed.json"  # beside sitecustomize.py, since a variable could not hold it
DRAWS_FILE = "draws.json"  # beside it too: the tokens that the run is to take in place of its own
# Set by the first process of a launch, and inherited by those that it starts.
_LAUNCH_VARIABLE = "CONVERGE_PROBE_LAUNCH"


class ProcessLog:
    """Lines of JSON, in a file of this process's own that is made when the first is written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._launch = os.environ.setdefault(_LAUNCH_VARIABLE, os.urandom(8).hex())
        self._problems: set[str] = set()
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._path = self._folder / f"{os.urandom(8).hex()}.jsonl"
        self._header: dict[str, Any] | None = {
            "format_version": FORMAT_VERSION,
            "launch": self._launch,
            "started": time.time(),
        }

    def write(self, **record: Any) -> None:
        """Nothing is buffered or held open: the trainer may be killed, or close our descriptor."""
        records = [record]
        with contextlib.suppress(OSError):
            if self._header:
                self._folder.mkdir(parents=True, exist_ok=True)
                records.insert(0, self._header)
            with self._path.open("ab", buffering=0) as file:
                file.write("".join(json.dumps(each) + "\n" for each in records).encode())
            self._header = None

    @contextlib.contextmanager
    def guard(self, task: str) -> Iterator[None]:
        """A fault in the probe is logged, once, and never reaches the trainer."""
        try:
            yield
        except Exception as error:
            if task not in self._problems:
                self._problems.add(task)
                reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                self.write(problem=f"The probe could not {task} ({reason}).")
