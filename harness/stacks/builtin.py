"""The reference trainer. It runs as its own process, from a config file to a metrics file."""

import json
import sys
from pathlib import Path

from pydantic import ValidationError

from harness.errors import BadValue, first_fault
from harness.recipe.model import Recipe
from harness.stacks.base import Invocation, required_max_steps
from harness.trainer.config import TrainerConfig
from harness.trainer.requirements import missing_requirement

CONFIG_FILE = "trainer.json"


class BuiltinStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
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
        config = json.dumps(recipe.params | from_run, indent=2)
        try:
            TrainerConfig.model_validate_json(config)
        except ValidationError as error:
            raise first_fault(TrainerConfig, error.errors(), under=("params",)) from None
        command = [sys.executable, "-m", "harness.trainer", str(run_dir / CONFIG_FILE)]
        return Invocation(command, "metrics.jsonl", files={CONFIG_FILE: config})

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        return missing_requirement(TrainerConfig.model_validate_json(invocation.files[CONFIG_FILE]))
