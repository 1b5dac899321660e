"""What the very TRL that is to be verified has, read from its source without importing it."""

import ast
import math
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from harness.recipe.model import Recipe
from harness.stacks.features import declared_fields
from harness.stacks.settings import TrainerSettings

FLAGS = "params.flags"
_FLOAT = re.compile(r"float( \| None)?|Optional\[float\]")
_CONFIG = "trainer/grpo_config.py"


@dataclass(frozen=True)
class ConfigField:
    default: Any
    help: str
    is_float: bool


@dataclass(frozen=True)
class TrlSource:
    """Both are empty for a script that does not train by GRPO."""

    fields: dict[str, ConfigField] = field(default_factory=dict)
    methods: frozenset[str] = frozenset()  # of `GRPOTrainer`

    @property
    def losses(self) -> list[str]:
        text = self.fields["loss_type"].help if "loss_type" in self.fields else ""
        return list(dict.fromkeys(re.findall(r"""(?<![=\w])['"](\w+)['"]""", text)))


@dataclass(frozen=True)
class TrlRun:
    """A recipe, with TRL's defaults for the flags that it leaves out."""

    recipe: Recipe
    source: TrlSource
    settings: TrainerSettings
    processes: int

    def __getitem__(self, flag: str) -> Any:
        given = self.settings.get(flag)
        return self.source.fields[flag].default if given is None and flag in self else given

    def __contains__(self, flag: str) -> bool:
        return flag in self.source.fields

    @property
    def holds_rollouts(self) -> bool:
        return bool(self.source.fields) and can_hold_rollouts(self.settings)

    @property
    def batch(self) -> int:
        return self._count("per_device_train_batch_size", 8)

    @property
    def accumulation(self) -> int:
        return self._count("gradient_accumulation_steps", 1)

    @property
    def batches_per_generation(self) -> int:
        if samples := self["generation_batch_size"]:
            return int(samples) // (self.batch * self.processes)
        return int(self["steps_per_generation"] or self.accumulation)

    @property
    def generation_period(self) -> int:
        """After so many optimizer steps, a step starts with a new generation batch."""
        batches = self.batches_per_generation * int(self["num_iterations"] or 1)
        return math.lcm(batches or 1, self.accumulation) // self.accumulation

    def _count(self, flag: str, in_transformers: int) -> int:
        default = self.source.fields[flag].default if flag in self else in_transformers
        return self.settings.count(flag, default)


def can_hold_rollouts(settings: TrainerSettings) -> bool:
    others = ("use_vllm", "use_transformers_paged", "use_transformers_continuous_batching")
    return not any(map(settings.get, others))


def read_source(recipe: Recipe, tree: Path, python: Sequence[str], entrypoint: str) -> TrlSource:
    config = _config_path(recipe, tree, python) if _trains_by_grpo(entrypoint, tree) else None
    if config is None:
        return TrlSource()
    trainer = config.with_name("grpo_trainer.py")
    text = trainer.read_text("utf-8") if trainer.is_file() else ""
    methods = frozenset(re.findall(r"(?m)^    def (\w+)", text))
    return TrlSource(config_fields(config.read_text("utf-8")), methods)


def config_fields(source: str) -> dict[str, ConfigField]:
    """The fields that `GRPOConfig` itself declares."""
    fields = {}
    for name, line in declared_fields(source, "GRPOConfig").items():
        if isinstance(line.value, ast.Call):
            given: dict[str | None, Any] = {}
            for keyword in line.value.keywords:
                with suppress(ValueError):
                    given[keyword.arg] = ast.literal_eval(keyword.value)
            text = given.get("metadata", {}).get("help", "")
            is_float = bool(_FLOAT.fullmatch(ast.unparse(line.annotation)))
            fields[name] = ConfigField(given.get("default"), text, is_float)
    return fields


def _trains_by_grpo(entrypoint: str, tree: Path) -> bool:
    for path in (entrypoint, entrypoint.replace(".", "/") + ".py"):
        with suppress(OSError):
            return b"grpo" in (tree / path).read_bytes().lower()
    return "grpo" in entrypoint.lower()


def _config_path(recipe: Recipe, tree: Path, python: Sequence[str]) -> Path | None:
    """A TRL in the tree comes before an installed one, as it does in a run."""
    entries = filter(None, recipe.env.get("PYTHONPATH", "").split(os.pathsep))
    for folder in (tree, tree / "src", *(tree / entry for entry in entries)):
        if (path := folder / "trl" / _CONFIG).is_file():
            return path
    return _installed_config(tuple(python), tree)


@cache
def _installed_config(python: tuple[str, ...], cwd: Path) -> Path | None:
    code = "import importlib.util as u; print(u.find_spec('trl').submodule_search_locations[0])"
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(
            [*python, "-c", code], cwd=cwd, capture_output=True, text=True, check=True, timeout=120
        )
        path = Path(found.stdout.strip(), _CONFIG)
        return path if path.is_file() else None
    return None
