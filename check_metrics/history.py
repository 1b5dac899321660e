"""A history maps metric to step to value."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from check_metrics.errors import SourceError

if TYPE_CHECKING:
    import pandas as pd

Series = dict[int, float]

MAX_STEP = 2**63 - 1


class CutRecord(NamedTuple):
    """What can be read of a record that a log ends in the middle of. None is an empty cell."""

    where: str
    step: int | None
    values: Mapping[str, float | None]
    may_be_whole: bool


class History(Mapping[str, Series | float]):
    """What one run logged. Each metric is a series in step order, or a lone number.

    Steps and values may be given as text, as in JSON. `None` is no point; NaN is a point.
    `notes` says what a reader had to decide, such as dropping the tail of a restarted launch.
    `problems` says why the run is not whole, where its source knows: no verdict on it passes.
    """

    problems: tuple[str, ...] = ()
    cut_records: tuple[CutRecord, ...] = ()
    # Why the source's word that the run finished is not enough, so that max_steps must show it.
    unproven_ending: str | None = None
    # Whether its steps are W&B's `_step`, because the user named no step key.
    counts_log_calls = False

    def __init__(self, metrics: Mapping[str, Any], notes: Iterable[str] = ()) -> None:
        if not isinstance(metrics, Mapping):
            raise SourceError(
                f"A history maps metric names to series, but this is a {type(metrics).__name__}. "
                'Write it like {"train/reward": {"1": 0.31, "2": 0.35}}.'
            )
        self.notes = tuple(notes)
        self._metrics: dict[str, Series | float] = {
            str(name): _metric(name, logged)
            for name, logged in metrics.items()
            if logged is not None
        }

    @classmethod
    def _from_clean(cls, metrics: dict[str, Series | float], notes: Iterable[str] = ()) -> Self:
        """For readers, whose series already hold int steps in order and float values."""
        history = cls({}, notes)
        history._metrics = metrics
        return history

    def _with_metrics(self, metrics: dict[str, Series | float]) -> Self:
        """Other metrics, and all else that is known of this run."""
        history = self._from_clean(metrics, self.notes)
        history.problems, history.cut_records = self.problems, self.cut_records
        history.unproven_ending = self.unproven_ending
        return history

    def __getitem__(self, name: str) -> Series | float:
        return self._metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)

    def __repr__(self) -> str:
        return f"<History of {len(self)} metrics>"

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: steps as text, and "NaN", "Infinity" or "-Infinity" for those values."""
        return {
            name: {str(step): json_number(value) for step, value in logged.items()}
            if isinstance(logged, dict)
            else json_number(logged)
            for name, logged in self._metrics.items()
        }

    def to_frame(self) -> "pd.DataFrame":
        """A row for each step and a column for each series. Lone numbers are in its `attrs`.

        A step at which a metric was not logged holds NaN, as a logged NaN does.
        """
        import pandas as pd

        series = {name: logged for name, logged in self.items() if isinstance(logged, dict)}
        frame = pd.DataFrame(series, dtype=float).sort_index()
        frame.index = frame.index.astype("int64").rename("step")
        frame.attrs = {name: logged for name, logged in self.items() if name not in series}
        return frame


def json_number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def _metric(name: str, logged: Any) -> Series | float:
    if not isinstance(logged, Mapping):
        return _number(logged, f"{name!r}")
    if _is_plain_json(logged):
        return dict(sorted(zip(map(int, logged), logged.values(), strict=True)))
    series: Series = {}
    for key, value in logged.items():
        if value is not None:
            number = value if type(value) is float else _number(value, f"{name!r} at step {key}")
            # "20" and "20.0" are one step, at which a NaN is not to be forgotten.
            if math.isfinite(series.get(step := _step(key, name), 0)):
                series[step] = number
    return dict(sorted(series.items()))


def _is_plain_json(logged: Mapping[Any, Any]) -> bool:
    """Floats under steps such as "12", which need no look one by one."""
    return (
        set(map(type, logged.values())) == {float}
        and set(map(type, logged)) == {str}
        and re.fullmatch(r"(?:(?:0|[1-9][0-9]{0,17}),)*+", steps := ",".join(logged) + ",")
        is not None
        and steps.count(",") == len(logged)
    )


def _step(key: Any, name: str) -> int:
    try:
        step = int(key) if not isinstance(key, str) or key.isdecimal() else int(float(key))
        if float(step) == float(key) and abs(step) <= MAX_STEP:
            return step
    except (TypeError, ValueError, OverflowError):
        pass
    raise SourceError(
        f"{name!r} has the step {key!r:.60}. Steps are whole numbers, as in "
        '{"train/reward": {"1": 0.31, "2": 0.35}}.'
    )


def _number(value: Any, where: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise SourceError(
            f"{where} is {value!r:.60}, which is not a number. A metric is a number, or maps "
            'steps to numbers, as in {"train/reward": {"1": 0.31, "2": 0.35}}.'
        ) from None
