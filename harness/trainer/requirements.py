"""Says what a config needs that this machine lacks, without importing any of it."""

import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from harness.trainer.config import TOY_HEADS, TOY_MODELS, TrainerConfig
from harness.trainer.errors import ConfigError
from harness.trainer.hub import can_fetch
from harness.trainer.tasks import clevr_cogent, gsm8k


def missing_requirement(config: TrainerConfig) -> str | None:
    """One line on the first thing that is absent, and how to get it. None if nothing is."""
    needed = dict.fromkeys(("torch", "transformers", "PIL", "httpx"), "trainer")
    if config.uses_ray:
        needed["ray"] = "trainer"
    if config.logging.wandb_project:
        needed["wandb"] = "wandb"
    if config.logging.tensorboard:
        needed["tensorboard"] = "dev"
    for module, extra in needed.items():
        if find_spec(module) is None:
            return f"{module} is not installed; install convergence-harness[{extra}]"
    for policy in config.by_policy().values():
        for look in (
            _missing_recording,
            _missing_server,
            _missing_data,
            _missing_model,
            _bad_tensor_parallel_size,
        ):
            if missing := look(policy):
                return missing
    return None


def sglang_python(config: TrainerConfig) -> str:
    """The interpreter that runs the SGLang server."""
    return config.sglang.python or os.environ.get("SGLANG_PYTHON") or sys.executable


def _missing_recording(config: TrainerConfig) -> str | None:
    folder = config.rollout.replay
    if folder is None or any(folder.glob("step-*.json")):
        return None
    return f"{folder} holds no rollouts to replay; record some first, with rollout.record"


def _missing_server(config: TrainerConfig) -> str | None:
    if not config.starts_sglang:
        return None
    python = sglang_python(config)
    if shutil.which(python) is None:
        return f"{python}, which should run SGLang, does not exist; `make sglang-setup` builds one"
    if python == sys.executable and find_spec("sglang") is None:
        return (
            "sglang is not installed; install convergence-harness[sglang] in an environment of "
            "its own (on a CPU: make sglang-setup), and set SGLANG_PYTHON to its interpreter"
        )
    return None


def _missing_data(config: TrainerConfig) -> str | None:
    bundled = {"gsm8k": gsm8k, "clevr_cogent": clevr_cogent}.get(config.parts.task)
    if bundled is None:
        return None
    try:
        bundled.require_data(config.data.path)
    except ConfigError as error:
        return str(error)
    reads_parquet = bundled is clevr_cogent or config.data.path is None
    if reads_parquet and find_spec("pyarrow") is None:
        return "pyarrow is not installed; install convergence-harness[trainer]"
    return None


def _missing_model(config: TrainerConfig) -> str | None:
    name = config.model.name
    if name in TOY_MODELS or Path(name).is_dir() or can_fetch(name, "config.json"):
        return None
    return (
        f"the model {name} is no folder and cannot be fetched from the hub; "
        "set model.name to a local copy"
    )


def _bad_tensor_parallel_size(config: TrainerConfig) -> str | None:
    """SGLang would stop at a bare assertion, minutes into the run."""
    shards, name = config.sglang.layout.head_shards, config.model.name
    if not config.starts_sglang or shards == 1:
        return None
    heads, shared = _attention_heads(name)

    def fits(size: int) -> bool:
        # Key-value heads are copied if there are fewer of them than ranks.
        return heads % size == 0 and (shared % size == 0 or size % shared == 0)

    if fits(shards):
        return None
    sizes = ", ".join(str(size) for size in range(1, heads + 1) if fits(size))
    return (
        f"sglang.args: a tensor-parallel size of {shards} does not divide {name}, which has "
        f"{heads} attention heads and {shared} key-value heads; use one of {sizes}"
    )


def _attention_heads(name: str) -> tuple[int, int]:
    """All heads, and key-value heads. Every size fits (0, 1), which stands for unknown."""
    if name in TOY_MODELS:
        return TOY_HEADS, TOY_HEADS
    from huggingface_hub import hf_hub_download

    try:
        folder = Path(name)
        file = folder / "config.json" if folder.is_dir() else hf_hub_download(name, "config.json")
        architecture = json.loads(Path(file).read_bytes())
        text = architecture.get("text_config") or architecture
        heads = int(text["num_attention_heads"])
        return heads, int(text.get("num_key_value_heads") or heads)
    except Exception:  # loading the model will say what is wrong with its config
        return 0, 1
