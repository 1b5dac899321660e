"""NVIDIA NeMo-RL, started as its own test scripts start it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness.errors import BadValue, first_fault
from harness.recipe.model import Recipe, Settings
from harness.stacks.base import Invocation, flattened, missing_program, required_max_steps


class NemoRlParams(Settings):
    entrypoint: str
    config: str
    algorithm: str = "grpo"  # the block of the config that holds max_num_steps and seed
    overrides: dict[str, Any] = {}


class NemoRlStack:
    takes_any_param = True

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        if recipe.command:
            raise BadValue(("command",), "The nemo-rl stack has its own. Set params.entrypoint.")
        try:
            params = NemoRlParams.model_validate(recipe.params)
        except ValidationError as error:
            raise first_fault(NemoRlParams, error.errors(), under=("params",)) from None
        from_run = {
            f"{params.algorithm}.max_num_steps": required_max_steps(recipe),
            f"{params.algorithm}.seed": seed,
            "cluster.num_nodes": recipe.resources.nodes,
            "cluster.gpus_per_node": recipe.resources.gpus,
            "logger.log_dir": str(run_dir / "logs"),
            "logger.tensorboard_enabled": True,
            "checkpointing.checkpoint_dir": str(run_dir / "checkpoints"),
        }
        overrides = dict(flattened(params.overrides))
        for key in overrides:
            if key.lstrip("+") in from_run:
                raise BadValue(("params", "overrides", key), "The harness sets this. Remove it.")
        overrides = {"logger.wandb_enabled": False, **overrides, **from_run}
        command = ["uv", "run", params.entrypoint, "--config", params.config]
        command += [f"{key}={_hydra_value(value)}" for key, value in overrides.items()]
        checkout = Path(os.environ.get("NEMO_RL_DIR", ".")).resolve()
        return Invocation(command, "logs", cwd=checkout, progress="train/loss")

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        assert invocation.cwd is not None
        if not (invocation.cwd / "nemo_rl").is_dir():
            return "NeMo-RL is absent. Run from its checkout, or point NEMO_RL_DIR at one."
        return missing_program("uv", recipe)


def _hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra_value(item)}' for key, item in value.items())}}}"
    if not isinstance(value, str):
        return json.dumps(value)
    if value.startswith("/") and re.fullmatch(r"[\w./-]+", value, re.ASCII):
        return value
    # Inside quotes, Hydra reads backslashes as escapes only just before a quote.
    escaped = re.sub(r"(\\*)('|\Z)", lambda found: found[1] * 2 + found[2].replace("'", r"\'"), value)
    return f"'{escaped}'"
