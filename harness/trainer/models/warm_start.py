"""A few supervised steps that stand in for a toy model's pretraining.

Like a real checkpoint, the result is the same for every seed, and has the skill but does not use
it reliably: label smoothing leaves probability on wrong tokens for RL to take back. That
alone would not trouble greedy decoding, so some examples can also end just before their answer.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from transformers import PreTrainedModel

from harness.trainer.config import TOY_MODELS, ModelConfig
from harness.trainer.errors import ConfigError
from harness.trainer.models import weight_cache
from harness.trainer.models.codec import Codec
from harness.trainer.models.forward import ResponseScorer, pad_right
from harness.trainer.records import Problem

BATCH_SIZE = 16
PEAK_LR = 2e-3


def warm_start(
    model: PreTrainedModel, codec: Codec, problems: Sequence[Problem], config: ModelConfig
) -> None:
    rng = random.Random(0)
    batches = [rng.choices(problems, k=BATCH_SIZE) for _ in range(config.warm_start_steps)]
    if not batches:
        return
    if not all(problem.solution for batch in batches for problem in batch):
        raise ConfigError("model.warm_start_steps needs a task whose problems have solutions.")
    batches = [
        [_unfinished(p) if rng.random() < config.warm_start_unfinished else p for p in batch]
        for batch in batches
    ]
    is_toy = config.name in TOY_MODELS
    entry = weight_cache.entry_for(_inputs(model, codec, batches, config)) if is_toy else None
    if entry and weight_cache.restore(model, entry):
        return
    _train(model, codec, batches, config)
    if entry:
        weight_cache.save(model, entry)


def _unfinished(problem: Problem) -> Problem:
    return replace(problem, solution=problem.solution.rpartition(" ")[0])


def _inputs(
    model: PreTrainedModel, codec: Codec, batches: list[list[Problem]], config: ModelConfig
) -> Iterator[bytes]:
    """All that decides the result, so that cached weights cannot hide a change."""
    yield config.model_dump_json().encode()
    for problem in (problem for batch in batches for problem in batch):
        yield repr((problem.question, problem.solution)).encode()
        yield problem.image.tobytes() if problem.image else b""
    # These stand for the first weights, the vocabulary, and any code elsewhere that alters torch.
    loss = _loss(model, codec, batches[0], config)
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    yield from (tensor.detach().numpy().tobytes() for tensor in (loss, *gradients))


def _train(
    model: PreTrainedModel, codec: Codec, batches: list[list[Problem]], config: ModelConfig
) -> None:
    steps = len(batches)
    # These steps are cached, so a comparison's probe must neither count nor nudge them.
    group = {"params": model.parameters(), "probe": False}
    optimizer = torch.optim.AdamW([group], betas=(0.9, 0.95), fused=True)
    for step, batch in enumerate(batches):
        _loss(model, codec, batch, config).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        # Up for a tenth of the steps, then down to nothing, so that the weights settle.
        optimizer.param_groups[0]["lr"] = PEAK_LR * min(10 * (step + 1), steps - step) / steps
        optimizer.step()
        optimizer.zero_grad()


def _loss(
    model: PreTrainedModel, codec: Codec, batch: list[Problem], config: ModelConfig
) -> Tensor:
    solutions = [codec.encode_response(problem.solution) for problem in batch]
    targets, mask = pad_right(solutions, model.device)
    logits = ResponseScorer(model)(codec.encode(batch), targets)
    return torch.nn.functional.cross_entropy(
        logits[mask], targets[mask], label_smoothing=config.warm_start_smoothing
    )
