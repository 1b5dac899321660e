"""One step of learning: minibatches, accumulated micro-batches, and AdamW."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import ConfigError
from harness.trainer.learning import sharding
from harness.trainer.learning.token_stats import TokenStats, measure, summarise
from harness.trainer.models.forward import ResponseScorer, pad_right
from harness.trainer.models.loading import device_of
from harness.trainer.parts import load_parts
from harness.trainer.records import Mean, Metrics, Prompt, Sample, TokenBatch, Weights, mean

Item = TypeVar("Item")


@dataclass(frozen=True)
class MicroBatch:
    """What one rank puts through the model at once. Tensors are samples by response tokens."""

    prompts: list[Prompt]
    tokens: Tensor
    mask: Tensor
    sampler_logprobs: Tensor
    advantages: Tensor
    shares: Tensor  # each token's weight in the loss; they sum to 1 over the whole minibatch
    old_logprobs: Tensor | None = None  # None while the weights are still the step's first


class AdamWLearner:
    """Every rank is given the whole batch, so each knows the global averages without asking."""

    def __init__(self, config: TrainerConfig, model: PreTrainedModel) -> None:
        self.config = config
        self.parts = load_parts(config.parts)
        self.device = device_of(config)
        self.rank, self.ranks = sharding.rank_and_count()
        self.reference = None
        if config.loss.kl_coef:
            frozen = ResponseScorer(copy.deepcopy(model)).requires_grad_(False)
            self.reference = sharding.place(frozen, self.device)
        self.policy = sharding.place(ResponseScorer(model), self.device)
        self.parameters = list(self.policy.parameters())
        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)

    def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:
        self.optimizer.param_groups[0]["lr"] = self.parts.schedule(step, self.config)
        pairs = list(zip(samples, advantages, strict=True))
        minibatches = [self.split(p) for p in _chunks(pairs, self.config.train.minibatches) if p]
        # The first update moves the weights, so later minibatches get their old log-probs now.
        minibatches[1:] = [list(map(self._with_old_logprobs, later)) for later in minibatches[1:]]
        stats, grad_norms = [], []
        before = self._one_dimensional_weights()
        first: Metrics = {}
        for micro_batches in minibatches:
            stats += [self.accumulate(micro) for micro in micro_batches]
            grad_norms.append(self.update())
            first = first or self._checksums(stats, grad_norms[0], before)
        limit = self.config.train.max_grad_norm
        return {
            **summarise(sharding.from_all_ranks(stats), updates=len(minibatches)),
            "train/grad_norm": Mean(mean(grad_norms), "updates"),
            "train/grad_clipped_share": Mean(mean(norm > limit for norm in grad_norms), "updates"),
            "train/lr": self.optimizer.param_groups[0]["lr"],
            **first,
        }

    def split(self, minibatch: Sequence[tuple[Sample, float]]) -> list[MicroBatch]:
        """This rank's micro-batches of a minibatch of samples and their advantages."""
        tokens = sum(len(sample.completion.tokens) for sample, _ in minibatch)
        own = _chunks(minibatch, self.ranks)[self.rank]
        micro_batches = []
        for chunk in _chunks(own, self.config.train.accumulation_steps):
            # Ranks must make the same calls, so one with nothing to do masks out a stand-in.
            samples, advantages = zip(*(chunk or minibatch[:1]), strict=True)
            responses, mask = pad_right([s.completion.tokens for s in samples], self.device)
            logprobs, _ = pad_right([s.completion.logprobs for s in samples], self.device)
            by_sample = self.config.loss.average == "sample"
            divisor = mask.sum(dim=1, keepdim=True) * len(minibatch) if by_sample else tokens
            mask = mask & bool(chunk)
            micro_batches.append(
                MicroBatch(
                    prompts=[sample.prompt for sample in samples],
                    tokens=responses,
                    mask=mask,
                    sampler_logprobs=logprobs * mask,
                    advantages=torch.tensor(advantages, device=self.device)[:, None] * mask,
                    shares=mask / divisor,
                )
            )
        return micro_batches

    def accumulate(self, micro: MicroBatch) -> TokenStats:
        """Add one micro-batch's gradient."""
        reference = None
        if self.reference is not None:
            with torch.no_grad():
                reference, _ = self.logprobs(self.reference, micro)
        logprobs, entropy = self.logprobs(self.policy, micro)
        old = logprobs.detach() if micro.old_logprobs is None else micro.old_logprobs
        batch = TokenBatch(
            logprobs, old, micro.sampler_logprobs, reference, micro.advantages, micro.mask
        )
        token_losses = self.parts.loss(batch, self.config.loss) * micro.shares
        loss = token_losses.sum()
        (loss * self.ranks).backward()  # FSDP averages over ranks, and the shares want a sum
        return measure(batch, entropy, token_losses, self.config.loss)

    def logprobs(self, scorer: ResponseScorer, micro: MicroBatch) -> tuple[Tensor, Tensor]:
        """Each token's log-probability and the entropy there, at the sampling temperature."""
        with torch.autocast(self.device.type, torch.bfloat16, self.device.type == "cuda"):
            logits = scorer(micro.prompts, micro.tokens)
        everything = torch.log_softmax(logits.float() / self.config.rollout.temperature, dim=-1)
        entropy = torch.special.entr(everything.detach().exp()).sum(dim=-1)
        chosen = everything.gather(-1, micro.tokens[..., None])[..., 0]
        return chosen.masked_fill(~micro.mask, 0.0), entropy

    def update(self) -> float:
        """Apply the accumulated gradient, and return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(sharding.whole(norm))

    def weights(self) -> Weights:
        return {key: sharding.whole(value) for key, value in self.policy.model.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        """Whole tensors, so that any number of ranks can load them."""
        moments = {
            index: {key: sharding.whole(value) for key, value in state.items()}
            for index, state in self.optimizer.state_dict()["state"].items()
        }
        return {"weights": self.weights(), "optimizer": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        current, saved = self.policy.model.state_dict(), state["weights"]
        if {k: v.shape for k, v in current.items()} != {k: v.shape for k, v in saved.items()}:
            raise ConfigError(
                f"the checkpoint's weights do not fit {self.config.model.name}. "
                "Resume with the model and the task that wrote it."
            )
        self.policy.model.load_state_dict(
            {key: sharding.shard_like(value, current[key]) for key, value in saved.items()}
        )
        moments = {
            index: {k: sharding.shard_like(v, self.parameters[index]) for k, v in values.items()}
            for index, values in state["optimizer"].items()
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def _checksums(self, stats: list[TokenStats], grad_norm: float, before: Tensor) -> Metrics:
        """Of a step's first update. `harness.trainer.checksums` says what they are for."""
        moved = float((self._one_dimensional_weights() - before).double().norm())
        return {
            "checksum/loss": sum(part.checksum for part in sharding.from_all_ranks(stats)),
            "checksum/gradient": grad_norm,
            "checksum/update": math.hypot(*sharding.from_all_ranks([moved])),
        }

    def _one_dimensional_weights(self) -> Tensor:
        """This rank's share of the norms' weights and the biases: cheap to copy in any model."""
        return torch.cat([sharding.own(p.detach()) for p in self.parameters if p.ndim == 1])

    @torch.no_grad()
    def _with_old_logprobs(self, micro: MicroBatch) -> MicroBatch:
        return replace(micro, old_logprobs=self.logprobs(self.policy, micro)[0])


def constant_after_warmup(step: int, config: TrainerConfig) -> float:
    """A linear warm-up that starts above 0, so that the first step is not wasted."""
    return config.lr * min(1.0, step / max(config.train.lr_warmup_steps, 1))


def _chunks(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Exactly `count` runs of nearly equal length, some empty if there are too few items."""
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
