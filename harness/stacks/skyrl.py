"""NovaSky's SkyRL. Its console rounds to four decimals, so TensorBoard is read."""

import math
from pathlib import Path
from typing import Any

from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks.base import Invocation, required_max_steps
from harness.stacks.checkout import Checkout, program_words, shared_with_ray_workers
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import dotlist_words

CHECKOUT = Checkout("SkyRL", "SKYRL_DIR", "skyrl")
_ENGINE = "generator.inference_engine"


class SkyRlParams(Settings):
    python: Words = ["uv", "run", "--isolated", "--extra", "fsdp"]
    entrypoint: str = "skyrl.train.entrypoints.main_base"
    overrides: dict[str, Any] = {}


class SkyRlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params = read_params(SkyRlParams, recipe)
        settings = TrainerSettings("overrides", dict(flattened(params.overrides)))
        settings.require_checkpoints(recipe, "trainer.ckpt_interval", default=10)
        steps = required_max_steps(recipe)
        # An epoch has a step or more, so with this many the data never ends the run early.
        defaults = {"trainer.epochs": steps, **_placement(recipe, settings)}
        fixed = {
            "trainer.max_training_steps": steps,
            "trainer.seed": seed,
            "trainer.logger": "tensorboard",
            "trainer.resume_mode": "latest",
            "trainer.ckpt_path": str(run_dir / "checkpoints"),
            "trainer.export_path": str(run_dir / "exports"),
            "trainer.log_path": str(run_dir / "infra"),
        }
        overrides = dotlist_words(settings.merged(defaults, fixed))
        return Invocation(
            [*params.python, *program_words(params.entrypoint), *overrides],
            "logs",
            env=shared_with_ray_workers({"TENSORBOARD_DIR": str(run_dir / "logs")}, recipe),
            cwd=CHECKOUT.path,
            progress="reward/avg_raw_reward",
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return CHECKOUT.lack(recipe, invocation, invocation.command[0])


def _placement(recipe: Recipe, settings: TrainerSettings) -> dict[str, int]:
    """Engines share all the GPUs with training, or training gets those that they leave."""
    nodes, gpus = recipe.resources.nodes, recipe.resources.gpus
    if not gpus or settings.get("trainer.placement.policy_num_gpus_per_node") is not None:
        return {}
    axes = ("tensor", "pipeline", "data")
    per_engine = math.prod(settings.count(f"{_ENGINE}.{axis}_parallel_size", 1) for axis in axes)
    if settings.get("trainer.placement.colocate_all", True):
        roles = ["policy", "ref", "critic"]
        placement = {f"{_ENGINE}.num_engines": max(nodes * gpus // per_engine, 1)}
    else:
        roles, placement = ["policy", "ref"], {}
        taken = settings.count(f"{_ENGINE}.num_engines", 1) * per_engine
        nodes, gpus = settings.share_left(recipe, f"{_ENGINE}.num_engines", taken)
    for role in roles:
        placement[f"trainer.placement.{role}_num_nodes"] = nodes
        placement[f"trainer.placement.{role}_num_gpus_per_node"] = gpus
    return placement
