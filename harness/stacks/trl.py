"""Hugging Face TRL: any script that parses its `GRPOConfig`, or another `TrainingArguments`."""

import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.errors import BadValue
from harness.recipe.model import Count, Recipe, Settings
from harness.stacks import trl_features, trl_resume, trl_wrapper
from harness.stacks.base import (
    Invocation,
    ParserCall,
    Switches,
    missing_program,
    required_max_steps,
)
from harness.stacks.checkout import CHECKPOINTS, LOGS, program_words
from harness.stacks.features import StackFeatures
from harness.stacks.settings import TrainerSettings, Words, read_params
from harness.stacks.spelling import flag_names, flag_words
from harness.stacks.trl_source import can_hold_rollouts

RESUME_SCRIPT, WRAPPER_SCRIPT = "resume.py", "wrapper.py"
_ADVICE = (
    "Seed whatever the script builds before its trainer, such as a new model or a shuffled data "
    "set, and any reward function that draws random numbers. With vLLM, use vllm_mode: colocate "
    "and set env.VLLM_BATCH_INVARIANT to 1, or compare with use_vllm: false."
)
_INPUTS = {"model_name_or_path": "model", "dataset_name": "dataset"}


class TrlRollouts(Settings):
    """These act on transformers' `generate`, and so not on vLLM. `trl_wrapper.py` applies them."""

    fixed: bool = False  # Each sample depends on its prompt and its place in the group alone.
    record: str | None = None
    replay: str | None = None
    sampler_logprobs: bool = False  # The loss takes them as the old log-probabilities.
    rewards_shifted: bool = False  # The rewards of each group are raised by a constant.
    padded: bool = False  # The loss gets further columns of padding.
    full_length: bool = False  # No completion ends before max_completion_length.
    counted_as_full: bool = False  # The loss divides as if no completion had ended early.
    evaluated: bool = False  # A few prompts are evaluated after each step.


class TrlParams(Settings):
    python: Words | None = None  # by default, the one that runs the harness
    entrypoint: str = "trl.scripts.grpo"
    flags: dict[str, Any] = {}
    schedule_steps: Annotated[Count, Field(ge=1)] | None = None  # by default, max_steps
    processes: Annotated[Count, Field(ge=1)] | None = None  # by default, one for each GPU
    rollouts: TrlRollouts = TrlRollouts()


class TrlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        call = self.parser_call(recipe, seed, run_dir)
        # The script only starts another Python, so -I spares it the probe and a fork.
        start = [*call.python, "-I", str(run_dir / RESUME_SCRIPT), str(run_dir / CHECKPOINTS)]
        files = {RESUME_SCRIPT: Path(trl_resume.__file__).read_text()}
        if (count := _processes(recipe)) > 1:
            start += ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
        orders = read_params(TrlParams, recipe).rollouts.model_dump(exclude_defaults=True)
        if (steps := required_max_steps(recipe)) < _schedule_steps(recipe):
            orders["stop_after"] = steps
        if orders:
            start += [str(run_dir / WRAPPER_SCRIPT), json.dumps(orders, ensure_ascii=False)]
            files[WRAPPER_SCRIPT] = Path(trl_wrapper.__file__).read_text()
        return Invocation(
            [*start, *call.program, *call.arguments],
            LOGS,
            env={"TENSORBOARD_LOGGING_DIR": str(run_dir / LOGS), "HF_HUB_DISABLE_TELEMETRY": "1"},
            files=files,
            progress="train/loss",
            checkpoints=(CHECKPOINTS,),
        )

    def parser_call(self, recipe: Recipe, seed: int, run_dir: Path) -> ParserCall:
        params, settings = read_params(TrlParams, recipe), _settings(recipe)
        if recipe.resources.nodes > 1:
            raise BadValue(("resources", "nodes"), "The trl stack trains on one node.")
        settings.require_checkpoints(recipe, "save_steps")
        if "tensorboard" not in str(settings.get("report_to", "tensorboard")):
            raise settings.fault("report_to", "Add tensorboard, which the harness reads.")
        defaults = {"report_to": "tensorboard", "logging_steps": 1}
        fixed = {
            "max_steps": _schedule_steps(recipe),
            "seed": seed,
            "data_seed": seed,
            "output_dir": str(run_dir / CHECKPOINTS),
            "resume_from_checkpoint": None,
        }
        flags = flag_words(settings.merged(defaults, fixed), switches=False)
        python, program = params.python or [sys.executable], program_words(params.entrypoint)
        on_gpus = {
            "transformers.TrainingArguments.world_size": recipe.resources.gpus,
            "transformers.training_args.is_torch_bf16_gpu_available": True,
            "transformers.training_args.is_torch_tf32_available": True,
        }
        return ParserCall(
            python,
            program,
            flags,
            _INPUTS,
            settings.given,
            ends_before=("transformers.Trainer.train",),
            ends_after=("transformers.HfArgumentParser.parse_args_into_dataclasses",),
            answers=on_gpus if recipe.resources.gpus else {},
        )

    def switches(self, recipe: Recipe) -> Switches:
        whole, settings = _schedule_steps(recipe), _settings(recipe)
        switches = Switches(
            settings.unless_given({"full_determinism": True}),
            _ADVICE,
            lambda steps: {"max_steps": steps, "params.schedule_steps": max(whole, steps)},
        )
        if not can_hold_rollouts(settings):
            return switches
        return replace(
            switches,
            record=lambda folder: {"params.rollouts.record": str(folder)},
            replay=lambda folder: {"params.rollouts.replay": str(folder)},
        )

    def features(self, recipe: Recipe, tree: Path) -> StackFeatures:
        params = read_params(TrlParams, recipe)
        return trl_features.features_of(
            recipe,
            tree,
            params.python or [sys.executable],
            params.entrypoint,
            lambda varied: (_settings(varied), _processes(varied)),
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        if python := read_params(TrlParams, recipe).python:
            return missing_program(python[0], recipe)
        if absent := [name for name in ("trl", "tensorboard") if find_spec(name) is None]:
            return f"TRL's packages are absent. Run: pip install {' '.join(absent)}"
        return None


def _settings(recipe: Recipe) -> TrainerSettings:
    return TrainerSettings("flags", flag_names(read_params(TrlParams, recipe).flags, "_"))


def _processes(recipe: Recipe) -> int:
    return read_params(TrlParams, recipe).processes or max(recipe.resources.gpus, 1)


def _schedule_steps(recipe: Recipe) -> int:
    steps = required_max_steps(recipe)
    whole = read_params(TrlParams, recipe).schedule_steps or steps
    if whole < steps:
        reason = f"The schedules would end before the run's {steps} steps. Give that many or more."
        raise BadValue(("params", "schedule_steps"), reason)
    return whole
