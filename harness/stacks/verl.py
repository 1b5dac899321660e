"""verl. Its file logger starts over on a resume, so TensorBoard is read."""

from pathlib import Path
from typing import Any

from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks.base import Invocation, required_max_steps
from harness.stacks.checkout import Checkout, program_words, shared_with_ray_workers
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import hydra_words

CHECKOUT = Checkout("verl", "VERL_DIR", "verl")


class VerlParams(Settings):
    python: Words = ["python3"]
    entrypoint: str = "verl.trainer.main_ppo"
    overrides: dict[str, Any] = {}


class VerlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params = read_params(VerlParams, recipe)
        settings = TrainerSettings("overrides", dict(flattened(params.overrides)))
        settings.require_checkpoints(recipe, "trainer.save_freq")
        if "tensorboard" not in str(settings.get("trainer.logger", "tensorboard")):
            raise settings.fault("trainer.logger", "Add tensorboard, which the harness reads.")
        steps = required_max_steps(recipe)
        defaults = {
            "trainer.logger": ["console", "tensorboard"],
            # An epoch has a step or more, so with this many the data never ends the run early.
            "trainer.total_epochs": steps,
            "trainer.nnodes": recipe.resources.nodes,
        }
        if recipe.resources.gpus:
            defaults["trainer.n_gpus_per_node"] = recipe.resources.gpus
        engine = settings.get("model_engine", "dp")
        engine_block = "fsdp_config" if engine == "dp" else engine
        fixed = {
            "trainer.total_training_steps": steps,
            "data.seed": seed,
            "actor_rollout_ref.rollout.seed": seed,
            "actor_rollout_ref.actor.data_loader_seed": seed,
            f"actor_rollout_ref.actor.{engine_block}.seed": seed,
            "trainer.resume_mode": "auto",
            "trainer.default_local_dir": str(run_dir / "checkpoints"),
            "hydra.run.dir": str(run_dir / "hydra"),
        }
        overrides = hydra_words(settings.merged(defaults, fixed))
        env = {"TENSORBOARD_DIR": str(run_dir / "logs"), "PYTHONPATH": CHECKOUT.python_path()}
        return Invocation(
            [*params.python, *program_words(params.entrypoint), *overrides],
            "logs",
            env=shared_with_ray_workers(env, recipe),
            cwd=CHECKOUT.path,
            progress="critic/score/mean",
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return CHECKOUT.lack(recipe, invocation, invocation.command[0])
