"""The values that pass between parts. They are frozen, so two views can share one safely."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

Reward: TypeAlias = float | tuple[float, ...]  # for the whole response, or one for each token
Weights: TypeAlias = Mapping[str, "Tensor"]
Metrics: TypeAlias = Mapping[str, "float | Mean"]


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str
    solution: str = ""  # a whole good response, for a warm start
    image: Image | None = None


@dataclass(frozen=True, eq=False)
class Prompt:
    """A problem as the model reads it. Samples that hold the same object share its forward pass."""

    problem: Problem
    tokens: tuple[int, ...]
    vision: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Sampling:
    """What a sampler is asked for. A temperature of 0 is greedy."""

    group_size: int
    max_tokens: int
    temperature: float
    seed: int


@dataclass(frozen=True)
class Completion:
    """What a sampler answers. `tokens` includes the stop token."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    finish: Literal["stop", "length", "abort"]
    weight_version: int  # the number of steps that the weights had been trained for


@dataclass(frozen=True)
class Sample:
    """A scored completion. Its rewards are None if it was aborted or the verifier gave none."""

    group: int
    prompt: Prompt
    completion: Completion
    raw_reward: Reward | None
    shaped_reward: Reward | None
    reward_parts: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Rollout:
    """One step's batch to train on, and the metrics of all that was generated to fill it."""

    samples: tuple[Sample, ...]
    metrics: Metrics


@dataclass(frozen=True)
class TokenBatch:
    """Samples by response tokens. Only `logprobs` has a gradient, and all are 0 at padding."""

    logprobs: Tensor  # under the weights being trained
    old_logprobs: Tensor  # under the weights that this step began with
    sampler_logprobs: Tensor  # as the sampler reported them
    reference_logprobs: Tensor | None  # under the first weights, when there is a KL term
    advantages: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Mean:
    """A mean that says what it is over: groups [1] and [0, 0, 0] average 0.25, or 0.5."""

    value: float
    over: Literal["tokens", "samples", "groups", "updates"]


def mean(values: Iterable[float]) -> float:
    points = list(values)
    return sum(points) / len(points)


def total(reward: Reward) -> float:
    return sum(reward) if isinstance(reward, tuple) else reward


def totals(rewards: Iterable[Reward | None]) -> list[float]:
    """One number for each reward that exists. A missing one is no point, never a zero."""
    return [total(reward) for reward in rewards if reward is not None]


def by_group(samples: Iterable[Sample]) -> list[list[Sample]]:
    groups: dict[int, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.group, []).append(sample)
    return list(groups.values())
