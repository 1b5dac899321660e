"""The reference trainer. It runs as its own process, from a config file to a metrics file."""

import json
import sys
from pathlib import Path

from pydantic import ValidationError

from harness.errors import BadValue, first_fault
from harness.recipe.model import Recipe
from harness.stacks.base import Invocation, Overrides, Switches, required_max_steps
from harness.trainer.config import TrainerConfig
from harness.trainer.requirements import missing_requirement

CONFIG_FILE = "trainer.json"


class BuiltinStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        text = _config_text(recipe, seed, run_dir)
        config = _validated(text)
        return Invocation(
            [sys.executable, "-m", "harness.trainer", str(run_dir / CONFIG_FILE)],
            "metrics.jsonl",
            files={CONFIG_FILE: text},
            final_steps={"": config.last_step} if config.last_step < config.max_steps else {},
            checkpoints=("checkpoint.pt*",),
        )

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return missing_requirement(TrainerConfig.model_validate_json(invocation.files[CONFIG_FILE]))

    def switches(self, recipe: Recipe) -> Switches:
        return Switches(
            repeatable=_repeatable(_validated(_config_text(recipe, 0, Path()))),
            advice=(
                "The SGLang sampler takes no seed, so its rollouts have to be replayed. A custom "
                "part must derive its randomness from config.seed and the step."
            ),
            stop_after=lambda steps: {"params.stop_after": steps},
            record=lambda folder: {"params.rollout.record": str(folder)},
            replay=lambda folder: {"params.rollout.replay": str(folder)},
        )


def _config_text(recipe: Recipe, seed: int, run_dir: Path) -> str:
    if recipe.command:
        raise BadValue(("command",), "The builtin stack has its own. Use stack: command.")
    if recipe.resources.nodes > 1:
        raise BadValue(("resources", "nodes"), "The builtin stack trains on one node.")
    from_run = {
        "seed": seed,
        "max_steps": required_max_steps(recipe),
        "run_dir": str(run_dir),
        "gpus": recipe.resources.gpus,
    }
    for key in from_run.keys() & recipe.params.keys():
        reason = "The harness sets this. Use --seed, max_steps or resources.gpus."
        raise BadValue(("params", key), reason)
    return json.dumps(recipe.params | from_run, indent=2)


def _validated(text: str) -> TrainerConfig:
    try:
        return TrainerConfig.model_validate_json(text)
    except ValidationError as error:
        raise first_fault(TrainerConfig, error.errors(), under=("params",)) from None


def _repeatable(config: TrainerConfig) -> Overrides:
    """Only what this config needs, so that a comparison runs the recipe as it is where it can."""
    overrides: Overrides = {}
    if config.gpus or config.threads > 1:
        overrides["params.deterministic"] = True
    for name, policy in config.by_policy().items():
        if policy.rollout.actors and not policy.rollout.fixed_lag:
            holder = f"params.policies.{name}" if name else "params"
            overrides[f"{holder}.rollout.fixed_lag"] = True
    return overrides
