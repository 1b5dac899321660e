"""NVIDIA NeMo-RL, started as its own test scripts start it."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness import yaml_files
from harness.errors import BadValue
from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks import listed_features, nemo_rl_venvs
from harness.stacks.base import Invocation, ParserCall, Switches, required_max_steps
from harness.stacks.checkout import (
    CHECKPOINTS,
    LOGS,
    CheckoutStack,
    program_words,
    repeatable_kernels,
    rewinding,
    shared_with_ray_workers,
)
from harness.stacks.features import StackFeatures
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import hydra_words

PROGRESS = "train/loss"
VENVS_SCRIPT = "nemo_rl_venvs.py"
MAX_CONFIGS = 100  # that one config inherits from
_BACKEND = "policy.generation.backend"
_INPUTS = {
    "policy.model_name": "model",
    "teacher.model_name": "model",
    "data.train.data_path": "dataset",
    "data.validation.data_path": "dataset",
}
# The NeMo Gym scripts load their tokenizer and data before they start Ray.
_AFTER_PARSING = ("ray.init", "nemo_rl.algorithms.utils.get_tokenizer")
_ADVICE = (
    "NeMo-RL has no switch for deterministic sampling, and cannot replay rollouts. Turn off "
    "async_grpo and policy.generation.vllm_cfg.async_engine, and set env.VLLM_BATCH_INVARIANT to "
    "1 if vLLM supports that for the model and the GPU."
)
_SAME_RUNS = (
    "NeMo-RL's seed reaches only the driver, where it orders the data, and vLLM's seed is the "
    "engine's index. With data.shuffle off, every seed is the same run, and a baseline would be "
    "too narrow. Set params.overrides.data.shuffle to true."
)


class NemoRlParams(Settings):
    python: Words = ["uv", "run"]
    entrypoint: str
    config: str
    algorithm: str = "grpo"  # the block of the config that holds max_num_steps and seed
    overrides: dict[str, Any] = {}


def fixed_overrides(algorithm: str, max_steps: int, seed: int, run_dir: Path) -> dict[str, Any]:
    # Each launch logs to a new logs/exp_NNN, and resumes from the newest checkpoint.
    return {
        f"{algorithm}.max_num_steps": max_steps,
        f"{algorithm}.seed": seed,
        "logger.log_dir": str(run_dir / LOGS),
        "logger.tensorboard_enabled": True,
        "checkpointing.checkpoint_dir": str(run_dir / CHECKPOINTS),
    }


class NemoRlStack(CheckoutStack):
    title, variable, package = "NeMo-RL", "NEMO_RL_DIR", "nemo_rl"

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        call = self.parser_call(recipe, seed, run_dir)
        rewind, files = rewinding(recipe, run_dir, PROGRESS)
        env = shared_with_ray_workers({"PYTHONPATH": self.python_path()}, recipe)
        if not os.environ.get("RAY_ADDRESS"):
            # NeMo-RL would otherwise join any Ray on the node, another run's included.
            env["RAY_ADDRESS"] = "local"
        return Invocation(
            [*call.python, str(run_dir / VENVS_SCRIPT), *rewind, *call.program, *call.arguments],
            LOGS,
            env=env,
            files=files | {VENVS_SCRIPT: Path(nemo_rl_venvs.__file__).read_text()},
            cwd=self.checkout,
            progress=PROGRESS,
            checkpoints=(CHECKPOINTS,),
        )

    def parser_call(self, recipe: Recipe, seed: int, run_dir: Path) -> ParserCall:
        params = read_params(NemoRlParams, recipe)
        settings = _settings(recipe)
        settings.require_checkpoints(recipe, "checkpointing.enabled", default=True)
        defaults: dict[str, Any] = {
            "logger.wandb_enabled": False,
            "cluster.num_nodes": recipe.resources.nodes,
        }
        if recipe.resources.gpus:
            defaults["cluster.gpus_per_node"] = recipe.resources.gpus
        if recipe.segments > 1:
            defaults["checkpointing.enabled"] = True
        given = _configured(self.checkout / params.config) | settings.given
        if given.get(_BACKEND) == "sglang":
            # The configs fix it at 42. Each engine adds its rank.
            defaults["++policy.generation.sglang_cfg.random_seed"] = seed
        fixed = fixed_overrides(params.algorithm, required_max_steps(recipe), seed, run_dir)
        arguments = ["--config", params.config, *hydra_words(settings.merged(defaults, fixed))]
        is_seeded = given.get("data.shuffle", True) or given.get(_BACKEND) == "sglang"
        program, caution = program_words(params.entrypoint), None if is_seeded else _SAME_RUNS
        return ParserCall(
            params.python, program, arguments, _INPUTS, given, _AFTER_PARSING, caution=caution
        )

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        is_grpo = read_params(NemoRlParams, recipe).algorithm == "grpo"
        return listed_features.nemo_rl(_settings) if is_grpo else StackFeatures()

    def switches(self, recipe: Recipe) -> Switches:
        # Megatron's schedules are as long as max_num_steps by default, so there is no stop_after.
        return Switches(repeatable_kernels(recipe), _ADVICE)


def _settings(recipe: Recipe) -> TrainerSettings:
    overrides = read_params(NemoRlParams, recipe).overrides
    return TrainerSettings("overrides", dict(flattened(overrides)))


def _configured(config: Path) -> dict[str, Any]:
    """The dotted keys of a config and of those under its `defaults`, as far as they can be read.

    A config that is absent or broken is for NeMo-RL to report, since it may be on another machine.
    """
    found: dict[str, Any] = {}
    unread = [config]
    for _ in range(MAX_CONFIGS):
        if not unread:
            break
        try:
            status = (path := unread.pop().resolve()).stat()
            keys, parents = _read_config(path, status.st_mtime_ns, status.st_size)
        except (BadValue, OSError, ValueError):
            continue
        found = keys | found
        unread += parents
    return found


@lru_cache(maxsize=1024)
def _read_config(path: Path, *_version: int) -> tuple[dict[str, Any], list[Path]]:
    """Kept until the file changes, since hundreds of recipes share a few large defaults."""
    document = yaml_files.read_mapping(path)
    parents = document.get("defaults") or []
    parents = parents if isinstance(parents, list) else [parents]
    return dict(flattened(document)), [path.parent / str(parent) for parent in parents]
