"""Live progress: the step, the checked metrics and the time left."""

import contextlib
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from rich.console import Console, Group
from rich.live import Live

from check_metrics import SourceError
from check_metrics.table import plain
from harness.durations import format_duration
from harness.launchers.base import JobState
from harness.runs.attempt import read_history
from harness.runs.plan import RunPlan

REFRESH_SECONDS = 0.5
# A log gets a line this often at first, and then at every tenth of the time gone by.
LOG_LINE_SECONDS = 5.0
# Reading a large live log may take this share of the time, at most.
READING_SHARE = 0.02
MAX_METRICS_SHOWN = 4


@dataclass
class _Watched:
    line: str = ""
    next_look: float = 0.0
    first_seen: tuple[float, int] | None = None


class Progress:
    """Redraws in place on a terminal. In a log, it prints a line now and then."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._watched: dict[int, _Watched] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        self.console.print(plain(message, "dim"), soft_wrap=True)

    def update(self, plan: RunPlan, state: JobState) -> None:
        if state.phase == "ended":
            # The display is taken down so that results can be printed; the next update restores it.
            self._watched.pop(id(plan), None)
            self._live.stop()
            return
        now = time.monotonic()
        watched = self._watched.setdefault(id(plan), _Watched(next_look=now + REFRESH_SECONDS))
        if now < watched.next_look:
            return
        watched.line = f"{plan.recipe.name}: {_describe(plan, state, watched)}"
        pause = (time.monotonic() - now) / READING_SHARE
        if self.console.is_terminal:
            watched.next_look = now + max(pause, REFRESH_SECONDS)
            self._live.start()
            lines = [plain(other.line) for other in self._watched.values() if other.line]
            self._live.update(Group(*lines), refresh=True)
        else:
            waiting = 60 * LOG_LINE_SECONDS * (state.phase == "queued")
            watched.next_look = now + max(pause, LOG_LINE_SECONDS, state.seconds / 10, waiting)
            self.say(watched.line)


def _describe(plan: RunPlan, state: JobState, watched: _Watched) -> str:
    if state.phase == "queued":
        return "waiting for its turn"
    # A log that is absent or half written is normal here. The final read reports any fault.
    with contextlib.suppress(SourceError):
        history = read_history(plan)
        if (done := plan.schedule.steps_done(history)) > 0:
            total = plan.schedule.max_steps
            parts = [f"step {done}/{total}" if total else f"step {done}"]
            for metric in plan.checked_metrics[:MAX_METRICS_SHOWN]:
                if isinstance(series := history.get(metric), dict) and series:
                    parts.append(f"{metric} {next(reversed(series.values())):.3g}")
            # The pace is taken from the first step seen, which leaves start-up out of it.
            since, first = watched.first_seen = watched.first_seen or (state.seconds, done)
            if total and first < done < total:
                left = (total - done) * (state.seconds - since) / (done - first)
                parts.append(f"{format_duration(left)} left")
            return ", ".join(parts)
    return f"starting, {format_duration(state.seconds)}"
