"""Live progress: the step, the checked metrics and the time left."""

import time
from dataclasses import dataclass

from rich.console import Console, Group
from rich.live import Live

from check_metrics.table import plain, say
from harness.durations import format_duration
from harness.execution.events import Event, Idle, Launched, Notice, Polled, Reached
from harness.launchers.base import JobState
from harness.recipe.layers import shown
from harness.runs.plan import RunPlan

REFRESH_SECONDS = 0.5
# A log gets a line this often at first, and then at every tenth of the time gone by.
LOG_LINE_SECONDS = 5.0
QUEUED_LOG_LINE_SECONDS = 1800.0
# Just after the first look at the run's metrics.
_FIRST_LINE_SECONDS = 0.75
MAX_METRICS_SHOWN = 4
_STYLES = {"detail": "dim", "headline": "bold", "warning": "yellow"}


@dataclass
class _Row:
    next_log_line: float
    line: str = ""
    is_queued: bool = True


class Progress:
    """A listener that redraws in place on a terminal. In a log, it prints a line now and then."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._rows: dict[str, _Row] = {}
        self._next_redraw = time.monotonic() + REFRESH_SECONDS

    def __call__(self, event: Event) -> None:
        match event:
            case Launched(plan):
                where = f"{plan.recipe.name}: seed {plan.seed}, in {shown(plan.run_dir)}"
                say(self.console, where, "dim")
            case Polled(plan, state, reached):
                self._update(plan, state, reached)
            case Notice(text, weight):
                say(self.console, text, _STYLES[weight])
            case Idle():
                self._rows.clear()
                self._live.stop()

    def _update(self, plan: RunPlan, state: JobState, reached: Reached | None) -> None:
        if state.phase == "ended":
            # The display is taken down so that results can be printed; the next update restores it.
            self._rows.pop(plan.id, None)
            self._live.stop()
            return
        now, is_queued = time.monotonic(), state.phase == "queued"
        row = self._rows.setdefault(plan.id, _Row(now + _FIRST_LINE_SECONDS))
        if row.is_queued and not is_queued:
            row.next_log_line = now + _FIRST_LINE_SECONDS
        row.line = f"{plan.recipe.name}: {_describe(plan, state, reached)}"
        row.is_queued = is_queued
        if self.console.is_terminal:
            self._redraw(now)
        elif now >= row.next_log_line:
            pause = QUEUED_LOG_LINE_SECONDS if is_queued else state.seconds / 10
            row.next_log_line = now + max(pause, LOG_LINE_SECONDS)
            say(self.console, row.line, "dim")

    def _redraw(self, now: float) -> None:
        if now >= self._next_redraw:
            self._next_redraw = now + REFRESH_SECONDS
            # Running ones first, since a whole suite does not fit a screen.
            rows = sorted(self._rows.values(), key=lambda row: row.is_queued)
            self._live.start()
            self._live.update(Group(*(plain(row.line) for row in rows)), refresh=True)


def _describe(plan: RunPlan, state: JobState, reached: Reached | None) -> str:
    if state.waiting_for or state.phase == "queued":
        return f"waiting for {state.waiting_for or 'its turn'}"
    if reached is None:
        return f"starting, {format_duration(state.seconds)}"
    total = plan.schedule.max_steps
    parts = [f"step {reached.steps}/{total}" if total else f"step {reached.steps}"]
    parts += [f"{name} {value:.3g}" for name, value in reached.latest.items()][:MAX_METRICS_SHOWN]
    if reached.seconds_left is not None:
        parts.append(f"{format_duration(reached.seconds_left)} left")
    return ", ".join(parts)
