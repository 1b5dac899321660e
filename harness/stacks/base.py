"""What a stack must provide. Register one under the entry point `convergence_harness.stacks`."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.errors import BadValue
from harness.recipe.model import Recipe


@dataclass(frozen=True)
class Invocation:
    """How to start the trainer, and how to read what it logs. The recipe's own keys win."""

    command: list[str]
    metrics: str
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # written into the run folder first
    cwd: Path | None = None
    first_step: int = 1
    progress: str | None = None
    final_steps: dict[str, int] = field(default_factory=dict)


class Stack(Protocol):
    # False if `params` matter only to the recipe's templates, so that --set cannot add one.
    takes_any_param: bool

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        """Has no side effects, since dry runs call it too. Raises BadValue at a faulty key."""

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        """What this machine lacks to run the trainer, in a sentence that says how to get it."""


def required_max_steps(recipe: Recipe) -> int:
    if recipe.max_steps is None:
        raise BadValue(("max_steps",), f"The {recipe.stack} stack needs this key.", is_gap=True)
    return recipe.max_steps


def missing_program(program: str, recipe: Recipe) -> str | None:
    if shutil.which(program, path=recipe.env.get("PATH")):
        return None
    return f"The program {program!r} was not found, or is not executable. Install it."
