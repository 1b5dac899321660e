"""Launches planned runs, a few at a time, and hands each back as it ends."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

from check_metrics import History
from harness.launchers.base import Launcher
from harness.recipe.layers import shown
from harness.runs.attempt import Attempt, collect
from harness.runs.folder import create_folder
from harness.runs.plan import RunPlan
from harness.runs.progress import Progress

POLL_SECONDS = 0.05


def missing_requirement(plan: RunPlan, launcher: Launcher) -> str | None:
    """Why this run cannot start here, if so."""
    return launcher.missing_requirement(plan.job) or plan.stack.missing_requirement(
        plan.recipe, plan.invocation
    )


class Runner:
    """More plans may be added while `attempts` is being read."""

    def __init__(self, launcher: Launcher, progress: Progress, at_once: int) -> None:
        self._launcher, self._progress, self._at_once = launcher, progress, at_once
        self._waiting: deque[RunPlan] = deque()
        self._active: dict[str, tuple[RunPlan, datetime]] = {}

    def add(self, plan: RunPlan) -> None:
        self._waiting.append(plan)

    def attempts(self) -> Iterator[Attempt]:
        while self._waiting or self._active:
            while self._waiting and len(self._active) < self._at_once:
                if refused := self._start(self._waiting.popleft()):
                    yield refused
            handles = list(self._active)
            for handle, state in zip(handles, self._launcher.poll(handles), strict=True):
                plan, started = self._active[handle]
                self._progress.update(plan, state)
                if state.phase == "ended":
                    del self._active[handle]
                    yield collect(plan, started, state.seconds, state.failure)
            if self._active:
                time.sleep(POLL_SECONDS)

    def cancel(self) -> list[Attempt]:
        """Ends whatever is running, and returns what it left."""
        active, self._active = self._active, {}
        self._waiting.clear()
        self._launcher.cancel(list(active))
        now = datetime.now(UTC)
        return [
            collect(plan, started, (now - started).total_seconds(), "The run was interrupted.")
            for plan, started in active.values()
        ]

    def _start(self, plan: RunPlan) -> Attempt | None:
        started = datetime.now(UTC)
        create_folder(plan)
        if lack := missing_requirement(plan, self._launcher):
            return Attempt(plan, started, 0.0, History({}), (lack,), launched=False)
        self._progress.say(f"{plan.recipe.name}: seed {plan.seed}, in {shown(plan.run_dir)}")
        self._active[self._launcher.submit(plan.job)] = (plan, started)
        return None
