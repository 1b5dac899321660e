"""verl. Its file logger starts over on a resume, so TensorBoard is read."""

from pathlib import Path
from typing import Any

from harness.recipe.identity import flattened
from harness.recipe.model import Recipe, Settings
from harness.stacks import listed_features
from harness.stacks.base import Invocation, Overrides, ParserCall, Switches, required_max_steps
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
from harness.stacks.spelling import hydra_words

PROGRESS = "critic/score/mean"
MAX_RECORDED_STEPS = 1000  # verl takes them as a list, and a command line has its limits
_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
# The run's seed, as OmegaConf reads it from a key that the stack always sets.
_SEED = f"${{{_ROLLOUT}.seed}}"
# Under any other value, the learning rate or the weight decay depends on the run's length.
_FLAT_SCHEDULE = {
    "lr_warmup_steps_ratio": 0,
    "lr_scheduler_type": "constant",
    "warmup_style": "constant",
    "lr_decay_style": "constant",
    "weight_decay_incr_style": "constant",
}
_INPUTS = {
    "actor_rollout_ref.model.path": "model",
    "data.train_files": "path",
    "data.val_files": "path",
    "reward.custom_reward_function.path": "path",
}
_ADVICE = (
    "verl's default trainer takes rollouts in the order that they finish, so compare on replayed "
    f"ones. It also repeats with vLLM under trainer.use_v1: false and {_ROLLOUT}.full_determinism: "
    "true, but every request to one replica then has the same seed. With one replica, a prompt's "
    "samples are all alike, and GRPO has no gradient."
)


class VerlParams(Settings):
    python: Words = ["python3"]
    entrypoint: str = "verl.trainer.main_ppo"
    overrides: dict[str, Any] = {}


class VerlStack(CheckoutStack):
    title, variable, package = "verl", "VERL_DIR", "verl"

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        call = self.parser_call(recipe, seed, run_dir)
        rewind, files = rewinding(recipe, run_dir, PROGRESS)
        env = {"TENSORBOARD_DIR": str(run_dir / LOGS), "PYTHONPATH": self.python_path()}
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
        params, settings = read_params(VerlParams, recipe), _settings(recipe)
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
        fixed = {
            "trainer.total_training_steps": steps,
            "data.seed": seed,
            f"{_ROLLOUT}.seed": seed,
            f"{_ACTOR}.data_loader_seed": seed,
            f"{_ACTOR}.{_engine_block(settings)}.seed": seed,
            "trainer.resume_mode": "auto",
            "trainer.default_local_dir": str(run_dir / CHECKPOINTS),
            "hydra.run.dir": str(run_dir / "hydra"),
        }
        overrides = hydra_words(settings.merged(defaults, fixed))
        program = program_words(params.entrypoint)
        return ParserCall(params.python, program, overrides, _INPUTS, settings.given)

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        return listed_features.verl(recipe, _settings, tree)

    def switches(self, recipe: Recipe) -> Switches:
        settings = _settings(recipe)
        block = _engine_block(settings)
        wanted: dict[str, Any] = {}
        # Megatron is always seeded. The other engines use their seed only with this switch.
        if block != "megatron":
            critic = f"critic.{block.removesuffix('_config')}"
            engines = (f"{_ACTOR}.{block}", f"actor_rollout_ref.ref.{block}", critic)
            wanted = {f"++{engine}.full_determinism": True for engine in engines}
            wanted[f"++{critic}.seed"] = _SEED
        if settings.get(f"{_ROLLOUT}.name") == "sglang":
            # It ignores rollout.seed, and draws a seed of its own for each run.
            wanted[f"++{_ROLLOUT}.engine_kwargs.sglang.random_seed"] = _SEED
        is_flat = all(
            settings.get(f"{model}.optim.{key}") in (None, flat)
            for model in (_ACTOR, "critic")
            for key, flat in _FLAT_SCHEDULE.items()
        )
        role = "rollout_tq" if settings.get("trainer.use_v1", True) else "rollout"
        steps = list(range(1, min(required_max_steps(recipe), MAX_RECORDED_STEPS) + 1))

        def cached(folder: Path) -> Overrides:
            """verl loads a step's rollouts if the folder has them, and saves them if not."""
            cache = {"enable": True, "action": "cache", "dump_dir": str(folder), "steps": steps}
            return {f"params.overrides.skip.{role}.{key}": value for key, value in cache.items()}

        repeatable = repeatable_kernels(recipe) | settings.unless_given(wanted)
        return Switches(repeatable, _ADVICE, shorter_run if is_flat else None, cached, cached)


def _settings(recipe: Recipe) -> TrainerSettings:
    return TrainerSettings("overrides", dict(flattened(read_params(VerlParams, recipe).overrides)))


def _engine_block(settings: TrainerSettings) -> str:
    engine = str(settings.get("model_engine", "dp"))
    return "fsdp_config" if engine == "dp" else engine
