"""Where the training loop gets its batches."""

from typing import Protocol

from harness.trainer.config import TrainerConfig
from harness.trainer.records import Metrics, Rollout, Weights
from harness.trainer.rollout.engine import RolloutEngine


class RolloutSource(Protocol):
    def publish(self, weights: Weights, version: int) -> None:
        """Offer the weights that have been trained for `version` steps."""

    def collect(self, step: int) -> Rollout: ...

    def evaluate(self) -> Metrics:
        """Score the weights last published on held-out problems."""

    def close(self) -> None: ...


class InlineSource:
    """Synchronous: each batch is sampled when it is asked for, from the newest weights."""

    def __init__(self, config: TrainerConfig) -> None:
        self._engine = RolloutEngine(config)

    def publish(self, weights: Weights, version: int) -> None:
        self._engine.sync(weights, version)

    def collect(self, step: int) -> Rollout:
        return self._engine.rollout(step)

    def evaluate(self) -> Metrics:
        return self._engine.evaluate()

    def close(self) -> None:
        self._engine.sampler.close()
