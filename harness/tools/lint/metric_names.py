"""What a metric's name tells of it. Lint knows nothing else of a metric that was never logged."""

import math
import re

# No loss, reward or norm gets here and is still a number.
ABSURD = 1e6

_EVALUATION = {"eval", "evaluation", "val", "valid", "validation", "test"}
_EXACT = {"lr", "epoch", "version"}
_SHARES = {"acc", "accuracy", "frac", "fraction", "clipfrac"}
_SIZES = {"count", "num", "len", "length", "lengths", "tokens", "toks", "seqs", "time", "timing"}
_SIZES |= {"norm", "abs", "std", "age", "staleness", "gb", "pct", "entropy"}
_SIGNED = {"loss", "reward", "rewards", "advantage", "advantages", "delta", "change", "log"}


def _words(metric: str) -> set[str]:
    return set(re.findall("[a-z]+", metric.lower()))


def is_evaluation(metric: str) -> bool:
    """Such a point is already a mean over a data set, and has no neighbours."""
    return bool(_words(metric.partition("/")[0]) & _EVALUATION) and "num_valid" not in metric


def is_noisy(metric: str) -> bool:
    exact = _words(metric) & _EXACT or metric.endswith(("learning_rate", "global_step"))
    return not (exact or is_evaluation(metric))


def better_when(metric: str) -> str | None:
    """Either "higher" or "lower", for the metrics that measure learning."""
    words = _words(metric)
    if words & _SIZES:
        return None
    if "loss" in words:
        return "lower"
    return "higher" if words & {"reward", "score", "acc", "accuracy"} else None


def average_for(metric: str) -> str:
    """Errors and times have spikes, which a median passes over."""
    return "median" if _words(metric) & {"error", "time", "timing", "norm"} else "mean"


def possible_values(metric: str) -> tuple[float, float]:
    words = _words(metric)
    if metric.endswith("mult_prob_error"):
        return 1.0, math.inf  # the mean of exp(|difference|)
    if words & _SHARES and not words & (_SIZES | _SIGNED | {"percent"}):
        return 0.0, 1.0
    low = 0.0 if words & _SIZES and not words & _SIGNED else -math.inf
    if words & {"loss", "reward", "norm"}:
        edge = math.nextafter(ABSURD, 0)
        return max(low, -edge), edge
    return low, math.inf
