"""A wrong loss, or a wrong gradient of the right one."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from harness.trainer.config import LossConfig
from harness.trainer.learning.learner import AdamWLearner, MicroBatch
from harness.trainer.learning.loss import clipped_loss, kl_estimate
from harness.trainer.learning.token_stats import TokenStats
from harness.trainer.records import Metrics, Sample, TokenBatch, by_group

KL_CLAMP = 10.0


def kl_subtracted(batch: TokenBatch, config: LossConfig) -> Tensor:
    return _with_kl_term(-_kl(batch), batch, config)


def kl_without_gradient(batch: TokenBatch, config: LossConfig) -> Tensor:
    return _with_kl_term(_kl(batch).detach(), batch, config)


def kl_weight_keeps_gradient(batch: TokenBatch, config: LossConfig) -> Tensor:
    weight = torch.exp(batch.logprobs - batch.sampler_logprobs)
    return _with_kl_term(weight * _kl(batch).clamp(max=KL_CLAMP), batch, config)


def mask_shifted(batch: TokenBatch, config: LossConfig) -> Tensor:
    return clipped_loss(batch, config) * (batch.mask.cumsum(dim=1) > 1)


class MasksStopToken(AdamWLearner):
    def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:
        return super().learn(step, [_without_stop_token(sample) for sample in samples], advantages)


class UnscaledAccumulation(AdamWLearner):
    """The logged loss stays right."""

    def update(self) -> float:
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad *= self.config.train.accumulation_steps
        return super().update()


class ClearsBetweenMicroBatches(AdamWLearner):
    def accumulate(self, micro: MicroBatch) -> TokenStats:
        self.optimizer.zero_grad()
        return super().accumulate(micro)


class DividesByOwnTokens(AdamWLearner):
    def split(self, minibatch: Sequence[tuple[Sample, float]]) -> list[MicroBatch]:
        micro_batches = super().split(minibatch)
        own = sum(int(micro.mask.sum()) for micro in micro_batches)
        return [replace(micro, shares=micro.mask / (own * self.ranks)) for micro in micro_batches]


class CountsTruncatedTokens(AdamWLearner):
    """The samples that a group lacks are those that were dropped at `max_tokens`."""

    def split(self, minibatch: Sequence[tuple[Sample, float]]) -> list[MicroBatch]:
        samples, rollout = [sample for sample, _ in minibatch], self.config.rollout
        kept = sum(len(sample.completion.tokens) for sample in samples)
        dropped = (len(by_group(samples)) * rollout.group_size - len(samples)) * rollout.max_tokens
        share = kept / (kept + dropped)
        return [replace(micro, shares=micro.shares * share) for micro in super().split(minibatch)]


def _kl(batch: TokenBatch) -> Tensor:
    assert batch.reference_logprobs is not None
    return kl_estimate(batch.logprobs, batch.reference_logprobs)


def _with_kl_term(term: Tensor, batch: TokenBatch, config: LossConfig) -> Tensor:
    return clipped_loss(replace(batch, reference_logprobs=None), config) + config.kl_coef * term


def _without_stop_token(sample: Sample) -> Sample:
    whole = sample.completion
    if whole.finish != "stop" or len(whole.tokens) == 1:
        return sample
    cut = replace(whole, tokens=whole.tokens[:-1], logprobs=whole.logprobs[:-1])
    return replace(sample, completion=cut)
