"""Samples from a copy of the model in this process."""

from collections.abc import Sequence

import torch
from torch import Tensor

from harness.trainer.config import TrainerConfig
from harness.trainer.models.codec import Codec
from harness.trainer.models.forward import Continuation
from harness.trainer.models.loading import device_of, load_model
from harness.trainer.records import Completion, Prompt, Sampling, Weights


class LocalSampler:
    """Has weights of its own, as a server would, so that a broken weight sync shows."""

    def __init__(self, config: TrainerConfig, codec: Codec) -> None:
        self.device = device_of(config)
        self.model = load_model(config.model, codec).requires_grad_(False)
        torch.nn.Module.to(self.model, self.device)
        self.stop_tokens = codec.stop_tokens
        self.version = 0

    def load_weights(self, weights: Weights, version: int) -> None:
        self.model.load_state_dict(weights)
        self.version = version

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        size = sampling.group_size
        on_gpu = self.device.type == "cuda"
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, on_gpu):
            flat = self._decode([prompt for prompt in prompts for _ in range(size)], sampling)
        return [flat[start : start + size] for start in range(0, len(flat), size)]

    def close(self) -> None:
        """There is nothing to release but memory."""

    def _decode(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[Completion]:
        generator = torch.Generator(self.device).manual_seed(sampling.seed)
        stop_tokens = torch.tensor(self.stop_tokens, device=self.device)
        text = Continuation(self.model, prompts)
        tokens: list[list[int]] = [[] for _ in prompts]
        logprobs: list[list[float]] = [[] for _ in prompts]
        running = torch.arange(len(prompts), device=self.device)
        for length in range(1, sampling.max_tokens + 1):
            chosen, logprob = _choose(text.logits, sampling.temperature, generator)
            picks = zip(running.tolist(), chosen.tolist(), logprob.tolist(), strict=True)
            for row, token, value in picks:
                tokens[row].append(token)
                logprobs[row].append(value)
            going_on = torch.isin(chosen, stop_tokens, invert=True).nonzero()[:, 0]
            if length == sampling.max_tokens or not len(going_on):
                break
            if len(going_on) < len(running):  # finished rows leave, and cost nothing more
                text.select(going_on)
                running, chosen = running[going_on], chosen[going_on]
            text.read(chosen[:, None])
        return [
            Completion(
                tuple(row),
                tuple(values),
                "stop" if row[-1] in self.stop_tokens else "length",
                self.version,
            )
            for row, values in zip(tokens, logprobs, strict=True)
        ]


def _choose(logits: Tensor, temperature: float, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    logprobs = torch.log_softmax(logits.float() / (temperature or 1.0), dim=-1)
    if temperature:
        chosen = torch.multinomial(logprobs.exp(), 1, generator=rng)
    else:
        chosen = logprobs.argmax(dim=-1, keepdim=True)
    return chosen[:, 0], logprobs.gather(1, chosen)[:, 0]
