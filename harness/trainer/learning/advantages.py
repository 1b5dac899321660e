"""GRPO's advantages: each reward against the others of its prompt, whatever their number."""

import math
from collections.abc import Sequence

from harness.trainer.records import mean

STD_EPSILON = 1e-6


def centred(rewards: Sequence[float], groups: Sequence[int]) -> list[float]:
    """Each reward minus its group's mean."""
    means = group_means(rewards, groups)
    return [reward - means[group] for reward, group in zip(rewards, groups, strict=True)]


def standardised(rewards: Sequence[float], groups: Sequence[int]) -> list[float]:
    """Centred, then divided by the group's population standard deviation."""
    deviations = centred(rewards, groups)
    variances = group_means([deviation * deviation for deviation in deviations], groups)
    return [
        deviation / (math.sqrt(variances[group]) + STD_EPSILON)
        for deviation, group in zip(deviations, groups, strict=True)
    ]


def group_means(values: Sequence[float], groups: Sequence[int]) -> dict[int, float]:
    members: dict[int, list[float]] = {}
    for value, group in zip(values, groups, strict=True):
        members.setdefault(group, []).append(value)
    return {group: mean(points) for group, points in members.items()}
