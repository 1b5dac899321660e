"""Hugging Face TRL: any script that parses its `GRPOConfig`, or another `TrainingArguments`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.errors import BadValue
from harness.recipe.model import Recipe
from harness.stacks import trl_resume, trl_stop
from harness.stacks.base import Invocation, Switches, missing_program, required_max_steps
from harness.stacks.checkout import program_words
from harness.stacks.settings import Stoppable, TrainerSettings, Words, read_params
from harness.stacks.spelling import flag_names, flag_words

RESUME_SCRIPT, STOP_SCRIPT = "resume.py", "stop.py"
_ADVICE = (
    "Seed whatever the script builds before its trainer, such as a new model or a shuffled data "
    "set, and any reward function that draws random numbers. With vLLM, use vllm_mode: colocate "
    "and set env.VLLM_BATCH_INVARIANT to 1, or compare with use_vllm: false."
)


class TrlParams(Stoppable):
    python: Words | None = None  # by default, the one that runs the harness
    entrypoint: str = "trl.scripts.grpo"
    flags: dict[str, Any] = {}


class TrlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        params = read_params(TrlParams, recipe)
        if recipe.resources.nodes > 1:
            raise BadValue(("resources", "nodes"), "The trl stack trains on one node.")
        settings = TrainerSettings("flags", flag_names(params.flags, "_"))
        settings.require_checkpoints(recipe, "save_steps")
        if "tensorboard" not in str(settings.get("report_to", "tensorboard")):
            raise settings.fault("report_to", "Add tensorboard, which the harness reads.")
        checkpoints = str(run_dir / "checkpoints")
        defaults = {"report_to": "tensorboard", "logging_steps": 1}
        fixed = {
            "max_steps": params.schedule_length(recipe),
            "seed": seed,
            "data_seed": seed,
            "output_dir": checkpoints,
            "resume_from_checkpoint": None,
        }
        python = params.python or [sys.executable]
        start = [*python, str(run_dir / RESUME_SCRIPT), checkpoints]
        if (gpus := recipe.resources.gpus) > 1:
            start += ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}"]
        files = {RESUME_SCRIPT: Path(trl_resume.__file__).read_text()}
        program = program_words(params.entrypoint)
        if (steps := required_max_steps(recipe)) < params.schedule_length(recipe):
            files[STOP_SCRIPT] = Path(trl_stop.__file__).read_text()
            program = [str(run_dir / STOP_SCRIPT), str(steps), *program]
        flags = flag_words(settings.merged(defaults, fixed), switches=False)
        return Invocation(
            [*start, *program, *flags],
            "logs",
            env={"TENSORBOARD_LOGGING_DIR": str(run_dir / "logs"), "HF_HUB_DISABLE_TELEMETRY": "1"},
            files=files,
            progress="train/loss",
        )

    def switches(self, recipe: Recipe) -> Switches:
        params = read_params(TrlParams, recipe)
        # A recipe may turn it off, since it refuses operations that have no deterministic kernel.
        decided = "full_determinism" in flag_names(params.flags, "_")
        repeatable = {} if decided else {"params.flags.full_determinism": True}
        return Switches(repeatable, _ADVICE, params.stop_after(recipe))

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        if python := read_params(TrlParams, recipe).python:
            return missing_program(python[0], recipe)
        if absent := [name for name in ("trl", "tensorboard") if find_spec(name) is None]:
            return f"TRL's packages are absent. Run: pip install {' '.join(absent)}"
        return None
