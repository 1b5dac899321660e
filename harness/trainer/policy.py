"""One policy in training: its rollout source and its learner, placed as the config says."""

import logging
import math
import time
from contextlib import ExitStack, closing
from typing import Any

from transformers import PreTrainedModel

from harness.trainer import checksums
from harness.trainer.config import TrainerConfig
from harness.trainer.errors import ConfigError, TrainerError
from harness.trainer.learning.advantages import group_means
from harness.trainer.metric_log import MetricLog
from harness.trainer.models.loading import load_codec, load_model
from harness.trainer.models.warm_start import warm_start
from harness.trainer.protocols import Learner, Parts
from harness.trainer.records import Mean, Metrics, Rollout, Sample, by_group, mean, totals
from harness.trainer.rollout.gatherer import RAW_REWARD
from harness.trainer.rollout.source import InlineSource, RolloutSource

logger = logging.getLogger(__name__)


class Policy:
    def __init__(
        self, name: str, config: TrainerConfig, parts: Parts, log: MetricLog, cleanup: ExitStack
    ) -> None:
        self.name = name
        self.config = config
        self._parts = parts
        self._log = log
        self._warned: set[str] = set()
        # The source comes first, so that its actors start up while the model is prepared.
        self._source = cleanup.enter_context(closing(_start_source(config)))
        self.learner = _start_learner(config, parts, cleanup)

    def begin(self, step: int, saved: dict[str, Any] | None) -> None:
        """Hand the rollout side its first weights: fresh ones, or a checkpoint's at `step`."""
        if saved is not None:
            self.learner.load_state_dict(saved)
        self._source.publish(self.learner.weights(), step)

    def step(self, step: int) -> None:
        started = time.perf_counter()
        rollout = self._source.collect(step)
        self._record("rollout", rollout.metrics)
        collected = time.perf_counter()

        samples = [s for s in rollout.samples if s.shaped_reward is not None]
        self._warn_of_gaps(step, rollout, samples)
        if samples:
            self._learn(step, samples)
        self._source.publish(self.learner.weights(), step)
        elapsed = {"time/step": time.perf_counter() - started, "time/rollout": collected - started}
        self._record("loop", elapsed)

    def evaluate(self) -> None:
        self._record("evaluator", self._source.evaluate())

    def _learn(self, step: int, samples: list[Sample]) -> None:
        rewards = totals(sample.shaped_reward for sample in samples)
        groups = [sample.group for sample in samples]
        advantages = [float(value) for value in self._parts.advantage(rewards, groups)]
        if len(advantages) != len(samples):
            raise TrainerError(
                f"parts.advantage returned {len(advantages)} values for {len(samples)} rewards."
            )
        lengths = [len(sample.completion.tokens) for sample in samples]
        lags = [step - 1 - sample.completion.weight_version for sample in samples]
        # Measured here and not by the parts, so that a faulty part cannot vouch for itself.
        batch: Metrics = {
            "train/reward": Mean(mean(rewards), "samples"),
            "train/response_length": Mean(mean(lengths), "samples"),
            "train/advantage_abs": Mean(mean(map(abs, advantages)), "samples"),
            "train/group_advantage_max": max(map(abs, group_means(advantages, groups).values())),
            "train/staleness": Mean(mean(lags), "samples"),
            "train/staleness_max": max(lags),
            "checksum/reward": checksums.of_numbers(rewards),
            "checksum/advantage": checksums.of_numbers(advantages),
        }
        self._record("loop", batch)
        learned = self.learner.learn(step, samples, advantages)
        self._record("learner", learned)
        self._stop_if_diverged(step, learned)

    def _stop_if_diverged(self, step: int, learned: Metrics) -> None:
        for key, value in learned.items():
            number = value.value if isinstance(value, Mean) else value
            if not math.isfinite(number):
                self._log.commit(step)  # the checks should see the value that ended the run
                raise TrainerError(
                    f"{self._label}diverged at step {step}: {key} is {number}. "
                    "Look for a reward that is not finite, or lower lr."
                )

    def _warn_of_gaps(self, step: int, rollout: Rollout, samples: list[Sample]) -> None:
        config = self.config.rollout
        if RAW_REWARD not in rollout.metrics and self.config.parts.rollout != "fill_batch":
            self._warn_once(
                step,
                f"the rollout function {self.config.parts.rollout} did not supply {RAW_REWARD}, "
                "so it is not logged. Only that function sees the dropped samples: have it "
                "return engine.parts.gatherer(generated, trained) as its metrics",
            )
        elif RAW_REWARD not in rollout.metrics:
            self._warn_once(
                step,
                f"{RAW_REWARD} is not logged, as no sample has a reward. If parts.reward returns "
                f"a dict, rollout.reward_key (now {config.reward_key!r}) must be one of its keys",
            )
        if len(by_group(samples)) < config.prompts:
            self._warn_once(
                step,
                f"fewer than {config.prompts} groups were kept within rollout.max_rounds "
                f"({config.max_rounds}). Such a step trains on what it has, which may be nothing; "
                "see rollout/trained_groups",
            )

    def _warn_once(self, step: int, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%sstep %d: %s.", self._label, step, message)

    def _record(self, writer: str, metrics: Metrics) -> None:
        self._log.record(writer, metrics, self.name)

    @property
    def _label(self) -> str:
        return f"policy {self.name}: " if self.name else ""


def _first_model(config: TrainerConfig, parts: Parts) -> PreTrainedModel:
    problems = parts.task(config.data).train()
    if not problems:
        raise ConfigError(f"the task {config.parts.task} has no training problems.")
    codec = load_codec(config.model, problems)
    model = load_model(config.model, codec)
    warm_start(model, codec, problems, config.model)
    return model


def _start_source(config: TrainerConfig) -> RolloutSource:
    if not config.rollout.uses_actors:
        return InlineSource(config)
    from harness.trainer.cluster.rollout_actors import ActorSource

    return ActorSource(config)


def _start_learner(config: TrainerConfig, parts: Parts, cleanup: ExitStack) -> Learner:
    model = _first_model(config, parts)
    if not config.learns_on_ray:
        return parts.learner(config, model)
    from harness.trainer.cluster.learner_ranks import RankedLearner

    return cleanup.enter_context(closing(RankedLearner(config, model.state_dict())))
