"""Wrong advantages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from harness.trainer.config import LossConfig
from harness.trainer.learning.advantages import standardised
from harness.trainer.learning.learner import AdamWLearner, MicroBatch
from harness.trainer.learning.loss import clipped_loss
from harness.trainer.records import Sample, TokenBatch, mean

FAN_OUT = 3


def across_batch_if_unequal(rewards: Sequence[float], groups: Sequence[int]) -> list[float]:
    are_equal = len(set(Counter(groups).values())) == 1
    return standardised(rewards, groups if are_equal else [0] * len(groups))


def fan_out_counted_again(rewards: Sequence[float], groups: Sequence[int]) -> list[float]:
    """Each group's first rollout stands for one that was split into several samples."""
    again = [groups.index(group) for group in dict.fromkeys(groups)] * (FAN_OUT - 1)
    rows = [*range(len(rewards)), *again]
    return standardised([rewards[i] for i in rows], [groups[i] for i in rows])[: len(rewards)]


class WhitensOnEachRank(AdamWLearner):
    """Centres on its own tokens' mean in place of all tokens'. On one rank they are the same."""

    def split(self, minibatch: Sequence[tuple[Sample, float]]) -> list[MicroBatch]:
        micro_batches = super().split(minibatch)
        everyone = mean(
            advantage for sample, advantage in minibatch for _ in sample.completion.tokens
        )
        own = mean(a for micro in micro_batches for a in micro.advantages[micro.mask].tolist())
        return [
            replace(micro, advantages=micro.advantages + (everyone - own) * micro.mask)
            for micro in micro_batches
        ]


def last_turn_only(batch: TokenBatch, config: LossConfig) -> Tensor:
    """A response's second half stands for its last turn."""
    is_late = batch.mask.cumsum(dim=1) > batch.mask.sum(dim=1, keepdim=True) // 2
    return clipped_loss(replace(batch, advantages=batch.advantages * is_late), config)
