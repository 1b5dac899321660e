"""W&B's `_step` counts calls to `log`, so `max_steps` is held against the trainer's own count."""

from collections import defaultdict
from functools import cache

from check_metrics.history import History, Series
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import find_step_key
from check_metrics.readers.values import whole_step
from check_metrics.schedule import Schedule


def by_training_step(history: History, schedule: Schedule) -> History:
    """The history by the step that the trainer logged in each row, where `_step` would mislead.

    It does so if it runs ahead of that step, or stops short of the final step behind it.
    """
    if not history.counts_log_calls or schedule.max_steps is None:
        return history
    rows: dict[int, dict[str, float]] = defaultdict(dict)
    for name, series in history.items():
        for call, value in series.items() if isinstance(series, dict) else ():
            rows[call][name] = value
    # Each row has its own counter, since some trainers count rollouts and updates apart.
    key_among = cache(lambda names: find_step_key(set(names) - {"epoch"}, None))
    recorder, counters = Recorder(), defaultdict[str, Series](dict)
    step = 0
    for call, row in sorted(rows.items()):
        if (key := key_among(tuple(row))) and (own := whole_step(row[key])) is not None:
            counters[key][call] = step = own
        # W&B's own `_runtime` and `_timestamp` are in every row, on whatever axis.
        recorder.add(step, [point for point in row.items() if not point[0].startswith("_")])
    ends = [next(reversed(counter.items())) for counter in counters.values()]
    runs_ahead = any(call > own + 1 for call, own in ends)
    if not runs_ahead and (not ends or schedule.shortfall(history) is None):
        return history
    recounted = recorder.history()
    kept = [note for note in history.notes if "'_step'" not in note]
    names = " and ".join(map(repr, counters))
    reason = f"Steps are the trainer's {names}, since W&B's '_step' counts calls to log."
    recounted.notes = (*kept, reason, *recounted.notes)
    recounted.problems, recounted.cut_records = history.problems, history.cut_records
    return recounted
