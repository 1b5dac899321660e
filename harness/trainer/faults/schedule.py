"""A wrong schedule, resume or order of data."""

from collections.abc import Sequence
from typing import Any

from harness.trainer.config import TrainerConfig
from harness.trainer.learning.learner import AdamWLearner, constant_after_warmup
from harness.trainer.protocols import Engine
from harness.trainer.records import Metrics, Rollout, Sample
from harness.trainer.rollout.engine import fill_batch


class ForgetsOptimizer(AdamWLearner):
    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"optimizer": {}})


class AdvancesTwiceOnResume(AdamWLearner):
    _steps_restored: int | None = None

    def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:
        if self._steps_restored is None:
            self._steps_restored = step - 1
        return super().learn(step + self._steps_restored, samples, advantages)


def stepped_per_minibatch(step: int, config: TrainerConfig) -> float:
    return constant_after_warmup(step * config.train.minibatches, config)


def zero_at_first_step(step: int, config: TrainerConfig) -> float:
    return 0.0 if step == 1 else constant_after_warmup(step, config)


def same_order_each_epoch(engine: Engine, step: int) -> Rollout:
    epoch = max(len(engine.problems) // engine.config.rollout.round_size, 1)
    return fill_batch(engine, (step - 1) % epoch + 1)
