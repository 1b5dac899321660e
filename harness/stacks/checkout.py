"""What the stacks that run on Ray share: a checkout to run in, and the workers' environment."""

import json
import os
import re
from pathlib import Path

from harness.recipe.model import Recipe
from harness.stacks import rewind
from harness.stacks.base import Invocation, Overrides, missing_program

LOGS, CHECKPOINTS = "logs", "checkpoints"
REWIND_SCRIPT = "rewind.py"
# OmegaConf's way to read a variable, in the form that has no default.
_REQUIRED_VARIABLE = re.compile(r"\$\{oc\.env:(\w+)\}")
# Read by cuBLAS, NCCL, Transformer Engine and transformers' flash attention, in that order.
_REPEATABLE_KERNELS = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "NCCL_ALGO": "Ring",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
    "FLASH_ATTENTION_DETERMINISTIC": "1",
}


class CheckoutStack:
    """Runs in the trainer's source tree: where `variable` points, or else the project's folder."""

    takes_any_param = True
    title: str
    variable: str
    package: str
    project_root = Path()

    @property
    def checkout(self) -> Path:
        named = Path(os.environ.get(self.variable) or ".").expanduser()
        return (self.project_root / named).resolve()

    def python_path(self) -> str:
        """The checkout comes first, so that the commit under test wins over an installed copy."""
        return os.pathsep.join(filter(None, [str(self.checkout), os.environ.get("PYTHONPATH")]))

    def python_of(self, recipe: Recipe, invocation: Invocation) -> str:
        return invocation.command[0]

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        if not (self.checkout / self.package).is_dir():
            return (
                f"{self.title} is absent. Run from its checkout, or point {self.variable} at one."
            )
        for name in _REQUIRED_VARIABLE.findall(" ".join(invocation.command)):
            if name not in os.environ and name not in recipe.env:
                return f"The recipe reads the environment variable {name}. Set it."
        program = self.python_of(recipe, invocation)
        return missing_program(str(self.checkout / program) if "/" in program else program, recipe)


def shared_with_ray_workers(env: dict[str, str], recipe: Recipe) -> dict[str, str]:
    """The environment, plus what makes Ray hand it, and the recipe's, to every worker.

    The workers of a cluster that is already up inherit nothing from the driver, and it is they
    that log. `ray.init` merges in this variable, which is how `ray job submit` does the same.
    """
    job_config = {"runtime_env": {"env_vars": env | recipe.env}}
    return env | {
        "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job_config),
        # Otherwise Ray refuses to start a trainer that forwards one of these variables itself.
        "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
    }


def repeatable_kernels(recipe: Recipe) -> Overrides:
    """A variable that the recipe sets is left as it is."""
    wanted = _REPEATABLE_KERNELS.items()
    return {f"env.{name}": value for name, value in wanted if name not in recipe.env}


def rewinding(recipe: Recipe, run_dir: Path, progress: str) -> tuple[list[str], dict[str, str]]:
    """The words to put after `python`, and their files, so that a later segment leaves no hole."""
    if recipe.segments == 1:
        return [], {}
    words = [*(str(run_dir / name) for name in (REWIND_SCRIPT, CHECKPOINTS, LOGS)), progress]
    return words, {REWIND_SCRIPT: Path(rewind.__file__).read_text()}


def program_words(entrypoint: str) -> list[str]:
    """What follows `python`, for a script or a module."""
    return [entrypoint] if entrypoint.endswith(".py") else ["-m", entrypoint]
