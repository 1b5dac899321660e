"""Fully asynchronous rollouts: actors sample the coming steps while the learner takes this one.

Step s is handed out once the weights of step s - 1 - max_staleness are published, and not before,
so the bound holds by construction. With `fixed_lag` it is sampled from exactly those weights, and
timing cannot change the run. Otherwise each round takes the newest, and a batch may span versions.
"""

from typing import Any, NamedTuple

import ray

from harness.trainer.cluster.results import result, results
from harness.trainer.config import TrainerConfig
from harness.trainer.process import lasting_imports
from harness.trainer.records import Metrics, Rollout, Weights

CLOSE_TIMEOUT_S = 5.0


class Published(NamedTuple):
    version: int
    weights: Any  # an object reference, which is fetched only by those that lack this version


class NewestWeights:
    """Holds the newest weights, where a busy actor can look between rounds."""

    def post(self, published: Published) -> None:
        self._newest = published

    def newest(self) -> Published:
        return self._newest


class RolloutActor:
    def start(self, config: TrainerConfig, newest_weights: Any) -> None:
        """Ray reports a constructor's error as a death and loses its type, so we start here."""
        with lasting_imports():
            from harness.trainer.models.loading import set_up_torch
            from harness.trainer.rollout.engine import RolloutEngine

        set_up_torch(config)
        self._newest_weights = newest_weights
        self._engine = RolloutEngine(config, self._catch_up if newest_weights else None)

    def rollout(self, step: int, published: Published) -> Rollout:
        self._load(published)
        return self._engine.rollout(step)

    def evaluate(self, published: Published) -> Metrics:
        self._load(published)
        return self._engine.evaluate()

    def close(self) -> None:
        self._engine.sampler.close()

    def _catch_up(self) -> None:
        self._load(ray.get(self._newest_weights.newest.remote()))

    def _load(self, published: Published) -> None:
        if self._engine.version is None or published.version > self._engine.version:
            self._engine.sync(ray.get(published.weights), published.version)


class ActorSource:
    """A `RolloutSource` that deals steps to its actors in turn."""

    def __init__(self, config: TrainerConfig) -> None:
        self._config = config
        self._newest_weights: Any = None
        if not config.rollout.fixed_lag:
            self._newest_weights = ray.remote(NewestWeights).options(num_cpus=0).remote()
        actor_class = ray.remote(RolloutActor).options(num_cpus=0, num_gpus=config.sampler_gpus)
        self._actors: dict[str, Any] = {
            f"rollout actor {index}": actor_class.remote() for index in range(config.rollout.actors)
        }
        self._starting = {
            name: actor.start.remote(config, self._newest_weights)
            for name, actor in self._actors.items()
        }
        self._in_flight: dict[int, tuple[str, Any]] = {}

    def publish(self, weights: Weights, version: int) -> None:
        results(self._starting)
        self._starting = {}
        self._published = Published(version, ray.put(weights))
        if self._newest_weights:
            result(
                "the holder of the newest weights",
                self._newest_weights.post.remote(self._published),
            )
        last = min(version + 1 + self._config.rollout.max_staleness, self._config.last_step)
        for step in range(version + 1, last + 1):
            if step not in self._in_flight:
                name, actor = self._actor_of(step)
                self._in_flight[step] = name, actor.rollout.remote(step, self._published)

    def collect(self, step: int) -> Rollout:
        rollout: Rollout = result(*self._in_flight.pop(step))
        return rollout

    def evaluate(self) -> Metrics:
        # An actor takes its calls in order, so this leaves the steps in flight as they were.
        name, actor = self._actor_of(self._published.version + 1)
        metrics: Metrics = result(name, actor.evaluate.remote(self._published))
        return metrics

    def close(self) -> None:
        closing = [actor.close.remote() for actor in self._actors.values()]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSE_TIMEOUT_S)

    def _actor_of(self, step: int) -> tuple[str, Any]:
        return list(self._actors.items())[step % len(self._actors)]
