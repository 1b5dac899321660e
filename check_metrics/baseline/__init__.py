"""Judging runs against a baseline: healthy runs of the same recipe, with different seeds."""

MIN_RUNS = 3
RERUNS_TO_DECIDE = 2
DEFAULT_FALSE_ALARM = 0.01
MAX_FALSE_ALARM = 0.2
