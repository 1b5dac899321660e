"""Saves what the sampler answered, so that another run can train on the same rollouts.

A recording is a folder with one JSON file for each step and each evaluation, and the pictures as
PNG files. It holds problems and completions but no rewards, so the replaying code scores them.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from PIL import Image
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, model_validator

from check_metrics.versioned import damaged, read_versioned
from harness.trainer.config import TrainerConfig, describe_faults
from harness.trainer.errors import ConfigError, TrainerError, one_line
from harness.trainer.models.codec import Codec
from harness.trainer.records import Completion, Problem, Prompt, Sampling, Weights

FORMAT_VERSION = 1
REMEDY = "Record the run again, into an empty folder."

Groups = list[tuple[Prompt, list[Completion]]]


class StoredGroup(BaseModel):
    question: str
    answer: str
    solution: str
    picture: Annotated[str, Field(pattern=r"^[0-9a-f]{32}\.png$")] | None
    completions: list[Completion]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for completion in self.completions:
            if len(completion.tokens) != len(completion.logprobs):
                raise ValueError("a completion needs one log-probability for each token")
            if not completion.tokens and completion.finish != "abort":
                raise ValueError("a completion has no tokens")
        return self


class StoredRounds(BaseModel):
    """One file: the sampler's answers during one step or one evaluation, in order."""

    format_version: Literal[1] = 1
    seed: NonNegativeInt
    model: str
    rounds: list[list[StoredGroup]] = []


class Recording:
    """Gives the folder's rounds where it has them. When recording, it samples and adds the rest.

    So a folder is never overwritten, and a retry or a control trains on what its run did.
    """

    def __init__(self, folder: Path, config: TrainerConfig, codec: Codec) -> None:
        self.folder = folder
        self._config = config
        self._codec = codec
        self._can_sample = config.rollout.replay is None
        self._file: Path | None = None
        self._stored = StoredRounds(seed=config.seed, model=config.model.name)
        self._rounds_used = 0

    def can_supply(self, name: str) -> bool:
        return self._can_sample or self._path(name).exists()

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """The rounds that are asked for within this block belong to the file `name`."""
        self._file, self._rounds_used = self._path(name), 0
        self._stored = self._read(self._file)
        before = len(self._stored.rounds)
        yield
        if len(self._stored.rounds) > before:
            _write_whole(self._file, json.dumps(self._stored.model_dump()).encode())

    def next_round(self, size: int, sample: Callable[[], Groups]) -> Groups:
        rounds = self._stored.rounds
        self._rounds_used += 1
        if self._rounds_used <= len(rounds):
            return self._restore(rounds[self._rounds_used - 1], size)
        if not self._can_sample:
            raise TrainerError(self._shortfall())
        groups = sample()
        rounds.append([self._store(prompt.problem, group) for prompt, group in groups])
        return groups

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _read(self, file: Path) -> StoredRounds:
        seed, model = self._config.seed, self._config.model.name
        if not file.exists():
            return StoredRounds(seed=seed, model=model)
        try:
            stored = StoredRounds.model_validate(read_versioned(file, FORMAT_VERSION, REMEDY))
        except ValidationError as error:
            raise damaged(file, describe_faults(error)[:300], REMEDY) from None
        if self._can_sample and (stored.seed, stored.model) != (seed, model):
            raise ConfigError(
                f"{self.folder} already holds the rollouts of {stored.model} at seed "
                f"{stored.seed}. Set rollout.record to an empty folder."
            )
        return stored

    def _shortfall(self) -> str:
        if not self._stored.rounds:
            return (
                f"the recorded rollouts ran out: there is no {self._file}. Set stop_after to the "
                "last step that was recorded, or record a longer run."
            )
        return (
            f"the recorded rollouts ran out: this run needs round {self._rounds_used} of "
            f"{self._file}, and the recorded run needed only {len(self._stored.rounds)}. "
            "So their rewards, filters or batch sizes differ."
        )

    def _store(self, problem: Problem, completions: list[Completion]) -> StoredGroup:
        picture = None
        if problem.image is not None:
            png = as_png(problem.image)
            picture = f"{hashlib.sha256(png).hexdigest()[:32]}.png"
            _write_whole(self.folder / "pictures" / picture, png)
        return StoredGroup(
            question=problem.question,
            answer=problem.answer,
            solution=problem.solution,
            picture=picture,
            completions=completions,
        )

    def _restore(self, groups: list[StoredGroup], size: int) -> Groups:
        if len(groups) != size:
            raise ConfigError(
                f"{self._file} holds {len(groups)} prompts in a round, and this run draws {size}. "
                "Replay it with the rollout and eval settings that recorded it."
            )
        known = range(self._codec.vocabulary_size)
        if not all(t in known for group in groups for c in group.completions for t in c.tokens):
            raise ConfigError(
                f"{self._file} has tokens that {self._config.model.name} lacks. Replay it with "
                f"the model ({self._stored.model}) and the task that recorded it."
            )
        problems = [
            Problem(group.question, group.answer, group.solution, self._picture(group.picture))
            for group in groups
        ]
        prompts = self._codec.encode(problems)
        return [(prompt, group.completions) for prompt, group in zip(prompts, groups, strict=True)]

    def _picture(self, name: str | None) -> Image.Image | None:
        if name is None:
            return None
        path = self.folder / "pictures" / name
        try:
            with Image.open(path, formats=["PNG"]) as picture:
                return picture.copy()
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise damaged(path, one_line(error), REMEDY) from None


class NoSampler:
    """Takes the sampler's place in a replay, so that no server or second model is started."""

    def __init__(self, config: TrainerConfig, codec: Codec) -> None:
        pass

    def load_weights(self, weights: Weights, version: int) -> None:
        pass

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        raise TrainerError(
            "parts.rollout calls engine.sampler itself, and such calls are not recorded. "
            "To use rollout.replay, have it call engine.generate."
        )

    def close(self) -> None:
        pass


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise TrainerError(f"rollout.record: cannot write {path}: {error.strerror}.") from None
