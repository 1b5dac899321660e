"""What a stack must provide. Register one under the entry point `convergence_harness.stacks`."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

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
    checkpoints: tuple[str, ...] = ()  # globs in the run folder, deleted once the run has passed


Overrides = dict[str, Any]  # by dotted recipe key, as --set takes them


@dataclass(frozen=True)
class Switches:
    """How to make a stack's runs short and comparable. None means that the stack cannot."""

    repeatable: Overrides = field(default_factory=dict)
    # What else to try when two runs at one seed still differ.
    advice: str = (
        "Seed every generator from {{ seed }}, fix the order of the data, and call "
        "torch.use_deterministic_algorithms(True)."
    )
    # Ends the run after this many steps, and leaves its schedules as they are.
    stop_after: Callable[[int], Overrides] | None = None
    # One saves a run's rollouts into a folder, and the other trains on that folder's.
    record: Callable[[Path], Overrides] | None = None
    replay: Callable[[Path], Overrides] | None = None


@dataclass(frozen=True)
class ParserCall:
    """The command in parts, so that `converge doctor` can run it until its config is parsed."""

    python: list[str]  # words that start the trainer's Python
    program: list[str]  # a script, or -m and a module
    arguments: list[str]
    # The trainer's keys that name a "path", or a "model" or "dataset" that may be on the hub.
    inputs: Mapping[str, str] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)  # what is known of them before parsing
    # By dotted name, functions that the program calls once it has parsed, and its parsers.
    ends_before: tuple[str, ...] = ("ray.init",)
    ends_after: tuple[str, ...] = ()
    # Functions that ask about the hardware, and what they would return in the job.
    answers: Mapping[str, Any] = field(default_factory=dict)
    caution: str | None = None  # something that lets the run start, but makes it misleading
    idle_flags: tuple[str, ...] = ()  # prefixes of the flags of a part that this run never starts


class Stack(Protocol):
    """A stack may have more than it must:

    - `switches(recipe) -> Switches`, for `converge compare`;
    - `features(recipe, tree) -> StackFeatures`, for `converge verify`;
    - `parser_call(recipe, seed, run_dir) -> ParserCall`, for `converge doctor`;
    - an attribute `project_root`, which is set to the project's folder before any call.
    """

    # False if `params` matter only to the recipe's templates, so that --set cannot add one.
    takes_any_param: bool

    def invocation(self, recipe: Recipe, seed: int, run_dir: Path) -> Invocation:
        """Has no side effects, since dry runs call it too. Raises BadValue at a faulty key."""

    def missing_requirement(self, recipe: Recipe, invocation: Invocation) -> str | None:
        """What this machine lacks to run the trainer, in a sentence that says how to get it."""


def stack_in(project_root: Path, make: Callable[[], Stack]) -> Stack:
    stack = make()
    if hasattr(stack, "project_root"):
        stack.project_root = project_root
    return stack


def switches_of(stack: Stack, recipe: Recipe) -> Switches:
    switches: Switches = stack.switches(recipe) if hasattr(stack, "switches") else Switches()
    return switches


def required_max_steps(recipe: Recipe) -> int:
    if recipe.max_steps is None:
        raise BadValue(("max_steps",), f"The {recipe.stack} stack needs this key.", is_gap=True)
    return recipe.max_steps


def missing_program(program: str, recipe: Recipe) -> str | None:
    if shutil.which(program, path=recipe.env.get("PATH")):
        return None
    return f"The program {program!r} was not found, or is not executable. Install it."
