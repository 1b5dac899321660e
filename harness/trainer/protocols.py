"""The signature of every part that the config can replace. All are called by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

    from harness.trainer.config import DataConfig, LossConfig, RolloutConfig, TrainerConfig
    from harness.trainer.models.codec import Codec
    from harness.trainer.records import (
        Completion,
        Metrics,
        Problem,
        Prompt,
        Reward,
        Rollout,
        Sample,
        Sampling,
        TokenBatch,
        Weights,
    )


class Task(Protocol):
    def __init__(self, data: DataConfig) -> None: ...

    def train(self) -> Sequence[Problem]: ...

    def held_out(self) -> Sequence[Problem]: ...


class RewardFunction(Protocol):
    def __call__(self, problem: Problem, response: str) -> Reward | Mapping[str, Any] | None:
        """A number, one for each token, a dict for `reward_key` to pick from, or no verdict."""


class Shaping(Protocol):
    def __call__(self, reward: Reward, completion: Completion, config: RolloutConfig) -> Reward:
        """The reward to train on, from the raw one."""


class GroupFilter(Protocol):
    def __call__(self, group: Sequence[Sample]) -> bool:
        """Whether to train on the scored samples of one prompt."""


class Engine(Protocol):
    """What a rollout function is given to work with."""

    config: TrainerConfig
    parts: Parts
    problems: Sequence[Problem]
    codec: Codec
    sampler: Sampler

    def generate(self, step: int, round_index: int = 0) -> list[list[Sample]]:
        """One round of scored groups."""

    def score(self, group: int, prompt: Prompt, completion: Completion) -> Sample: ...


class RolloutFunction(Protocol):
    def __call__(self, engine: Engine, step: int) -> Rollout: ...


class Gatherer(Protocol):
    def __call__(self, generated: Sequence[Sample], trained: Sequence[Sample]) -> Metrics: ...


class Sampler(Protocol):
    def __init__(self, config: TrainerConfig, codec: Codec) -> None: ...

    def load_weights(self, weights: Weights, version: int) -> None: ...

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        """One group of completions for each prompt."""

    def close(self) -> None: ...


class WeightSync(Protocol):
    def __call__(self, sampler: Sampler, weights: Weights, version: int) -> None: ...


class Advantage(Protocol):
    def __call__(self, rewards: Sequence[float], groups: Sequence[int]) -> Sequence[float]: ...


class Loss(Protocol):
    def __call__(self, batch: TokenBatch, config: LossConfig) -> Tensor:
        """Each token's loss. The learner masks and averages them."""


class Schedule(Protocol):
    def __call__(self, step: int, config: TrainerConfig) -> float:
        """The learning rate of a step, counted from 1."""


class Learner(Protocol):
    def __init__(self, config: TrainerConfig, model: PreTrainedModel) -> None: ...

    def learn(
        self, step: int, samples: Sequence[Sample], advantages: Sequence[float]
    ) -> Metrics: ...

    def weights(self) -> Weights:
        """A copy that later steps leave alone."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Parts:
    task: type[Task]
    reward: RewardFunction
    shaping: Shaping
    filter: GroupFilter
    rollout: RolloutFunction
    gatherer: Gatherer
    sampler: type[Sampler]
    weight_sync: WeightSync
    advantage: Advantage
    loss: Loss
    schedule: Schedule
    learner: type[Learner]
