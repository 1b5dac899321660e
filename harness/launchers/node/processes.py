"""Keeps track of everything that a command starts, and ends it, even if we are killed."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

GRACE_SECONDS = 3.0
_PR_SET_CHILD_SUBREAPER = 36
_F_SETSIG = 10


class Tripwire:
    """Has Linux signal a process, or the group `-target`, when we die or close this.

    It is a pipe whose ends both have O_ASYNC set. Whichever end the kernel closes first, it
    signals the owner of the other, so this needs no process of ours to survive.
    """

    def __init__(self, target: int, number: int) -> None:
        self._ends = os.pipe() if sys.platform == "linux" else ()
        for end in self._ends:
            with contextlib.suppress(OSError):  # The target may have ended already.
                fcntl.fcntl(end, fcntl.F_SETOWN, target)
                fcntl.fcntl(end, _F_SETSIG, number)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for end in self._ends:
            os.close(end)
        self._ends = ()


class ProcessStatus(NamedTuple):
    parent: int
    group: int
    is_zombie: bool = False
    cpu_seconds: float = 0.0


class Descendants:
    """Makes this process adopt orphans, daemons included, so only a supervisor may create one."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._unrelated: set[int] = set()
        self._tripwires: dict[int, Tripwire] = {}
        self.exit_codes: dict[int, int] = {}

    def alive(self) -> dict[int, ProcessStatus]:
        """Also reaps those that have ended, and ties each new process group to our own life."""
        self._reap()
        found = {pid: status for pid, status in self._find().items() if not status.is_zombie}
        own_group = os.getpgrp()
        targets = {pid if each.group == own_group else -each.group for pid, each in found.items()}
        for target in targets - self._tripwires.keys():
            with contextlib.suppress(OSError):
                self._tripwires[target] = Tripwire(target, signal.SIGKILL)
        for target in self._tripwires.keys() - targets:
            if not send_signal(target, 0):
                self._tripwires.pop(target).close()
        return found

    def end(self) -> None:
        """Asks each to end, kills those that outlast the grace, and returns when none is left."""
        deadline = time.monotonic() + GRACE_SECONDS
        asked: set[int] = set()
        while self._reap():
            is_late = time.monotonic() > deadline
            # A zombie may be the first thread of a process whose other threads still run.
            for pid in self._find():
                if is_late or pid not in asked:
                    send_signal(pid, signal.SIGKILL if is_late else signal.SIGTERM)
                    asked.add(pid)
            time.sleep(0.02)

    def _reap(self) -> bool:
        """Whether any child is left. We adopt orphans, so that covers all descendants."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                self.exit_codes.setdefault(pid, os.waitstatus_to_exitcode(status))
        except ChildProcessError:
            return False

    def _find(self) -> dict[int, ProcessStatus]:
        table = self._from_proc() if sys.platform == "linux" else _from_ps()
        table.pop(os.getpid(), None)
        ours = _offspring({os.getpid()}, table)
        # A process that is not our descendant never becomes one, so we read it only once.
        self._unrelated |= _offspring({0, *self._unrelated}, table)
        return {pid: table[pid] for pid in ours}

    def _from_proc(self) -> dict[int, ProcessStatus]:
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
        self._unrelated &= pids
        table = {}
        for pid in pids - self._unrelated:
            with contextlib.suppress(OSError, IndexError):
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                used = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
                table[pid] = ProcessStatus(int(fields[1]), int(fields[2]), fields[0] == b"Z", used)
        return table


def send_signal(target: int, number: int) -> bool:
    """Whether the process, or the group `-target`, exists."""
    try:
        os.kill(target, number)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _offspring(roots: set[int], table: dict[int, ProcessStatus]) -> set[int]:
    found: set[int] = set()
    while roots := {pid for pid, status in table.items() if status.parent in roots} - found:
        found |= roots
    return found


def _from_ps() -> dict[int, ProcessStatus]:
    listing = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="]
    with subprocess.Popen(listing, stdout=subprocess.PIPE) as ps:
        rows = [[int(word) for word in line.split()] for line in ps.communicate()[0].splitlines()]
    return {pid: ProcessStatus(parent, group) for pid, parent, group in rows if pid != ps.pid}
