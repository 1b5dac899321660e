"""Token-level metrics. Kept as sums until the end, so no split of the batch changes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.trainer.config import LossConfig
from harness.trainer.learning.loss import importance_weights, kl_estimate, surrogates
from harness.trainer.records import Mean, TokenBatch


@dataclass(frozen=True)
class TokenStats:
    """Of one micro-batch."""

    tokens: int
    loss: float  # its share of the minibatch's loss
    checksum: float  # the same under uneven weights, since on policy the loss itself cancels out
    largest_gap: float
    sums: dict[str, float]


@torch.no_grad()
def measure(batch: TokenBatch, entropy: Tensor, losses: Tensor, config: LossConfig) -> TokenStats:
    unclipped, clipped = surrogates(batch, config)
    gap = (batch.old_logprobs - batch.sampler_logprobs).abs()
    values = {
        "train/entropy": entropy,
        "train/logprob_gap": gap,
        "train/importance_weight": importance_weights(batch, config),
        "train/clipped_share": clipped < unclipped,
    }
    if batch.reference_logprobs is not None:
        values["train/kl"] = kl_estimate(batch.logprobs, batch.reference_logprobs)
    sums = {key: float((value * batch.mask).sum()) for key, value in values.items()}
    checksum = float((losses * batch.old_logprobs.exp()).sum())
    return TokenStats(int(batch.mask.sum()), float(losses.sum()), checksum, float(gap.max()), sums)


def summarise(stats: Sequence[TokenStats], updates: int) -> dict[str, float | Mean]:
    tokens = sum(part.tokens for part in stats)
    return {
        **{
            key: Mean(sum(part.sums[key] for part in stats) / tokens, "tokens")
            for key in stats[0].sums
        },
        "train/logprob_gap_max": max(part.largest_gap for part in stats),
        "train/loss": Mean(sum(part.loss for part in stats) / updates, "updates"),
    }
