"""Advantages, the loss and the gradient, against values worked out another way."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.trainer.config import LossConfig
from harness.trainer.learning.advantages import centred, standardised
from harness.trainer.learning.learner import AdamWLearner
from harness.trainer.learning.loss import clipped_loss
from harness.trainer.models.loading import load_model
from harness.trainer.records import TokenBatch
from harness.trainer.rollout.engine import RolloutEngine

REWARDS = [1, 2, 3, 4, 10, 12, 5, 6, 7]
GROUPS = [0, 0, 0, 0, 1, 1, 2, 2, 2]
CENTRED = [-1.5, -0.5, 0.5, 1.5, -1, 1, -1, 0, 1]


def test_unequal_groups_are_centred_each_on_its_own():
    assert centred(REWARDS, GROUPS) == CENTRED


def test_the_order_of_samples_does_not_matter():
    rows = list(zip(REWARDS, GROUPS, CENTRED, strict=True))
    random.Random(0).shuffle(rows)
    rewards, groups, expected = zip(*rows, strict=True)
    assert centred(rewards, groups) == list(expected)


@pytest.mark.parametrize("groups", [GROUPS, [0, 0, 0, 1, 1, 1, 2, 2, 2]])
def test_standardised_uses_the_population_deviation(groups):
    members = [np.array(REWARDS)[np.array(groups) == group] for group in range(3)]
    expected = np.concatenate([(m - m.mean()) / (m.std() + 1e-6) for m in members])
    assert standardised(REWARDS, groups) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("advantage", [centred, standardised])
def test_a_lone_sample_and_a_tie_give_zero(advantage):
    assert advantage([3.0, 1.0, 1.0], [0, 1, 1]) == [0, 0, 0]


def slope(advantage, ratio=1.0, lag=1.0, reference=None, **config):
    """The loss's derivative by one token's log-probability."""
    logprob = torch.tensor([[math.log(ratio)]], requires_grad=True)
    zero = torch.zeros(1, 1)
    reference = None if reference is None else zero + reference
    batch = TokenBatch(logprob, zero, zero - math.log(lag), reference, zero + advantage, zero == 0)
    clipped_loss(batch, LossConfig(**config)).sum().backward()
    return logprob.grad.item()


@pytest.mark.parametrize(
    ("advantage", "ratio", "expected"),
    [(1, 1.25, -1.25), (1, 1.3, 0), (1, 0.5, -0.5), (-1, 0.85, 0.85), (-1, 0.75, 0), (-1, 2, 2)],
)
def test_clip_higher(advantage, ratio, expected):
    assert slope(advantage, ratio, clip_high=0.28) == pytest.approx(expected)


@pytest.mark.parametrize(("lag", "weight"), [(0.5, 0.5), (1.5, 1.5), (10, 2)])
def test_a_stale_sample_is_weighted_up_to_the_cap(lag, weight):
    assert slope(1, lag=lag) == pytest.approx(-weight)


@pytest.mark.parametrize("reference", [-1.0, 1.0])
def test_the_kl_term_pulls_towards_the_reference(reference):
    expected = 0.1 * (1 - math.exp(reference))
    assert slope(0, reference=reference, kl_coef=0.1) == pytest.approx(expected)


class GradientKeeper(AdamWLearner):
    def update(self):
        self.gradient = gradient_of(self.policy.model)
        return super().update()


def gradient_of(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def batch_for(config):
    """The engine, and samples with responses of unequal length and arbitrary advantages."""
    engine = RolloutEngine(config)
    engine.sync(load_model(config.model, engine.codec).state_dict(), 0)
    samples = []
    for index, sample in enumerate(engine.rollout(1).samples):
        whole, length = sample.completion, 1 + index % 5
        cut = replace(whole, tokens=whole.tokens[:length], logprobs=whole.logprobs[:length])
        samples.append(replace(sample, completion=cut))
    rng = random.Random(0)
    return engine, samples, [rng.gauss(0, 1) for _ in samples]


def plain_logprobs(model, sample, temperature):
    """One unpadded pass over prompt and response, with the model working out the positions."""
    response = torch.tensor(sample.completion.tokens)
    vision = dict(sample.prompt.vision)
    if vision:
        types = vision["mm_token_type_ids"]
        vision["mm_token_type_ids"] = torch.nn.functional.pad(types, (0, len(response) - 1))
    tokens = torch.tensor([sample.prompt.tokens + sample.completion.tokens[:-1]])
    logits = model(input_ids=tokens, **vision).logits[0, -len(response) :]
    return (logits / temperature).log_softmax(-1)[torch.arange(len(response)), response]


@pytest.mark.parametrize(
    ("toy", "task", "average"),
    [
        ("toy-qwen2", "word_problems", "token"),
        ("toy-qwen2", "word_problems", "sample"),
        ("toy-glm4-moe", "word_problems", "token"),
        ("toy-qwen2.5-vl", "clevr", "token"),
    ],
)
def test_the_gradient_is_that_of_plain_reinforce(make_config, toy, task, average):
    config = make_config(
        model={"name": toy, "warm_start_steps": 0},
        parts={"task": task},
        rollout={"temperature": 0.7},
        loss={"average": average},
    )
    engine, samples, advantages = batch_for(config)
    # A whole pass would take a sampled placeholder for part of the picture.
    placeholder = engine.codec.tokenizer.convert_tokens_to_ids("<|image_pad|>")
    samples = [sample for sample in samples if placeholder not in sample.completion.tokens]
    advantages = advantages[: len(samples)]
    learner = GradientKeeper(config, load_model(config.model, engine.codec))
    metrics = learner.learn(1, samples, advantages)

    model = load_model(config.model, engine.codec)
    tokens = sum(len(sample.completion.tokens) for sample in samples)
    for sample, advantage in zip(samples, advantages, strict=True):
        logprobs = plain_logprobs(model, sample, 0.7)
        assert logprobs.tolist() == pytest.approx(sample.completion.logprobs, abs=1e-4)
        share = logprobs.sum() / tokens if average == "token" else logprobs.mean() / len(samples)
        (-advantage * share).backward()
    torch.testing.assert_close(learner.gradient, gradient_of(model), atol=1e-5, rtol=1e-3)
    norm = gradient_of(model).norm().item()
    assert metrics["train/grad_norm"].value == pytest.approx(norm, rel=1e-4)


@pytest.mark.parametrize("average", ["token", "sample"])
@pytest.mark.parametrize("steps", [3, 20])  # uneven, and more than there are samples
def test_accumulation_changes_neither_gradient_nor_metrics(make_config, average, steps):
    loss = {"average": average, "kl_coef": 0.1}
    engine, samples, advantages = batch_for(make_config())
    gradients, metrics = [], []
    for count in (1, steps):
        config = make_config(loss=loss, train={"accumulation_steps": count})
        learner = GradientKeeper(config, load_model(config.model, engine.codec))
        learner.learn(1, samples, advantages)  # so that the KL term is no longer 0
        learned = learner.learn(2, samples, advantages)
        metrics.append({key: getattr(value, "value", value) for key, value in learned.items()})
        gradients.append(learner.gradient)
    assert metrics[0]["train/kl"] > 1e-3
    assert metrics[1] == pytest.approx(metrics[0], rel=1e-3, abs=1e-6)
    torch.testing.assert_close(gradients[1], gradients[0], atol=1e-5, rtol=1e-3)


def test_later_minibatches_are_clipped_against_the_weights_the_step_began_with(make_config, run):
    (row,) = run(make_config(max_steps=1, lr=1e-2, train={"minibatches": 4}))
    assert row["train/clipped_share"] > 0
    assert row["train/logprob_gap_max"] < 1e-4
