"""Launches planned runs as there is room, sees each through its segments, and hands it back."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from check_metrics import History
from check_metrics.english import counted
from harness.execution import stages
from harness.execution.attempt import Attempt, collect
from harness.execution.crash import with_cause
from harness.execution.events import Launched, Listener, Notice, Polled
from harness.execution.journal import Entry, Journal
from harness.execution.run_trees import close_run_tree, in_own_layer, open_run_tree
from harness.execution.watch import Watch
from harness.judge.certainty import broken_check
from harness.launchers import endings
from harness.launchers.base import JobState, Launcher, LauncherError
from harness.launchers.cluster import ClusterLauncher
from harness.launchers.local import LocalLauncher, usable_cores
from harness.launchers.signals import interrupts_deferred
from harness.runs.folder import create_folder, mask_run, reopen_folder
from harness.runs.masking import secrets_of
from harness.runs.packages import trainer_packages
from harness.runs.plan import RunPlan

POLL_SECONDS = 0.05
CLUSTER_POLL_SECONDS = 0.25  # The launcher asks the cluster itself less often still.


def runs_our_software(launcher: Launcher) -> bool:
    """Whether its jobs see this machine's programs, and not a container's or another machine's."""
    return not isinstance(launcher, ClusterLauncher) or launcher.runs_our_software


def missing_requirement(plan: RunPlan, launcher: Launcher) -> str | None:
    """Why this run cannot start here, if so."""
    for name in plan.recipe.pass_env:
        if name not in os.environ:
            return f"The recipe passes on the environment variable {name}. Set it."
    lack = launcher.missing_requirement(plan.job)
    if lack or not runs_our_software(launcher):
        return lack
    return plan.stack.missing_requirement(plan.recipe, plan.invocation)


@dataclass(frozen=True)
class Limits:
    at_once: int | None  # if None, a CPU run takes a core, and the launcher queues the others
    max_retries: int
    stop_early: bool


@dataclass(eq=False)
class _Flight:
    plan: RunPlan
    entry: Entry
    watch: Watch
    seconds: float = 0.0  # that its latest launch has run


class Runner:
    """More plans may be added while `attempts` is being read."""

    def __init__(
        self, launcher: Launcher, listener: Listener, journal: Journal, limits: Limits
    ) -> None:
        self._launcher, self._tell = launcher, listener
        self._journal, self._limits = journal, limits
        self._on_cluster = isinstance(launcher, ClusterLauncher)
        self._mounts_overlays = getattr(launcher, "mounts_overlays", False)
        self._waiting: list[_Flight] = []
        self._active: dict[str, _Flight] = {}

    def add(self, plan: RunPlan, entry: Entry, urgent: bool = False) -> None:
        """An urgent one goes before those that wait, since a verdict hangs on it."""
        flight = _Flight(plan, entry, Watch(plan, self._limits.stop_early))
        self._waiting.insert(0 if urgent else len(self._waiting), flight)

    def attempts(self) -> Iterator[Attempt]:
        while self._waiting or self._active:
            while flight := next(filter(self._has_room_for, self._waiting), None):
                self._waiting.remove(flight)
                if attempt := self._start(flight):
                    yield self._closed(attempt)
            handles = list(self._active)
            for handle, state in zip(handles, self._launcher.poll(handles), strict=True):
                if attempt := self._follow(handle, state):
                    yield self._closed(attempt)
            if self._active:
                time.sleep(CLUSTER_POLL_SECONDS if self._on_cluster else POLL_SECONDS)

    def cancel(self) -> list[Attempt]:
        """Ends whatever is running, and returns what it left."""
        active, self._active = self._active, {}
        self._waiting.clear()
        if active and self._on_cluster:
            self._tell(Notice(f"Cancelling {counted(len(active), 'job')}."))
        self._launcher.cancel(list(active))
        interrupted = endings.ended(endings.INTERRUPTED, "The run was interrupted.")
        return [
            self._closed(self._attempt(flight, replace(interrupted, seconds=flight.seconds)))
            for flight in active.values()
        ]

    def _closed(self, attempt: Attempt) -> Attempt:
        """Its job has ended for good, so nothing needs the secrets in its files any more."""
        plan, launcher = attempt.plan, self._launcher
        mask_run(plan, attempt.history)
        is_known = isinstance(launcher, LocalLauncher | ClusterLauncher)
        is_here = is_known and runs_our_software(launcher)
        has_run = attempt.cause != endings.CANNOT_RUN
        packages = trainer_packages(self._as_launched(plan), is_here) if has_run else {}
        close_run_tree(plan, getattr(launcher, "shares_folders", True), not attempt.problems)
        return replace(attempt, packages=packages)

    def _as_launched(self, plan: RunPlan) -> RunPlan:
        return in_own_layer(plan) if runs_our_software(self._launcher) else plan

    def _has_room_for(self, flight: _Flight) -> bool:
        if flight.entry.started:
            return True  # It is being picked up, and Ctrl-C must reach it.
        if self._limits.at_once is not None:
            return len(self._active) < self._limits.at_once
        if self._on_cluster or flight.plan.job.gpus:
            return True
        return sum(not other.plan.job.gpus for other in self._active.values()) < usable_cores()

    def _start(self, flight: _Flight) -> Attempt | None:
        plan, entry = flight.plan, flight.entry
        if entry.started:
            reopen_folder(plan.run_dir)
        else:
            entry.started, entry.on_cluster = datetime.now(UTC), self._on_cluster
            create_folder(plan)
            open_run_tree(plan, self._mounts_overlays)
            if lack := missing_requirement(plan, self._launcher):
                return self._refused(flight, lack)
        self._tell(Launched(plan))
        return self._launch(flight)

    def _launch(self, flight: _Flight) -> Attempt | None:
        overlay, entry = open_run_tree(flight.plan, self._mounts_overlays), flight.entry
        plan = self._as_launched(flight.plan)
        segments = plan.job.segments - entry.segments
        job = replace(plan.job, launch=entry.launch, segments=segments, overlay=overlay)
        job = (stages.finishing if entry.finishing else stages.staged)(plan, job)
        try:
            with interrupts_deferred():
                self._journal.save(entry)
                self._active[self._launcher.submit(job)] = flight
        except LauncherError as error:
            return self._refused(flight, str(error))
        return None

    def _refused(self, flight: _Flight, reason: str) -> Attempt:
        assert flight.entry.started is not None
        if flight.entry.launch > 1:
            return self._attempt(flight, endings.ended(endings.CANNOT_RUN, reason))
        started, cause = flight.entry.started, endings.CANNOT_RUN
        return Attempt(History({}), (reason,), cause, plan=flight.plan, started=started)

    def _follow(self, handle: str, state: JobState) -> Attempt | None:
        flight = self._active[handle]
        flight.seconds = state.seconds
        if stop := flight.entry.ending or flight.watch.look(state, len(self._active) - 1):
            # It is written down first, or a later call would see only that the job was cancelled.
            flight.entry.ending = state = stop
            self._journal.save(flight.entry)
            self._launcher.cancel([handle])
        self._tell(Polled(flight.plan, state, flight.watch.reached))
        if state.phase != "ended":
            return None
        log, secrets = flight.plan.job.log, secrets_of(flight.plan.recipe)
        attempt = self._attempt(flight, with_cause(state, log, self._on_cluster, secrets))
        del self._active[handle]
        if self._moves_to_next_segment(flight, state, attempt):
            plan, entry = flight.plan, flight.entry
            place = f"segment {entry.segments + 1} of {plan.job.segments}"
            why = f" ({attempt.cause})" if attempt.cause else ""
            self._tell(Notice(f"{plan.recipe.name}: resuming in {place}{why}"))
            return self._launch(_Flight(plan, entry, Watch(plan, self._limits.stop_early)))
        if self._is_due_to_finish(flight, attempt):
            entry = flight.entry
            entry.finishing, entry.launch = True, entry.launch + 1
            entry.seconds += state.seconds
            return self._launch(_Flight(flight.plan, entry, Watch(flight.plan, False)))
        flight.entry.ending = state
        self._journal.save(flight.entry)
        return attempt

    def _is_due_to_finish(self, flight: _Flight, attempt: Attempt) -> bool:
        """Whether the last segment is done, and the recipe's `after` commands are still to run."""
        plan, entry = flight.plan, flight.entry
        if entry.finishing or entry.ending or attempt.cause or not attempt.history:
            return False
        return stages.finishes_apart(plan) and not plan.schedule.shortfall(attempt.history)

    def _moves_to_next_segment(self, flight: _Flight, state: JobState, attempt: Attempt) -> bool:
        """The end of a segment is not the end of the run."""
        plan, entry = flight.plan, flight.entry
        if plan.job.segments == 1 or entry.ending or entry.finishing:
            return False
        if self._limits.stop_early and broken_check(plan, attempt.history):
            return False
        is_short = not attempt.history or plan.schedule.shortfall(attempt.history)
        ran_out_of_time = attempt.cause == endings.TIMEOUT or (is_short and not attempt.cause)
        # Segments that the infrastructure took are given back, as far as the retries go.
        lost = state.segments_lost + attempt.infrastructure
        given_back = min(lost, max(self._limits.max_retries - entry.retries, 0))
        used = entry.segments + state.segment - given_back
        if not (ran_out_of_time or attempt.infrastructure) or used >= plan.job.segments:
            return False
        entry.retries += given_back
        entry.seconds += state.seconds
        entry.segments, entry.launch = used, entry.launch + 1
        return True

    def _attempt(self, flight: _Flight, state: JobState) -> Attempt:
        entry = flight.entry
        assert entry.started is not None
        return collect(flight.plan, entry.started, entry.seconds + state.seconds, state)
