"""Hands out this machine's GPUs among processes, first come first served.

Each GPU has a lock file. A process that wants some holds a locked ticket, and takes nothing while
an older ticket wants any of the GPUs that it can see. So small jobs never starve a large one.
"""

import contextlib
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from harness.launchers.base import LauncherError
from harness.launchers.locks import is_held, try_lock
from harness.launchers.node.hardware import identity_of

FOLDER_VARIABLE = "CONVERGE_GPU_LOCKS"
# Not under TMPDIR, which differs between the processes that must meet here.
DEFAULT_FOLDER = "/tmp/converge-gpus-v1"


@dataclass(frozen=True)
class Lease:
    """The GPUs stay taken until every copy of the descriptors, inherited ones too, is closed."""

    gpus: list[str]
    descriptors: list[int]

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


class GpuQueue:
    """One process's place in the line."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)
        self._ticket: tuple[Path, int] | None = None

    def take(self, count: int, among: Sequence[str]) -> Lease | None:
        """All of the GPUs or none. With none, the place in the line is kept for the next call."""
        names = {gpu: quote(identity_of(gpu), safe="") for gpu in among}
        try:
            self._ticket = self._ticket or self._join(" ".join(names.values()))
            if self._wanted_by_older(self._ticket[0]) & set(names.values()):
                return None
            lease = self._lock(count, names)
        except OSError as error:
            self.leave()
            raise LauncherError(self._unusable(error.strerror)) from None
        if lease:
            self.leave()
        return lease

    def leave(self) -> None:
        if self._ticket:
            (path, descriptor), self._ticket = self._ticket, None
            path.unlink(missing_ok=True)
            os.close(descriptor)

    def fault(self) -> str | None:
        """Why no lock could be taken, found without taking one."""
        nearest = next(path for path in (self._folder, *self._folder.parents) if path.exists())
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            return None
        return self._unusable(f"{nearest} is not a folder that you can write to")

    def _unusable(self, reason: str | None) -> str:
        return (
            f"The GPU locks in {self._folder} cannot be used: {reason}. Point "
            f"{FOLDER_VARIABLE} at a local folder that all users of this machine can write to."
        )

    def _join(self, wanted: str) -> tuple[Path, int]:
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)
        # Others delete an unlocked ticket, so it is locked under another name first.
        draft = self._folder / f"draft-{secrets.token_hex(8)}"
        descriptor = try_lock(draft)
        assert descriptor is not None
        os.write(descriptor, wanted.encode())
        name = f"ticket-{time.monotonic_ns():020}-{secrets.token_hex(4)}"
        return draft.rename(self._folder / name), descriptor

    def _wanted_by_older(self, own: Path) -> set[str]:
        wanted: set[str] = set()
        for ticket in self._folder.glob("ticket-*"):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if not is_held(ticket):
                    ticket.unlink()
                elif ticket.name < own.name:
                    wanted.update(ticket.read_text().split())
        return wanted

    def _lock(self, count: int, names: dict[str, str]) -> Lease | None:
        lease = Lease([], [])
        try:
            for gpu, name in names.items():
                if (descriptor := try_lock(self._folder / f"gpu-{name}")) is not None:
                    lease.gpus.append(gpu)
                    lease.descriptors.append(descriptor)
                if len(lease.gpus) == count:
                    return lease
        except OSError:
            lease.close()
            raise
        lease.close()
        return None
