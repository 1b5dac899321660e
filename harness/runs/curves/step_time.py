"""How long a run's steps took, by its own log."""

import math
import statistics

from check_metrics import History

# As the reference trainer, NeMo-RL, verl, slime and miles, SkyRL, and TRL log it.
STEP_TIME_METRICS = (
    "time/step",
    "timing/train/total_step_time",
    "timing_s/step",
    "perf/time_per_step",
    "perf/step_time",
    "timing/step",
    "train/step_time",
    "step_time",
)


def step_times_of(history: History) -> dict[str, float]:
    """Each such metric's median, since the first step compiles and others evaluate or save."""
    medians = {}
    for metric in STEP_TIME_METRICS:
        logged = history.get(metric, {})
        values = logged.values() if isinstance(logged, dict) else [logged]
        if finite := [value for value in values if 0 < value < math.inf]:
            medians[metric] = statistics.median_low(finite)
    return medians
