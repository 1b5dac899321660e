"""Points a job at another Python environment than the one that its recipe names."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.launchers.base import Job
from harness.recipe.tree import Environment

_RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def in_environment(
    job: Job, environment: Environment, inherited: Mapping[str, str] = os.environ
) -> Job:
    """The job with this environment activated, and every mention of the parent replaced."""
    new = environment.python.parent
    old = re.compile(rf"(?<![\w./-]){re.escape(str(environment.parent.parent))}/([\w.+-]+)")

    def program(name: str) -> str | None:
        if name in environment.programs:
            return str(new / name)
        return str(environment.python) if name == environment.parent.name else None

    def moved(text: str) -> str:
        return old.sub(lambda found: program(found[1]) or found[0], text)

    def activated(env: Mapping[str, str], path: str) -> dict[str, str]:
        return {name: moved(value) for name, value in env.items()} | {
            "PATH": os.pathsep.join([str(new), env.get("PATH", path)]),
            "VIRTUAL_ENV": str(environment.folder),
            # Images often set these, and installers would then write outside the environment.
            "UV_PROJECT_ENVIRONMENT": str(environment.folder),
            "UV_PYTHON": str(environment.python),
            "PIP_USER": "0",
        }

    def word(text: str) -> str:
        path = Path(os.path.normpath(job.cwd / text))  # such as .venv/bin/python
        is_relative = "/" in text and path.parent == environment.parent.parent
        return (is_relative and program(path.name)) or moved(text)

    first, *rest = job.command
    path = job.env.get("PATH", inherited.get("PATH", os.defpath))
    env = activated(job.env, path)
    if job.drives_ray:  # The workers of a running cluster inherit nothing from the driver.
        config = json.loads(job.env.get(_RAY_CONFIG, "{}"))
        runtime = config.setdefault("runtime_env", {})
        runtime["env_vars"] = activated(runtime.get("env_vars", {}), path)
        runtime["py_executable"] = moved(runtime.get("py_executable", str(environment.python)))
        env[_RAY_CONFIG] = json.dumps(config, ensure_ascii=False)
    return replace(job, command=[program(first) or word(first), *map(word, rest)], env=env)
