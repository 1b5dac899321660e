"""The clipped policy loss, corrected for a sampler that lags or differs."""

import torch
from torch import Tensor

from harness.trainer.config import LossConfig
from harness.trainer.records import TokenBatch


def clipped_loss(batch: TokenBatch, config: LossConfig) -> Tensor:
    """PPO's loss, with its trust region centred on this step's weights and not the sampler's.

    The distance from the sampler to those weights is made up by a truncated importance weight,
    which has no gradient. On policy it is 1, and this is plain GRPO.
    """
    unclipped, clipped = surrogates(batch, config)
    loss = -importance_weights(batch, config) * torch.minimum(unclipped, clipped)
    if batch.reference_logprobs is not None:
        loss = loss + config.kl_coef * kl_estimate(batch.logprobs, batch.reference_logprobs)
    return loss


def surrogates(batch: TokenBatch, config: LossConfig) -> tuple[Tensor, Tensor]:
    """The objective without and with clipping. A larger `clip_high` is DAPO's clip-higher."""
    ratio = torch.exp(batch.logprobs - batch.old_logprobs)
    bounded = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
    return ratio * batch.advantages, bounded * batch.advantages


def importance_weights(batch: TokenBatch, config: LossConfig) -> Tensor:
    ratio = torch.exp(batch.old_logprobs - batch.sampler_logprobs)
    return ratio.clamp(max=config.max_importance_weight)


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """The estimator of KL(policy || reference) that GRPO uses, which is never negative."""
    log_ratio = reference_logprobs - logprobs
    return torch.expm1(log_ratio) - log_ratio
