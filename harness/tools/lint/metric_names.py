"""What lint expects of a metric that was never logged, given what its name means."""

import math

from check_metrics import names

# A loss, reward or norm that grows this large overflows soon after, so it is no useful bound.
ABSURD = 1e6

_SHARES = {"acc", "accuracy", "frac", "fraction", "clipfrac"}
_SIZES = {"count", "num", "len", "length", "lengths", "tokens", "toks", "seqs", "time", "timing"}
_SIZES |= {"norm", "abs", "std", "age", "staleness", "gb", "pct", "entropy"}
_SIGNED = {"loss", "reward", "rewards", "advantage", "advantages", "delta", "change", "log"}


def is_noisy(metric: str) -> bool:
    exact = names.is_learning_rate(metric) or names.is_counter(metric)
    return not (exact or "version" in names.words_of(metric) or names.is_evaluation(metric))


def average_for(metric: str) -> str:
    """Errors and times have spikes, which a median passes over."""
    is_error = "error" in names.words_of(metric)
    return "median" if is_error or names.is_duration(metric) or names.is_norm(metric) else "mean"


def possible_values(metric: str) -> tuple[float, float]:
    words = names.words_of(metric)
    if metric.endswith("mult_prob_error"):
        return 1.0, math.inf  # the mean of exp(|difference|)
    if words & _SHARES and not words & (_SIZES | _SIGNED | {"percent"}):
        return 0.0, 1.0
    low = 0.0 if words & _SIZES and not words & _SIGNED else -math.inf
    if words & {"loss", "reward", "norm"}:
        edge = math.nextafter(ABSURD, 0)
        return max(low, -edge), edge
    return low, math.inf
