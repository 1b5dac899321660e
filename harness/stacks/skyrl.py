"""NovaSky's SkyRL. Its console rounds to four decimals, so TensorBoard is read."""

import math
from pathlib import Path
from typing import Any

from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks import listed_features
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
from harness.stacks.settings import TrainerSettings, Words, read_params, shorter_run
from harness.stacks.spelling import dotlist_words

PROGRESS = "reward/avg_raw_reward"
_ENGINE = "generator.inference_engine"
_FLAT = ("constant", "constant_with_warmup")
_INPUTS = {
    "trainer.policy.model.path": "model",
    "trainer.critic.model.path": "model",
    "data.train_data": "dataset",
    "data.val_data": "dataset",
}
_ADVICE = (
    "SkyRL has no switch for deterministic sampling, and cannot replay rollouts. Turn off "
    "trainer.fully_async, set generator.batched to true, and set env.VLLM_BATCH_INVARIANT to 1 if "
    "vLLM supports that for the model and the GPU."
)


class SkyRlParams(Settings):
    python: Words = ["uv", "run", "--isolated", "--extra", "fsdp"]
    entrypoint: str = "skyrl.train.entrypoints.main_base"
    overrides: dict[str, Any] = {}


class SkyRlStack(CheckoutStack):
    title, variable, package = "SkyRL", "SKYRL_DIR", "skyrl"

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        call = self.parser_call(recipe, seed, run_dir)
        rewind, files = rewinding(recipe, run_dir, PROGRESS)
        env = {"TENSORBOARD_DIR": str(run_dir / LOGS)}
        return Invocation(
            [*call.python, *rewind, *call.program, *call.arguments],
            LOGS,
            env=shared_with_ray_workers(env, recipe),
            files=files,
            cwd=self.checkout,
            progress=PROGRESS,
            checkpoints=(CHECKPOINTS,),
        )

    def parser_call(self, recipe: Recipe, seed: int, run_dir: Path) -> ParserCall:
        params, settings = read_params(SkyRlParams, recipe), _settings(recipe)
        settings.require_checkpoints(recipe, "trainer.ckpt_interval", default=10)
        steps = required_max_steps(recipe)
        # An epoch has a step or more, so with this many the data never ends the run early.
        defaults = {"trainer.epochs": steps, **_placement(recipe, settings)}
        fixed = {
            "trainer.max_training_steps": steps,
            "trainer.seed": seed,
            "trainer.logger": "tensorboard",
            "trainer.resume_mode": "latest",
            "trainer.ckpt_path": str(run_dir / CHECKPOINTS),
            "trainer.export_path": str(run_dir / "exports"),
            "trainer.log_path": str(run_dir / "infra"),
        }
        overrides = dotlist_words(settings.merged(defaults, fixed))
        program = program_words(params.entrypoint)
        return ParserCall(params.python, program, overrides, _INPUTS, settings.given)

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        return listed_features.skyrl(_settings)

    def switches(self, recipe: Recipe) -> Switches:
        settings = _settings(recipe)
        # Every other scheduler decays over max_training_steps.
        is_flat = all(
            str(settings.get(f"trainer.{model}.optimizer_config.scheduler", "constant")) in _FLAT
            for model in ("policy", "critic")
        )
        return Switches(repeatable_kernels(recipe), _ADVICE, shorter_run if is_flat else None)


def _settings(recipe: Recipe) -> TrainerSettings:
    return TrainerSettings("overrides", dict(flattened(read_params(SkyRlParams, recipe).overrides)))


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
