"""What the stacks that run on Ray share: a checkout to run in, and the workers' environment."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.recipe.model import Recipe
from harness.stacks.base import Invocation, missing_program

# OmegaConf's way to read a variable, in the form that has no default.
_REQUIRED_VARIABLE = re.compile(r"\$\{oc\.env:(\w+)\}")


@dataclass(frozen=True)
class Checkout:
    """A trainer's source tree: where `variable` points, or else where `converge` was called."""

    project: str
    variable: str
    package: str

    @property
    def path(self) -> Path:
        return Path(os.environ.get(self.variable) or ".").expanduser().resolve()

    def python_path(self) -> str:
        """The checkout comes first, so that the commit under test wins over an installed copy."""
        return os.pathsep.join(filter(None, [str(self.path), os.environ.get("PYTHONPATH")]))

    def lack(self, recipe: Recipe, invocation: Invocation, program: str) -> str | None:
        if not (self.path / self.package).is_dir():
            return (
                f"{self.project} is absent. Run from its checkout, or point {self.variable} at one."
            )
        for name in _REQUIRED_VARIABLE.findall(" ".join(invocation.command)):
            if name not in os.environ and name not in recipe.env:
                return f"The recipe reads the environment variable {name}. Set it."
        return missing_program(str(self.path / program) if "/" in program else program, recipe)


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


def program_words(entrypoint: str) -> list[str]:
    """What follows `python`, for a script or a module."""
    return [entrypoint] if entrypoint.endswith(".py") else ["-m", entrypoint]
