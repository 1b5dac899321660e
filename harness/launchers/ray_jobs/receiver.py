"""Reads the agent's reports, and writes the files that they carry into the run folder."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

from harness.launchers.node.ray_agent import PREFIX, decoded


class Receiver:
    """Reading a log from its start again, as after a pick-up, rebuilds the same files."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir.resolve()
        self._position = 0
        self._written: set[str] = set()
        self.seconds = 0.0
        self.record: dict[str, Any] | None = None
        self.damaged: list[str] = []

    def read(self, log: str) -> None:
        """Takes the whole log each time, which is how Ray gives it."""
        end = log.rfind("\n") + 1
        for line in log[self._position : end].split("\n"):
            if line.startswith(PREFIX):
                try:
                    self._apply(json.loads(line.removeprefix(PREFIX)))
                except (ValueError, OSError, zlib.error):
                    continue  # The digests at the end show whether a file suffered.
        self._position = max(end, self._position)

    def _apply(self, report: object) -> None:
        match report:
            case {"file": str(name), "offset": int(offset), "data": str(data)}:
                path, content = self._path(name), decoded(data)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.truncate(offset)
                    file.write(content)
                self._written.add(name)
            case {"seconds": float(seconds)}:
                self.seconds = seconds
            case {"record": dict(record), "digests": dict(digests)}:
                self.damaged = [name for name in digests if self._digest(name) != digests[name]]
                self.record = record
                for name in self._written - digests.keys():
                    self._path(name).unlink(missing_ok=True)

    def _digest(self, name: str) -> str | None:
        try:
            return hashlib.sha256(self._path(name).read_bytes()).hexdigest()
        except (ValueError, OSError):
            return None

    def _path(self, name: str) -> Path:
        path = (self._run_dir / name).resolve()
        if not path.is_relative_to(self._run_dir):
            raise ValueError(f"{name} lies outside the run folder")
        return path
