"""CLEVR-CoGenT (Johnson et al., 2017; CC BY 4.0), in the packaging that NeMo-RL trains on.

Each split is a data set of its own on the hub, with files `data/train-*.parquet` and the columns
`image`, `problem` and `solution`. The pictures come to 9 GB, so rows are read only when drawn.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from harness.trainer.config import DataConfig
from harness.trainer.errors import ConfigError, one_line
from harness.trainer.hub import can_fetch
from harness.trainer.records import Problem
from harness.trainer.tasks.lazy import LazyProblems

HUB_OWNER = "MMInstruction"
TRAIN, HELD_OUT = "Clevr_CoGenT_TrainA_70K_Complex", "Clevr_CoGenT_ValA"
HUB_SHARDS = {TRAIN: 27, HELD_OUT: 2}
SHARDS = "data/train-*.parquet"
COLUMNS = ["image", "problem", "solution"]
USE_A_FOLDER = f"set data.path to a folder with {TRAIN}/{SHARDS} and {HELD_OUT}/{SHARDS}"
INSTRUCTION = (
    "Reason inside <think> </think>, then give a number, yes or no inside <answer> </answer>."
)


class RowPlace(NamedTuple):
    file: Path
    row_group: int
    row: int


class ClevrCogent:
    """Trains on condition A's 70,000 questions, and holds out its validation scenes."""

    def __init__(self, data: DataConfig) -> None:
        self._folder = data.path

    def train(self) -> Sequence[Problem]:
        return self._problems(TRAIN)

    def held_out(self) -> Sequence[Problem]:
        return self._problems(HELD_OUT)

    def _problems(self, name: str) -> Sequence[Problem]:
        files = _shards(self._folder, name) if self._folder else _download(name)
        return LazyProblems([place for file in files for place in _places(file)], _problem_of)


def require_data(folder: Path | None) -> None:
    for name, count in HUB_SHARDS.items():
        repo, first = f"{HUB_OWNER}/{name}", SHARDS.replace("*", f"00000-of-{count:05}")
        if folder is not None:
            _shards(folder, name)
        elif not can_fetch(repo, first, "dataset"):
            raise ConfigError(f"the data set {repo} cannot be fetched from the hub; {USE_A_FOLDER}")


def _shards(folder: Path, name: str) -> list[Path]:
    for root in (folder / name, folder / HUB_OWNER / name):
        if files := sorted(root.glob(SHARDS)):
            _require_all(files)
            return files
    raise ConfigError(f"{folder} holds no {name}; {USE_A_FOLDER}")


def _require_all(files: list[Path]) -> None:
    """A download that broke off would otherwise train on other data, without a word."""
    total = re.search(r"-of-(\d+)", files[0].name)
    if total and int(total[1]) != len(files):
        raise ConfigError(
            f"{files[0].parent} holds {len(files)} of {int(total[1])} files; download the rest"
        )


def _download(name: str) -> list[Path]:
    from huggingface_hub import snapshot_download

    repo = f"{HUB_OWNER}/{name}"
    try:
        folder = snapshot_download(repo, repo_type="dataset", allow_patterns=SHARDS)
    except Exception as error:  # the hub client's errors have no common root
        raise ConfigError(f"cannot fetch {repo} ({one_line(error)}); {USE_A_FOLDER}") from None
    files = sorted(Path(folder).glob(SHARDS))
    if not files:
        raise ConfigError(f"{repo} has no {SHARDS}; {USE_A_FOLDER}")
    _require_all(files)
    return files


def _places(file: Path) -> list[RowPlace]:
    with _opened(file) as table:
        if absent := [column for column in COLUMNS if column not in table.schema_arrow.names]:
            raise ConfigError(f"{file} has no column {absent[0]!r}; it needs {', '.join(COLUMNS)}.")
        return [
            RowPlace(file, group, row)
            for group in range(table.num_row_groups)
            for row in range(table.metadata.row_group(group).num_rows)
        ]


@lru_cache(maxsize=2)
def _row_group(file: Path, group: int) -> Any:
    with _opened(file) as table:
        return table.read_row_group(group, COLUMNS)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(file) as table:
            yield table
    except (OSError, ArrowException) as error:
        raise ConfigError(f"cannot read {file} ({one_line(error)}). Download it again.") from None


def _problem_of(place: RowPlace) -> Problem:
    from PIL import Image

    (row,) = _row_group(place.file, place.row_group).slice(place.row, 1).to_pylist()
    try:
        picture = Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB")
        tagged = re.search(r"<answer>(.*?)</answer>", row["solution"], re.DOTALL)
        answer = (tagged[1] if tagged else row["solution"]).strip()
        question = f"{row['problem'].strip()}\n{INSTRUCTION}"
    except (OSError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"{place.file}: row {place.row} of row group {place.row_group} is not a picture, a "
            f"problem and a solution ({one_line(error)})."
        ) from None
    return Problem(question, answer, f"<answer> {answer} </answer>", picture)
