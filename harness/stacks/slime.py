"""slime, and miles, which grew from it. Both count from 0, on two step axes."""

import os
import shutil
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.recipe.model import Recipe, Settings
from harness.stacks import listed_features
from harness.stacks.base import Invocation, ParserCall, Switches, required_max_steps
from harness.stacks.checkout import (
    CHECKPOINTS,
    LOGS,
    CheckoutStack,
    program_words,
    repeatable_kernels,
    shared_with_ray_workers,
)
from harness.stacks.features import StackFeatures
from harness.stacks.settings import TrainerSettings, Words, read_params, shorter_run
from harness.stacks.spelling import flag_names, flag_words

# Installing Megatron gives only megatron.core, so both trainers' launchers put this on the path.
_MEGATRON = "/root/Megatron-LM"
_INPUTS = {"hf_checkpoint": "model", "ref_load": "path", "prompt_data": "path"}
_NEED_SAVE = ("save-interval", "save-trigger-sentinel", "release-train")
# Megatron's parser asks which GPU it has, for grouped GEMM and for tensor parallelism.
_ON_HOPPER = {
    "torch.cuda.get_device_capability": (9, 0),
    "megatron.training.arguments.get_device_arch_version": 9,
}
_APPEND = 'exec "$@" "${MODEL_ARGS[@]}"'
_ADVICE = (
    "Uninstall flash_attn_3 and set sglang-attention-backend: flashinfer, as slime's guide to "
    "reproducibility says. Dynamic sampling, partial rollouts and async training keep whichever "
    "samples finish first, so compare those on replayed rollouts."
)


class SlimeParams(Settings):
    python: Words = ["python3"]
    entrypoint: str = "train.py"
    model: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None  # in scripts/models
    flags: dict[str, Any] = {}


class SlimeStack(CheckoutStack):
    title, variable, package = "slime", "SLIME_DIR", "slime"
    # A model's Megatron flags live in the checkout under test, so they are read at launch.
    # $0 is the model. Nothing from the recipe is ever part of the script's text.
    read_model_args = 'source "scripts/models/$0.sh"'

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params, settings = read_params(SlimeParams, recipe), _settings(recipe)
        call = self.parser_call(recipe, seed, run_dir)
        start = [*params.python, *call.program]
        if params.model:
            # The model's flags come first, so that the recipe's win.
            run = f'exec "${{@:1:{len(start)}}}" "${{MODEL_ARGS[@]}}" "${{@:{len(start) + 1}}}"'
            start = ["bash", "-ec", f"{self.read_model_args}; {run}", params.model, *start]
        env = {"TENSORBOARD_DIR": str(run_dir / LOGS), "PYTHONPATH": self.python_path()}
        if settings.get("train-backend") != "fsdp":
            env["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # Megatron's parallelism requires it.
            env["PYTHONPATH"] += os.pathsep + _MEGATRON
        updates = required_max_steps(recipe) * int(_updates_per_rollout(settings))
        return Invocation(
            [*start, *call.arguments],
            LOGS,
            env=shared_with_ray_workers(env, recipe),
            cwd=self.checkout,
            first_step=0,
            progress="rollout/raw_reward",
            checkpoints=(CHECKPOINTS,),
            final_steps={"train/": updates - 1},
        )

    def parser_call(self, recipe: Recipe, seed: int, run_dir: Path) -> ParserCall:
        params, settings = read_params(SlimeParams, recipe), _settings(recipe)
        settings.require_checkpoints(recipe, "save-interval")
        # Megatron refuses --save unless something says when to save.
        saves = any(settings.get(flag) for flag in _NEED_SAVE)
        fixed = {
            "num-rollout": required_max_steps(recipe),
            "seed": seed,
            "rollout-seed": seed,
            # While this folder holds no checkpoint, the trainer starts from --ref-load.
            "load": str(run_dir / CHECKPOINTS),
            "save": str(run_dir / CHECKPOINTS) if saves else None,
            "use-tensorboard": True,
            # Each of these would move the step axes.
            "start-rollout-id": None,
            "wandb-always-use-train-step": None,
        }
        flags = flag_words(settings.merged(_placement(recipe, settings), fixed), switches=True)
        python = params.python
        if params.model:
            python = ["bash", "-ec", f"{self.read_model_args}; {_APPEND}", params.model, *python]
        given = flag_names(settings.given, "_")
        asks = recipe.resources.gpus and settings.get("train-backend") != "fsdp"
        answers = _ON_HOPPER if asks and not shutil.which("nvidia-smi") else {}
        # A run that generates nothing skips SGLang's parser.
        trains_only = settings.get("debug-train-only") or settings.get("load-debug-rollout-data")
        idle = ("--sglang-", "--router-") if trains_only else ()
        program = program_words(params.entrypoint)
        return ParserCall(python, program, flags, _INPUTS, given, answers=answers, idle_flags=idle)

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        return listed_features.slime(_settings)

    def switches(self, recipe: Recipe) -> Switches:
        settings = _settings(recipe)
        deterministic = {"deterministic-mode": True, "sglang-enable-deterministic-inference": True}
        # Unless it is given, the decay is as long as the run.
        updates = int(required_max_steps(recipe) * _updates_per_rollout(settings))
        whole_decay = settings.unless_given({"lr-decay-iters": updates})
        # The weight decay's schedule has no length of its own.
        can_stop = settings.get("weight-decay-incr-style", "constant") == "constant"
        return Switches(
            repeatable_kernels(recipe) | settings.unless_given(deterministic),
            _ADVICE,
            (lambda steps: shorter_run(steps) | whole_decay) if can_stop else None,
            lambda folder: {"params.flags.save-debug-rollout-data": _rollout_files(folder)},
            lambda folder: {"params.flags.load-debug-rollout-data": _rollout_files(folder)},
        )

    def python_of(self, recipe: Recipe, invocation: Invocation) -> str:
        return read_params(SlimeParams, recipe).python[0]


class MilesStack(SlimeStack):
    title, variable, package = "miles", "MILES_DIR", "miles"
    read_model_args = (
        'line=$(python3 miles/utils/external_utils/model_args_utils.py "$0"); '
        'read -ra MODEL_ARGS <<<"$line"'
    )


def _settings(recipe: Recipe) -> TrainerSettings:
    return TrainerSettings("flags", flag_names(read_params(SlimeParams, recipe).flags, "-"))


def _rollout_files(folder: Path) -> str:
    """A template for `str.format`, which the trainer gives the rollout's number."""
    return str(folder).replace("{", "{{").replace("}", "}}") + "/rollout_{rollout_id}.pt"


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


def _updates_per_rollout(settings: TrainerSettings) -> Fraction:
    """`train/` metrics count optimizer steps, and the others count rollouts.

    Samples that fill no batch are dropped, but count toward the length of the schedule.
    """
    if settings.get("global-batch-size") is None:
        return Fraction(settings.count("num-steps-per-rollout", 1))
    samples = settings.count("rollout-batch-size") * settings.count("n-samples-per-prompt", 1)
    return max(Fraction(samples, settings.count("global-batch-size")), Fraction(1))
