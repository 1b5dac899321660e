"""The training loop. There is one, for synchronous, asynchronous and sharded runs alike."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from harness.trainer.checkpoint import Checkpoint, find_checkpoint, save_checkpoint
from harness.trainer.cluster.local_ray import local_ray
from harness.trainer.config import TrainerConfig
from harness.trainer.errors import ConfigError
from harness.trainer.metric_log import MetricLog, open_log
from harness.trainer.models.loading import set_up_torch
from harness.trainer.parts import load_parts
from harness.trainer.policy import Policy

SHOWN = ("rollout/raw_reward", "eval/reward", "train/loss", "train/grad_norm", "time/step")

logger = logging.getLogger(__name__)


def train(config: TrainerConfig) -> None:
    # All that can be refused is refused before anything slow starts.
    configs = config.by_policy()
    parts = {name: load_parts(own.parts) for name, own in configs.items()}
    saved = find_checkpoint(config)
    if config.gpus and (visible := torch.cuda.device_count()) < config.gpus:
        raise ConfigError(f"the run asks for {config.gpus} GPUs, and torch sees {visible}.")
    set_up_torch(config)

    with ExitStack() as cleanup:
        log = cleanup.enter_context(open_log(config))
        if config.uses_ray:
            cleanup.enter_context(local_ray(config.gpus))
        policies = [Policy(name, configs[name], parts[name], log, cleanup) for name in configs]

        done = saved.step if saved else 0
        for policy in policies:
            policy.begin(done, saved.learners[policy.name] if saved else None)
        if saved:
            logger.info("resuming after step %d", done)
            log.replay(saved.metric_rows)
        elif any(policy.config.eval.every for policy in policies):
            _finish_step(0, config, policies, log)

        for step in range(done + 1, config.last_step + 1):
            for policy in policies:
                policy.step(step)
            _finish_step(step, config, policies, log)


def _finish_step(
    step: int, config: TrainerConfig, policies: Sequence[Policy], log: MetricLog
) -> None:
    def is_due(every: int, last: int) -> bool:
        return every > 0 and (step % every == 0 or step == last)

    for policy in policies:
        if is_due(policy.config.eval.every, config.max_steps):
            policy.evaluate()
    row = log.commit(step)
    shown = "  ".join(f"{key} {value:.4g}" for key, value in row.items() if key.endswith(SHOWN))
    logger.info("step %d/%d  %s", step, config.max_steps, shown)
    if step and is_due(config.checkpoint.every, config.last_step):
        learners = {policy.name: policy.learner.state_dict() for policy in policies}
        save_checkpoint(Checkpoint(step, config.seed, learners, log.rows), config)
