"""Says what a config needs that this machine lacks, without importing any of it."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from harness.trainer.config import TOY_MODELS, TrainerConfig
from harness.trainer.errors import ConfigError
from harness.trainer.hub import can_fetch
from harness.trainer.tasks import gsm8k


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
        for look in (_missing_recording, _missing_server, _missing_data, _missing_model):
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
    if config.parts.sampler != "sglang" or config.sglang.url or config.rollout.replay:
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
    if config.parts.task != "gsm8k":
        return None
    if config.data.path is not None:
        try:
            gsm8k.split_files(config.data.path)
        except ConfigError as error:
            return str(error)
        return None
    if not can_fetch(gsm8k.HUB_REPO, gsm8k.HUB_FILES["train"], "dataset"):
        return f"the data set {gsm8k.HUB_REPO} cannot be fetched from the hub; {gsm8k.USE_A_FOLDER}"
    if find_spec("pyarrow") is None:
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
