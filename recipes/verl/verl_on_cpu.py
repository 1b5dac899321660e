"""A verl plugin for a machine without GPUs: a CPU platform, and a sampler in plain transformers.

The trainer, the agent loop, the FSDP engine, the losses, the checkpoints and the logger stay
verl's own. Each of verl's processes imports this, through VERL_USE_EXTERNAL_MODULES.
"""

import os
import zlib
from collections import Counter
from contextlib import nullcontext

import ray
import torch
from verl.plugin.platform import set_platform
from verl.plugin.platform.platform_cuda import PlatformCUDA

SAMPLER = "cpu_sampler"


def nothing(*_, **__):
    return None


async def nothing_awaited(self, *_, **__):
    return None


class CpuDevice:
    """What verl asks of `torch.cuda`. There is no device memory to measure or to free."""

    empty_cache = synchronize = set_device = staticmethod(nothing)
    memory_allocated = memory_reserved = staticmethod(lambda *_: 0)
    max_memory_allocated = max_memory_reserved = staticmethod(lambda *_: 0)
    mem_get_info = staticmethod(lambda *_: (0, 0))
    is_available = staticmethod(lambda: False)
    get_device_name = staticmethod(lambda *_: "CPU")


class CpuPlatform(PlatformCUDA):
    """Ray still schedules its workers on "GPUs", which are only a count."""

    device_name = "cpu"
    device_module = CpuDevice
    set_device = synchronize = set_allocator_settings = empty_cache = nothing
    manual_seed = manual_seed_all = nothing  # verl seeds the CPU's generator itself

    def current_device(self):
        return "cpu"

    def communication_backend_name(self):
        return "gloo"

    def nvtx_range(self, msg):
        return nullcontext()


set_platform(CpuPlatform())
torch.Tensor.pin_memory = lambda tensor, *_: tensor  # verl always offloads the reference model
if "RANK" in os.environ and "MASTER_ADDR" in os.environ:
    # verl would name a backend for the CPU twice, which torch refuses.
    torch.distributed.init_process_group("gloo")

# These read the platform as they are imported.
from verl.workers.rollout import base, replica  # noqa: E402


class Sampler:
    def __init__(self, path, seed, max_tokens):
        from transformers import AutoModelForCausalLM

        self.model = AutoModelForCausalLM.from_pretrained(path).eval()
        self.seed, self.max_tokens = seed, max_tokens

    async def load(self, weights, step):
        self.model.load_state_dict(weights)
        self.step, self.asked = step, Counter()

    async def generate(self, prompt_ids, sampling_params, **_):
        # A prompt gets the same samples, in whatever order the requests come.
        self.asked[prompt := tuple(prompt_ids)] += 1
        request = repr((self.seed, self.step, prompt, self.asked[prompt]))
        generator = torch.Generator().manual_seed(zlib.crc32(request.encode()))
        temperature, tokens, log_probs = sampling_params["temperature"], [], []
        while len(tokens) < self.max_tokens and self.model.config.eos_token_id not in tokens:
            with torch.no_grad():
                logits = self.model(torch.tensor([[*prompt, *tokens]])).logits[0, -1]
            chances = (logits / (temperature or 1)).softmax(-1)
            drawn = chances.multinomial(1, generator=generator) if temperature else logits.argmax()
            tokens.append(drawn.item())
            log_probs.append(chances[drawn].log().item())
        return replica.TokenOutput(
            token_ids=tokens,
            log_probs=log_probs,
            stop_reason="completed",
            extra_fields={"global_steps": self.step},
        )

    sleep = wake_up = nothing_awaited


class SamplerReplica(replica.RolloutReplica):
    async def launch_servers(self):
        sampler = ray.remote(Sampler).options(name=SAMPLER, num_cpus=0)
        config = self.config
        self._server_handle = sampler.remote(
            self.model_config.path, config.seed, config.response_length
        )
        self.servers, self._server_address = [self._server_handle], SAMPLER


class WeightSender(base.BaseRollout):
    resume = release = nothing_awaited

    async def update_weights(self, weights, global_steps=None, **_):
        copies = {name: tensor.detach().clone() for name, tensor in weights}
        await ray.get_actor(SAMPLER).load.remote(copies, global_steps)


replica.RolloutReplicaRegistry.register("cpu", lambda: SamplerReplica)
base._ROLLOUT_REGISTRY["cpu", "async"] = f"{__name__}.WeightSender"
