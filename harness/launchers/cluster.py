"""What the launchers share whose jobs run elsewhere, and go on if the harness dies."""

import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from check_metrics.errors import UnfinishedError
from harness.durations import format_duration
from harness.launchers import endings
from harness.launchers.base import Job, JobState, LauncherError

PATIENCE_SECONDS = 900.0
CANCEL_SECONDS = 120.0
_CANCEL_POLL_SECONDS = 0.5


class ClusterUnreachable(LauncherError, UnfinishedError):
    """The jobs may well be running, so they are left for a later call to pick up."""


class ClusterLauncher(ABC):
    """Asks about all its jobs at once, and no more often than `poll_seconds`.

    A job is given up once it has been queued for `max_wait` seconds in which none of the others
    ran. Time spent behind our own jobs does not count, since that queue is moving.
    """

    # Whether jobs run with this machine's software, so that requirements can be checked here.
    runs_our_software = False

    def __init__(self, poll_seconds: float, max_wait: float | None = None) -> None:
        self.poll_seconds, self._max_wait = poll_seconds, max_wait
        self._queued_since: dict[str, float] = {}
        self._states: dict[str, JobState] = {}
        self._next_poll = 0.0
        self._silent_since: float | None = None

    @abstractmethod
    def missing_requirement(self, job: Job) -> str | None: ...

    @abstractmethod
    def enqueue(self, handle: str, job: Job) -> None:
        """Submits the job under this name, unless an earlier call did: then it is followed."""

    @abstractmethod
    def look(self, handles: Sequence[str]) -> list[JobState]:
        """Asks the cluster. Raises LauncherError if it does not answer."""

    @abstractmethod
    def stop(self, handles: Sequence[str]) -> None:
        """Tells the cluster to end the jobs."""

    def submit(self, job: Job) -> str:
        handle = handle_of(job)
        self.enqueue(handle, job)
        self._states[handle] = JobState("queued")
        self._next_poll = 0.0
        return handle

    def poll(self, handles: Sequence[str]) -> list[JobState]:
        if time.monotonic() >= self._next_poll:
            try:
                self._refresh(handles)
                self._give_up_on_overdue(handles)
                self._silent_since = None
            except LauncherError as error:
                self._wait_for_an_answer(error, handles)
            self._next_poll = time.monotonic() + self.poll_seconds
        return [self._states[handle] for handle in handles]

    def cancel(self, handles: Sequence[str]) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        try:
            while live := self._unfinished(handles):
                if time.monotonic() > deadline:
                    raise LauncherError(f"They did not end in {format_duration(CANCEL_SECONDS)}.")
                self.stop(live)
                time.sleep(_CANCEL_POLL_SECONDS)
                self._refresh(live)
        except LauncherError as error:
            raise ClusterUnreachable(
                f"These jobs may still be running: {', '.join(live)}. {error} "
                "Cancel them yourself, or repeat the call to pick them up."
            ) from None

    def _unfinished(self, handles: Sequence[str]) -> list[str]:
        return [handle for handle in handles if self._states[handle].phase != "ended"]

    def _refresh(self, handles: Sequence[str]) -> None:
        if live := self._unfinished(handles):
            self._states.update(zip(live, self.look(live), strict=True))

    def _give_up_on_overdue(self, handles: Sequence[str]) -> None:
        if self._max_wait is None:
            return
        if any(self._states[handle].phase == "running" for handle in handles):
            self._queued_since.clear()
            return
        now = time.monotonic()
        for handle in self._unfinished(handles):
            if now - self._queued_since.setdefault(handle, now) > self._max_wait:
                self.stop([handle])
                state = self._states[handle]
                failure = (
                    f"The job was cancelled after {format_duration(self._max_wait)} of waiting for "
                    f"{(state.waiting_for or 'the cluster').rstrip('.')}. Ask for fewer resources, "
                    "or raise the launcher's max_wait in converge.yaml."
                )
                self._states[handle] = endings.ended(endings.CANNOT_RUN, failure, state.seconds)

    def _wait_for_an_answer(self, error: LauncherError, handles: Sequence[str]) -> None:
        """The controller may only be restarting, which loses no job, so we wait for a while."""
        self._silent_since = self._silent_since or time.monotonic()
        if time.monotonic() - self._silent_since >= PATIENCE_SECONDS:
            raise ClusterUnreachable(
                f"The cluster has not answered for {format_duration(PATIENCE_SECONDS)}. {error} "
                "The jobs were left alone. Repeat the call to pick them up."
            ) from None
        for handle in self._unfinished(handles):
            waiting_for = f"the cluster to answer ({error})"
            self._states[handle] = replace(self._states[handle], waiting_for=waiting_for)


def handle_of(job: Job) -> str:
    """A name that is safe anywhere, and the same in the call that picks the job up."""
    readable = re.sub(r"[^A-Za-z0-9_.-]", "_", job.name)[:60]
    place = hashlib.sha256(f"{job.run_dir}#{job.launch}".encode(errors="replace")).hexdigest()
    return f"converge-{readable}-{place[:12]}"
