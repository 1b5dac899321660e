"""GSM8K (Cobbe et al., 2021), from the hub or from a folder of JSON lines."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.trainer.config import DataConfig
from harness.trainer.errors import ConfigError, one_line
from harness.trainer.hub import can_fetch
from harness.trainer.records import Problem

HUB_REPO = "openai/gsm8k"
HUB_FILES = {split: f"main/{split}-00000-of-00001.parquet" for split in ("train", "test")}
USE_A_FOLDER = "set data.path to a folder with its train*.jsonl and test*.jsonl"
INSTRUCTION = 'Think step by step, then give the final number after "####".'


class Gsm8k:
    def __init__(self, data: DataConfig) -> None:
        self._files = split_files(data.path) if data.path else None

    def train(self) -> Sequence[Problem]:
        return self._read("train")

    def held_out(self) -> Sequence[Problem]:
        return self._read("test")

    def _read(self, split: str) -> list[Problem]:
        if self._files is None:
            return [_problem_of(row) for row in _download(split)]
        return [problem for path in self._files[split] for problem in _read_lines(path)]


def require_data(folder: Path | None) -> None:
    if folder is not None:
        split_files(folder)
    elif not can_fetch(HUB_REPO, HUB_FILES["train"], "dataset"):
        raise ConfigError(f"the data set {HUB_REPO} cannot be fetched from the hub; {USE_A_FOLDER}")


def split_files(folder: Path) -> dict[str, list[Path]]:
    files = {split: sorted(folder.glob(f"{split}*.jsonl")) for split in HUB_FILES}
    for split, found in files.items():
        if not found:
            raise ConfigError(f"{folder} holds no GSM8K {split} file; {USE_A_FOLDER}")
    return files


def _read_lines(path: Path) -> list[Problem]:
    problems = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            if line.strip():
                problems.append(_problem_of(json.loads(line)))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ConfigError(
                f'{path}:{number} is not of the form {{"question": "...", "answer": "... #### 7"}}'
            ) from None
    return problems


def _download(split: str) -> list[dict[str, Any]]:
    from huggingface_hub import hf_hub_download
    from pyarrow import parquet

    try:
        path = hf_hub_download(HUB_REPO, HUB_FILES[split], repo_type="dataset")
    except Exception as error:  # the hub client's errors have no common root
        raise ConfigError(f"cannot fetch {HUB_REPO} ({one_line(error)}); {USE_A_FOLDER}") from None
    return list(parquet.read_table(path).to_pylist())


def _problem_of(row: dict[str, Any]) -> Problem:
    _, answer = row["answer"].rsplit("####", 1)
    return Problem(f"{row['question']}\n{INSTRUCTION}", answer.strip(), row["answer"])
