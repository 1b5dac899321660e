"""Checkpoints. Sampling and data order derive from the seed and the step, so no RNG is saved."""

import logging
import os
from dataclasses import dataclass
from typing import Any

import torch

from harness.trainer.config import TrainerConfig
from harness.trainer.errors import ConfigError, TrainerError, one_line

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.pt"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    step: int
    seed: int
    learners: dict[str, dict[str, Any]]  # by policy name
    metric_rows: list[dict[str, float]]


def save_checkpoint(checkpoint: Checkpoint, config: TrainerConfig) -> None:
    """Replace the run's checkpoint. A kill at any moment leaves the old one or the new, whole."""
    partial = config.run_dir / f"{FILE_NAME}.partial"
    try:
        with partial.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **vars(checkpoint)}, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch reports a failed write as the second
        raise TrainerError(
            f"cannot write {partial} ({one_line(error)}). Is the disk full?"
        ) from None
    partial.replace(config.run_dir / FILE_NAME)


def find_checkpoint(config: TrainerConfig) -> Checkpoint | None:
    """The run's own checkpoint if it has one, else the one that `resume_from` names."""
    path = config.run_dir / FILE_NAME
    if not path.exists():
        source = config.checkpoint.resume_from
        if source is None:
            return None
        path = source / FILE_NAME if source.is_dir() else source
    if not path.is_file():
        raise ConfigError(
            f"there is no {path} to resume from. Did that run set checkpoint.every? If it "
            "passed, its checkpoint was deleted, unless its recipe has keep_checkpoints: true."
        )
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        version = saved.pop("format_version")
    except Exception:  # torch raises errors of many kinds on a damaged file
        raise ConfigError(f"{path} is damaged, or is no checkpoint of this trainer.") from None
    if version != FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format {version} and this trainer reads {FORMAT_VERSION}. "
            "Resume it with the version that wrote it."
        )
    checkpoint = Checkpoint(**saved)
    if checkpoint.learners.keys() != config.by_policy().keys():
        raise ConfigError(
            f"{path} holds the policies {sorted(checkpoint.learners)}, but the config names "
            f"{sorted(config.by_policy())}."
        )
    if checkpoint.step > config.max_steps:
        raise ConfigError(f"{path} is at step {checkpoint.step}, past max_steps. Raise max_steps.")
    if checkpoint.seed != config.seed:
        logger.warning("%s had seed %d; this run will part from that one", path, checkpoint.seed)
    return checkpoint
