"""Reads a live run's metrics now and then, for its progress and for a reason to stop it."""

import contextlib
import time

from check_metrics import History, SourceError
from harness.durations import format_duration
from harness.execution.events import Reached
from harness.judge.certainty import broken_check, has_last_step
from harness.judge.measurements import last_step_wanted, logged_steps
from harness.launchers import endings
from harness.launchers.base import JobState
from harness.runs.plan import RunPlan

LOOK_SECONDS = 0.5
# Reading large live logs may take this share of the time, at most, over all runs.
READING_SHARE = 0.02


class Watch:
    """Its clock is the job's running time, which stands still in a queue or a silent cluster."""

    def __init__(self, plan: RunPlan, stops_on_failure: bool) -> None:
        self._plan, self._stops_on_failure = plan, stops_on_failure
        self._next_look = time.monotonic() + LOOK_SECONDS
        self._has_read = False
        self._place: tuple[int, int] | None = None  # the segment and the step
        self._moved_at = 0.0
        self._first_seen: tuple[float, int] | None = None
        self.reached: Reached | None = None

    def look(self, state: JobState, others: int) -> JobState | None:
        """Reads the run if that is due. Returns the ending to give it, if it should stop."""
        now = time.monotonic()
        if state.phase != "running" or now < self._next_look:
            return None
        history = History({})
        # A log that is absent or half written is normal here. The final read reports any fault.
        with contextlib.suppress(SourceError):
            history = self._plan.source.read()
        done = max(self._plan.schedule.steps_done(history), 0)
        self.reached = self._reached(history, done, state.seconds) if done else None
        ending = self._failure(history, state) or self._overrun(history, state)
        ending = ending or self._stall(done, state, history)
        # The first read also imports the reader, so it says little about the next.
        took = (time.monotonic() - now) * self._has_read
        self._has_read = bool(history)
        self._next_look = now + max(LOOK_SECONDS, took * (1 + others) / READING_SHARE)
        return ending

    def _failure(self, history: History, state: JobState) -> JobState | None:
        # Past its last step there is nothing to save, and the run can still end whole.
        if not self._stops_on_failure or has_last_step(self._plan, history):
            return None
        if check := broken_check(self._plan, history):
            failure = f"The run was stopped early, since this had failed for good: {check}"
            return endings.ended(endings.STOPPED_EARLY, failure, state.seconds)
        return None

    def _overrun(self, history: History, state: JobState) -> JobState | None:
        """A side of a comparison that ignores max_steps is ended, and that is no failure."""
        steps = self._plan.observing and self._plan.observing.steps
        if not steps or self._plan.recipe.after:  # Those commands need it to end by itself.
            return None
        last = last_step_wanted(history, self._plan.schedule, steps)
        # One more step may be a closing summary. Two show that it trains on.
        if last is None or sum(step > last for step in logged_steps(history)) < 2:
            return None
        return JobState("ended", seconds=state.seconds)

    def _stall(self, done: int, state: JobState, history: History) -> JobState | None:
        if self._place != (state.segment, done):
            self._place, self._moved_at = (state.segment, done), state.seconds
        limit = self._plan.recipe.stall_timeout
        if limit is None or state.seconds - self._moved_at <= limit:
            return None
        if self._plan.recipe.after and has_last_step(self._plan, history):
            return None  # The `after` commands log no steps.
        since = f" after step {self._plan.schedule.first_step + done - 1}" if done else ""
        failure = f"The run stalled: no step came for {format_duration(limit)}{since}."
        return endings.ended(endings.STALLED, failure, state.seconds)

    def _reached(self, history: History, done: int, seconds: float) -> Reached:
        latest = {
            metric: next(reversed(series.values()))
            for metric in self._plan.checked_metrics
            if isinstance(series := history.get(metric), dict) and series
        }
        # The pace is taken from the first step seen, which leaves start-up out of it.
        since, first = self._first_seen = self._first_seen or (seconds, done)
        total = self._plan.schedule.max_steps
        if not (total and first < done < total):
            return Reached(done, latest)
        return Reached(done, latest, (total - done) * (seconds - since) / (done - first))
