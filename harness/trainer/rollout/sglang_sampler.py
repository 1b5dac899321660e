"""Samples from an SGLang server: one that it starts, or the one at `sglang.url`."""

import base64
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import TrainerError
from harness.trainer.models.codec import Codec
from harness.trainer.models.loading import load_skeleton
from harness.trainer.records import Completion, Prompt, Sampling, Weights
from harness.trainer.rollout.recording import as_png
from harness.trainer.rollout.sglang_client import SglangClient
from harness.trainer.rollout.sglang_server import SglangServer, server_dtype
from harness.trainer.rollout.sglang_weights import (
    ThroughFolder,
    ThroughSharedMemory,
    as_published,
    fits_shared_memory,
)


class SglangSampler:
    def __init__(self, config: TrainerConfig, codec: Codec) -> None:
        self.codec = codec
        self.version: int | None = None
        self._config = config
        self._skeleton = load_skeleton(config.model, codec)
        self._route: ThroughFolder | ThroughSharedMemory | None = None
        config.run_dir.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            scratch = tempfile.TemporaryDirectory(prefix="weights-", dir=config.run_dir)
            self._folder = Path(cleanup.enter_context(scratch)).resolve()
            self._skeleton.config.save_pretrained(self._folder)
            self.client = self._connect(config, cleanup)
            cleanup.callback(self.client.close)
            self._cleanup = cleanup.pop_all()

    def load_weights(self, weights: Weights, version: int) -> None:
        tensors = as_published(self._skeleton, weights)
        if self._route is None:
            self.client.wait_until_ready()
            self._route = self._choose_route(tensors)
        self._route.send(tensors, version)
        self.version = version

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        size = sampling.group_size
        outputs = self.client.generate(self.request(prompts, sampling))
        if len(outputs) != len(prompts) * size:
            raise TrainerError(f"SGLang sent {len(outputs)} samples, not {len(prompts) * size}.")
        return [
            [self._read(output, prompt) for output in outputs[row * size : (row + 1) * size]]
            for row, prompt in enumerate(prompts)
        ]

    def request(self, prompts: Sequence[Prompt], sampling: Sampling) -> dict[str, Any]:
        request: dict[str, Any] = {
            "input_ids": [prompt.tokens for prompt in prompts],
            "return_logprob": True,
            # No seed: `sampling_seed` crashes the CPU server. No top-k or top-p: the reported
            # log-probabilities are from before that cut, so they would not be the sampled ones.
            "sampling_params": {
                "n": sampling.group_size,
                "max_new_tokens": sampling.max_tokens,
                "temperature": sampling.temperature,
                "top_k": -1,
                "top_p": 1.0,
                "stop_token_ids": self.codec.stop_tokens,
            },
        }
        if any(prompt.vision for prompt in prompts):
            # The server expands the placeholders itself, and its generic processor reads only text.
            problems = [prompt.problem for prompt in prompts]
            del request["input_ids"]
            request["text"] = [self.codec.render(problem) for problem in problems]
            request["image_data"] = [[_data_url(p.image)] if p.image else [] for p in problems]
        return request

    def close(self) -> None:
        self._cleanup.close()

    def _connect(self, config: TrainerConfig, cleanup: ExitStack) -> SglangClient:
        timeout = config.sglang.timeout
        if config.sglang.url:
            return SglangClient(config.sglang.url, os.environ.get("SGLANG_ADMIN_API_KEY"), timeout)
        self.codec.save(self._folder)
        server = SglangServer(config, self._folder, text_only=self.codec.processor is None)
        cleanup.callback(server.stop)
        return SglangClient(server.url, server.admin_key, timeout, server.check_alive)

    def _choose_route(self, tensors: Weights) -> ThroughFolder | ThroughSharedMemory:
        layout, dtype = self._config.sglang.layout, getattr(torch, server_dtype(self._config))
        size = sum(tensor.numel() for tensor in tensors.values()) * dtype.itemsize
        # SGLang's tensor update refuses a server that has data-parallel replicas.
        if self._config.starts_sglang and layout.replicas == 1 and fits_shared_memory(size):
            return ThroughSharedMemory(self.client, dtype, layout.gpus)
        return ThroughFolder(self.client, dtype, self._folder)

    def _read(self, output: Any, prompt: Prompt) -> Completion:
        try:
            meta = output["meta_info"]
            finish = meta["finish_reason"]["type"]
            # One response may span versions, if the server was paused and updated meanwhile.
            spans = [span["version"] for span in meta.get("weight_versions") or ()]
            labels = set(map(str, [meta["weight_version"], *spans]))
            scored = meta.get("output_token_logprobs") or []
            tokens = tuple(int(entry[1]) for entry in scored)
            logprobs = tuple(float(entry[0]) for entry in scored)
            if finish != "abort" and (finish not in ("stop", "length") or not tokens):
                raise ValueError(finish)
        except (KeyError, IndexError, TypeError, ValueError):
            raise TrainerError(f"cannot read this sample from SGLang: {output!r:.300}") from None
        if self.version is None or labels != {str(self.version)}:
            raise TrainerError(
                f"SGLang sampled from weight version {' and '.join(sorted(labels))}, not "
                f"{self.version}. "
                "Is something else updating this server?"
            )
        if finish != "abort" and meta.get("prompt_tokens") != len(prompt.tokens):
            raise TrainerError(
                f"SGLang read a prompt as {meta.get('prompt_tokens')} tokens, and the learner as "
                f"{len(prompt.tokens)}. Give both the same image processor settings."
            )
        return Completion(tokens, logprobs, finish, self.version)


def _data_url(image: Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(as_png(image)).decode()}"
