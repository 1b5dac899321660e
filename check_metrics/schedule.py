"""Which steps a run was meant to log, and whether it got there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from check_metrics.controls import is_control_metric
from check_metrics.errors import CheckError, Place, Setting, did_you_mean
from check_metrics.history import MAX_STEP, History, Series
from check_metrics.pace import Pace

_NEARLY_ALL = 0.99


@dataclass(frozen=True)
class Schedule:
    """The metric `progress` shows whether the run finished. Without one, the `checked` ones do.

    Other metrics may count samples or seconds, and pass the final step long before the run does.
    """

    max_steps: int | None = None
    first_step: int = 1
    progress: str | None = None
    final_steps: Mapping[str, int] = field(default_factory=dict)
    checked: Sequence[str] = ()
    place: Place = "command"

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            _require_whole(self._named(Setting.MAX_STEPS), self.max_steps, least=1)
        _require_whole(self._named(Setting.FIRST_STEP), self.first_step, least=0)
        for prefix, step in self.final_steps.items():
            _require_whole(f"The final step of {prefix!r}", step, least=self.first_step)

    def final_step(self, metric: str) -> int | None:
        """The last step on this metric's axis, if it is known."""
        if prefixes := [prefix for prefix in self.final_steps if metric.startswith(prefix)]:
            return self.final_steps[max(prefixes, key=len)]
        return None if self.max_steps is None else self.first_step + self.max_steps - 1

    def overshoots(self, metric: str, series: Series) -> bool:
        """Whether its last point is just past the final step, as when a rollout runs over."""
        final, ending = self.final_step(metric), list(islice(reversed(series), 2))
        if final is None or len(ending) < 2 or not ending[1] < final < ending[0]:
            return False
        return not Pace(series).is_hole(len(series) - 2)

    def steps_done(self, history: History) -> int:
        """How many of MAX_STEPS the run has logged, by `progress` or else by any metric."""
        return max(self._steps_done_by(self._candidates(history)).values(), default=0)

    def shortfall(self, history: History) -> str | None:
        """Why the run does not count as finished, or None if it does."""
        if self.max_steps is None:
            remedy = f"Give {self._named(Setting.MAX_STEPS)}, to show that the run is whole."
            return history.unproven_ending and f"{history.unproven_ending} {remedy}"
        logged = self._candidates(history)
        if not logged and self.progress is not None:
            return (
                f"The run logged no step of {self.progress!r}, which measures its progress."
                + did_you_mean(self.progress, set(history) - {self.progress})
            )
        if not logged:
            return f"The run logged no step, of {self.max_steps}."
        done, counting = self._steps_done_by(logged), self._counting(logged)
        finished = [metric for metric in counting if done[metric] >= self.max_steps]
        if any(self._ends_on_time(metric, logged[metric]) for metric in finished):
            return None
        short = [metric for metric in counting if done[metric] < self.max_steps]
        if any(self._was_not_due_again(metric, history) for metric in short):
            return None
        # A metric that runs far past the final step cannot vouch for a checked one that is short.
        if finished and not (short and set(counting) <= set(self.checked)):
            return None
        furthest = max(done, key=done.__getitem__)
        if done[furthest] < self.max_steps:
            return self._stopped(furthest, logged[furthest])
        metric = max(short, key=done.__getitem__)
        other = min((name for name in done if done[name] >= self.max_steps), key=done.__getitem__)
        return (
            f"The checked metric {metric!r} stops at step {_last(logged[metric])} of "
            f"{self.final_step(metric)}. {other!r} goes further, but may count something else. "
            f"If it counts training steps, add {Setting.PROGRESS.at(self.place)} {other!r}."
        )

    def overrun(self, history: History) -> str | None:
        """A note on a run that went on past its final step, where windows such as `last=` end."""
        counting = self._counting(self._candidates(history))
        done = self._steps_done_by(counting)
        if self.max_steps is None or max(done.values(), default=0) <= self.max_steps:
            return None
        furthest = max(done, key=done.__getitem__)
        last, final = _last(counting[furthest]), self.final_step(furthest)
        end = last if self.overshoots(furthest, counting[furthest]) else final
        return (
            f"The run went on to step {last} of {furthest!r}, past its final step {final}. "
            f"Checks of its last steps end at step {end}."
        )

    def _candidates(self, history: History) -> dict[str, Series]:
        return _series_of(history, history if self.progress is None else [self.progress])

    def _counting(self, candidates: dict[str, Series]) -> dict[str, Series]:
        """The checked metrics. If none of them has a training step, all the candidates."""
        checked = {
            metric: series
            for metric, series in candidates.items()
            if metric in self.checked and _last(series) >= self.first_step
        }
        return checked or candidates

    def _steps_done_by(self, logged: dict[str, Series]) -> dict[str, int]:
        done = {}
        for metric, series in logged.items():
            done[metric] = _last(series) - self.first_step + 1
            final = self.final_step(metric)
            if self.max_steps is not None and final is not None:
                # A metric on its own step axis counts in proportion.
                done[metric] = done[metric] * self.max_steps // (final - self.first_step + 1)
        return done

    def _ends_on_time(self, metric: str, series: Series) -> bool:
        return _last(series) == self.final_step(metric) or self.overshoots(metric, series)

    def _was_not_due_again(self, metric: str, history: History) -> bool:
        """Whether a metric that ends before the final step was not due again, in a whole run."""
        final = self.final_step(metric)
        logged = _series_of(history, history)
        pace = self._pace(logged[metric])
        if final is None or pace.is_due_by(final, window=final):
            return False
        last, reach = pace.steps[-1], pace.longest_gap(len(pace.gaps))
        # Metrics that end about where this one does are taken to count the same steps.
        beside = [
            self._pace(series)
            for other, series in logged.items()
            if self.final_step(other) == final and last - reach <= _last(series) <= final + reach
        ]
        if any(other.steps[-1] >= final for other in beside):
            return self.progress is None or pace.is_irregular
        steady = [other for other in beside if not other.is_irregular]
        # CleanRL and others round the run down to whole rollouts.
        if any(not o.is_due_by(final) and o.steps[-1] >= _NEARLY_ALL * final for o in steady):
            return True
        # An episode that was under way at the final step is never logged.
        is_mid_episode = pace.is_irregular and final - last < max(pace.gaps)
        return is_mid_episode and not any(other.is_due_by(final) for other in steady)

    def _pace(self, series: Series) -> Pace:
        """A single point shows no interval, so we take its distance from the start as one."""
        is_lone = len(series) == 1 and _last(series) >= self.first_step
        return Pace([self.first_step - 1, *series] if is_lone else series)

    def _stopped(self, metric: str, series: Series) -> str:
        last, final = _last(series), self.final_step(metric)
        counts_from_zero = self.first_step == 1 and 0 in series and last + 1 == final
        advice = f" If its steps count from 0, set {self._named(Setting.FIRST_STEP)} to 0."
        return f"The run stopped at step {last} of {final}." + advice * counts_from_zero

    def _named(self, setting: Setting) -> str:
        key = setting.name.lower()
        return key if self.place == "recipe" else f"{key} ({setting.at(self.place)})"


def _series_of(history: History, metrics: Iterable[str]) -> dict[str, Series]:
    return {
        metric: series
        for metric in metrics
        if isinstance(series := history.get(metric), dict)
        and series
        and not is_control_metric(metric)
    }


def _last(series: Series) -> int:
    return next(reversed(series))


def _require_whole(name: str, value: object, least: int) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not (whole and least <= value <= MAX_STEP):  # type: ignore[operator]
        raise CheckError(f"{name} is {value!r}. It must be a whole number, {least} or more.")
