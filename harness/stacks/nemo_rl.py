"""NVIDIA NeMo-RL, started as its own test scripts start it."""

from pathlib import Path
from typing import Any

from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks.base import Invocation, required_max_steps
from harness.stacks.checkout import Checkout, program_words, shared_with_ray_workers
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import hydra_words

CHECKOUT = Checkout("NeMo-RL", "NEMO_RL_DIR", "nemo_rl")
PROGRESS = "train/loss"
LOGS, CHECKPOINTS = "logs", "checkpoints"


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


class NemoRlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params = read_params(NemoRlParams, recipe)
        settings = TrainerSettings("overrides", dict(flattened(params.overrides)))
        settings.require_checkpoints(recipe, "checkpointing.enabled", default=True)
        defaults: dict[str, Any] = {
            "logger.wandb_enabled": False,
            "cluster.num_nodes": recipe.resources.nodes,
        }
        if recipe.resources.gpus:
            defaults["cluster.gpus_per_node"] = recipe.resources.gpus
        if recipe.segments > 1:
            defaults["checkpointing.enabled"] = True
        fixed = fixed_overrides(params.algorithm, required_max_steps(recipe), seed, run_dir)
        command = [*params.python, *program_words(params.entrypoint), "--config", params.config]
        return Invocation(
            command + hydra_words(settings.merged(defaults, fixed)),
            LOGS,
            env=shared_with_ray_workers({"PYTHONPATH": CHECKOUT.python_path()}, recipe),
            cwd=CHECKOUT.path,
            progress=PROGRESS,
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return CHECKOUT.lack(recipe, invocation, invocation.command[0])
