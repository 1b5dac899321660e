"""Data parallelism: runs the learner on several Ray actors, and looks like one learner."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray

from harness.trainer.cluster.results import results
from harness.trainer.config import TrainerConfig
from harness.trainer.process import lasting_imports
from harness.trainer.records import Metrics, Sample, Weights


class RankActor:
    def start(self, config: TrainerConfig, rank: int, rendezvous: str, weights: Weights) -> None:
        with lasting_imports():
            import torch.distributed as dist

            from harness.trainer.models.loading import load_codec, load_model, set_up_torch
            from harness.trainer.parts import load_parts

        set_up_torch(config)
        # All ranks are on this node, and meet through a file, so nothing listens beyond loopback.
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
        backend = "nccl" if config.gpus else "gloo"
        dist.init_process_group(backend, rendezvous, rank=rank, world_size=config.train.ranks)
        parts = load_parts(config.parts)
        model = load_model(config.model, load_codec(config.model, parts.task(config.data).train()))
        model.load_state_dict(weights)
        self._rank = rank
        self._learner = parts.learner(config, model)

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        answer = getattr(self._learner, method)(*arguments)
        return None if self._rank else answer  # all ranks have the same one


class RankedLearner:
    def __init__(self, config: TrainerConfig, weights: Weights) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="ranks-")
        rendezvous = (Path(self._scratch.name) / "rendezvous").as_uri()
        actor_class = ray.remote(RankActor).options(num_cpus=0, num_gpus=min(config.gpus, 1))
        self._ranks: dict[str, Any] = {
            f"learner rank {rank}": actor_class.remote() for rank in range(config.train.ranks)
        }
        shared = ray.put(weights)
        results(
            {
                name: actor.start.remote(config, rank, rendezvous, shared)
                for rank, (name, actor) in enumerate(self._ranks.items())
            }
        )

    def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:
        metrics: Metrics = self._on_all("learn", step, samples, advantages)
        return metrics

    def weights(self) -> Weights:
        weights: Weights = self._on_all("weights")
        return weights

    def state_dict(self) -> dict[str, Any]:
        return dict(self._on_all("state_dict"))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._on_all("load_state_dict", state)

    def close(self) -> None:
        for actor in self._ranks.values():
            ray.kill(actor)
        self._scratch.cleanup()

    def _on_all(self, method: str, *arguments: Any) -> Any:
        shared = ray.put(arguments)
        calls = {name: actor.call.remote(method, shared) for name, actor in self._ranks.items()}
        return results(calls)[0]
