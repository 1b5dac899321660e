"""slime, and miles, which grew from it. Both count from 0, on two step axes."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.recipe.model import Recipe, Settings
from harness.stacks.base import Invocation, required_max_steps
from harness.stacks.checkout import Checkout, program_words, shared_with_ray_workers
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import flag_names, flag_words


class SlimeParams(Settings):
    python: Words = ["python3"]
    entrypoint: str = "train.py"
    model: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None  # in scripts/models
    flags: dict[str, Any] = {}


class SlimeStack:
    takes_any_param = True
    checkout = Checkout("slime", "SLIME_DIR", "slime")
    # A model's Megatron flags live in the checkout under test, so they are read at launch.
    # $0 is the model. Nothing from the recipe is ever part of the script's text.
    read_model_args = 'source "scripts/models/$0.sh"'

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params = read_params(SlimeParams, recipe)
        settings = TrainerSettings("flags", flag_names(params.flags, "-"))
        settings.require_checkpoints(recipe, "save-interval")
        rollouts = required_max_steps(recipe)
        fixed = {
            "num-rollout": rollouts,
            "seed": seed,
            "rollout-seed": seed,
            # While this folder holds no checkpoint, the trainer starts from --ref-load.
            "load": str(run_dir / "checkpoints"),
            "save": str(run_dir / "checkpoints"),
            "use-tensorboard": True,
            # Each of these would move the step axes.
            "start-rollout-id": None,
            "wandb-always-use-train-step": None,
        }
        flags = flag_words(settings.merged(_placement(recipe, settings), fixed), switches=True)
        start = [*params.python, *program_words(params.entrypoint)]
        env = {
            "TENSORBOARD_DIR": str(run_dir / "logs"),
            "PYTHONPATH": self.checkout.python_path(),
        }
        if settings.get("train-backend") != "fsdp":
            env["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # Megatron's parallelism requires it.
        return Invocation(
            [*self._with_model(params.model, len(start)), *start, *flags],
            "logs",
            env=shared_with_ray_workers(env, recipe),
            cwd=self.checkout.path,
            first_step=0,
            progress="rollout/raw_reward",
            final_steps={"train/": rollouts * _updates_per_rollout(settings) - 1},
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return self.checkout.lack(recipe, invocation, read_params(SlimeParams, recipe).python[0])

    def _with_model(self, model: str | None, start: int) -> list[str]:
        """Puts the model's flags after the first `start` words, so that the recipe's win."""
        if model is None:
            return []
        run = f'exec "${{@:1:{start}}}" "${{MODEL_ARGS[@]}}" "${{@:{start + 1}}}"'
        return ["bash", "-ec", f"{self.read_model_args}; {run}", model]


class MilesStack(SlimeStack):
    checkout = Checkout("miles", "MILES_DIR", "miles")
    read_model_args = (
        'line=$(python3 miles/utils/external_utils/model_args_utils.py "$0"); '
        'read -ra MODEL_ARGS <<<"$line"'
    )


def _placement(recipe: Recipe, settings: TrainerSettings) -> dict[str, int]:
    """Training gets the GPUs that generation and evaluation leave."""
    nodes, gpus = recipe.resources.nodes, recipe.resources.gpus
    if not gpus:
        return {}
    if not settings.get("colocate") and settings.get("actor-num-gpus-per-node") is None:
        taken = settings.count("rollout-num-gpus") + settings.count("eval-num-gpus", 0, least=0)
        nodes, gpus = settings.share_left(recipe, "rollout-num-gpus", taken)
    return {
        "num-gpus-per-node": recipe.resources.gpus,
        "actor-num-nodes": nodes,
        "actor-num-gpus-per-node": gpus,
    }


def _updates_per_rollout(settings: TrainerSettings) -> int:
    """`train/` metrics count optimizer steps, and the others count rollouts."""
    if settings.get("global-batch-size") is None:
        return settings.count("num-steps-per-rollout", 1)
    samples = settings.count("rollout-batch-size") * settings.count("n-samples-per-prompt", 1)
    return max(samples // settings.count("global-batch-size"), 1)
