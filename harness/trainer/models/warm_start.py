"""A few supervised steps that stand in for a toy model's pretraining.

Like a real checkpoint, the result is the same for every seed, and has the skill but does not use
it reliably: label smoothing leaves probability on wrong tokens for RL to take back. It is
recomputed on every run, so that it cannot hide a change in the code.
"""

import random
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from harness.trainer.config import ModelConfig
from harness.trainer.errors import ConfigError
from harness.trainer.models.codec import Codec
from harness.trainer.models.forward import ResponseScorer, pad_right
from harness.trainer.records import Problem

BATCH_SIZE = 16
PEAK_LR = 2e-3


def warm_start(
    model: PreTrainedModel, codec: Codec, problems: Sequence[Problem], config: ModelConfig
) -> None:
    steps = config.warm_start_steps
    scorer = ResponseScorer(model)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    rng = random.Random(0)
    for step in range(steps):
        batch = rng.choices(problems, k=BATCH_SIZE)
        if not all(problem.solution for problem in batch):
            raise ConfigError("model.warm_start_steps needs a task whose problems have solutions.")
        solutions = [codec.encode_response(problem.solution) for problem in batch]
        targets, mask = pad_right(solutions, model.device)
        logits = scorer(codec.encode(batch), targets)
        torch.nn.functional.cross_entropy(
            logits[mask], targets[mask], label_smoothing=config.warm_start_smoothing
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        # Up for a tenth of the steps, then down to nothing, so that the weights settle.
        optimizer.param_groups[0]["lr"] = PEAK_LR * min(10 * (step + 1), steps - step) / steps
        optimizer.step()
        optimizer.zero_grad()
