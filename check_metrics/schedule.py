"""Which steps a run was meant to log, and whether it got there."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from check_metrics.controls import is_control_metric
from check_metrics.errors import CheckError, did_you_mean
from check_metrics.history import MAX_STEP, History


@dataclass(frozen=True)
class Schedule:
    max_steps: int | None = None
    first_step: int = 1
    progress: str | None = None
    final_steps: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            _require_whole("max_steps (--max-steps)", self.max_steps, least=1)
        _require_whole("first_step (--first-step)", self.first_step, least=0)
        for prefix, step in self.final_steps.items():
            _require_whole(f"The final step of {prefix!r}", step, least=self.first_step)

    def final_step(self, metric: str) -> int | None:
        """The last step on this metric's axis, if it is known."""
        if prefixes := [prefix for prefix in self.final_steps if metric.startswith(prefix)]:
            return self.final_steps[max(prefixes, key=len)]
        return None if self.max_steps is None else self.first_step + self.max_steps - 1

    def steps_done(self, history: History) -> int:
        """How many of MAX_STEPS the run has logged."""
        return max(self._steps_done_by(history).values(), default=0)

    def shortfall(self, history: History) -> str | None:
        """Why the run does not count as finished, or None if it does."""
        if self.max_steps is None:
            return None
        done = self._steps_done_by(history)
        if not done and self.progress is not None:
            return (
                f"The run logged no step of {self.progress!r}, which measures its progress."
                + did_you_mean(self.progress, set(history) - {self.progress})
            )
        if not done:
            return f"The run logged no step, of {self.max_steps}."
        furthest = max(done, key=done.__getitem__)
        if done[furthest] >= self.max_steps:
            return None
        series = history[furthest]
        assert isinstance(series, dict)
        last, final = next(reversed(series)), self.final_step(furthest)
        counts_from_zero = self.first_step == 1 and 0 in series and last + 1 == final
        return f"The run stopped at step {last} of {final}." + (
            " If its steps count from 0, set first_step (--first-step) to 0."
            if counts_from_zero
            else ""
        )

    def overrun(self, history: History) -> str | None:
        """A note on a run that went on past its final step, where windows such as `last=` end."""
        done = self._steps_done_by(history)
        if self.max_steps is None or max(done.values(), default=0) <= self.max_steps:
            return None
        furthest = max(done, key=done.__getitem__)
        series = history[furthest]
        assert isinstance(series, dict)
        final = self.final_step(furthest)
        return (
            f"The run went on to step {next(reversed(series))} of {furthest!r}, past its final "
            f"step {final}. Checks of its last steps end at step {final}."
        )

    def _steps_done_by(self, history: History) -> dict[str, int]:
        done = {}
        for metric in history if self.progress is None else [self.progress]:
            series = history.get(metric)
            if isinstance(series, dict) and series and not is_control_metric(metric):
                logged = next(reversed(series)) - self.first_step + 1
                final = self.final_step(metric)
                if self.max_steps is not None and final is not None:
                    # A metric on its own step axis counts in proportion.
                    logged = logged * self.max_steps // (final - self.first_step + 1)
                done[metric] = logged
        return done


def _require_whole(name: str, value: object, least: int) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not (whole and least <= value <= MAX_STEP):  # type: ignore[operator]
        raise CheckError(f"{name} is {value!r}. It must be a whole number, {least} or more.")
