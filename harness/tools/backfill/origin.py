"""When a past run started, and on which commit and seed, as far as its files say."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from check_metrics.readers.values import whole_step
from harness import yaml_files
from harness.errors import BadValue
from harness.recipe.identity import flattened
from harness.recipe.model import MAX_SEED

_SETTINGS_FILE = re.compile(
    r"(wandb-metadata|config|hparams|args|params|meta|metadata|run|info|run_info)\.(json|ya?ml)"
)
_COMMIT_FILE = re.compile(r"(git[_-])?(commit|sha|revision)(\.txt)?", re.IGNORECASE)
_COMMIT_KEYS = ("git.commit", "git_commit", "git_sha", "git_hash", "commit_sha", "commit")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_DATE = re.compile(
    r"(?<![0-9a-f])(20\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)"
    r"(?:[-_T /]([0-2]\d)[-_:]?([0-5]\d)(?:[-_:]?([0-5]\d))?)?(?![0-9a-f])"
)
_EVENTS_TIME = re.compile(r"tfevents\.(\d{10})\b")
_DEPTH = 4  # as in wandb/run-ID/files/wandb-metadata.json


@dataclass(frozen=True)
class Origin:
    started: datetime
    seconds: float = 0.0
    commit: str | None = None
    branch: str | None = None
    seed: int | None = None
    is_dated: bool = True  # False if `started` is only when its files last changed
    named_commits: tuple[str, ...] = ()  # words of its name, which git may know as commits
    settings: Mapping[str, Any] = field(default_factory=dict)  # with dotted keys
    tracker_key: str | None = None  # the key that it has when it is read from its tracker


def origin_of(path: Path, name: str) -> Origin:
    """`name` is the last folders of its path."""
    files = [path] if path.is_file() else list(_files_in(path))
    settings = {key: value for file in reversed(files) for key, value in _settings_in(file)}
    stated = [settings.get(key) for key in ("startedAt", "started", "start_time", "date")]
    events = [found[1] for file in files if (found := _EVENTS_TIME.search(file.name))]
    started = (
        next(filter(None, map(_moment, stated)), None)
        or _date_in(name)
        or (datetime.fromtimestamp(int(min(events)), UTC) if events else None)
    )
    changed = max((file.stat().st_mtime for file in files), default=0)
    wandb_ids = [file.stem.removeprefix("run-") for file in files if file.suffix == ".wandb"]
    seed = seed_in(settings)
    if seed is None and (named := re.search(r"seed[-_=]?(\d+)", name)):
        seed = seed_in({"seed": named[1]})
    return Origin(
        started=started or datetime.fromtimestamp(changed, UTC),
        commit=_commit_in(settings, files),
        branch=next((str(settings[k]) for k in ("git.branch", "branch") if settings.get(k)), None),
        seed=seed,
        is_dated=started is not None,
        settings=settings,
        named_commits=tuple(filter(_COMMIT.fullmatch, re.split(r"[\W_]+", name))),
        tracker_key=f"W&B {wandb_ids[0]}" if wandb_ids else None,
    )


def seed_in(settings: Mapping[str, Any]) -> int | None:
    """The setting `seed`, or else the one nested in a block, such as `grpo.seed`.

    If nested ones differ, which of them varies between runs cannot be told.
    """
    seeds = {
        key: whole_step(value)
        for key, value in flattened(settings)
        if re.fullmatch(r"(.*[./])?seed(\.value)?", key)
    }
    own = [seed for key, seed in seeds.items() if key in ("seed", "seed.value")]
    found = {seed for seed in own or seeds.values() if seed is not None and 0 <= seed <= MAX_SEED}
    return found.pop() if len(found) == 1 else None


def differing_params(settings: Mapping[str, Any], params: Mapping[str, Any]) -> list[str]:
    """The recipe's numbers that the run's settings contradict, as `--set` would spell them.

    A setting stands for a parameter if one's dotted key ends with the other's, as `optim.lr` does
    with `lr`. Where several do, one that agrees is enough.
    """
    stated = {
        f".{key.removesuffix('.value')}": _number(value) for key, value in flattened(settings)
    }
    differing = []
    for key, value in flattened(params):
        if (wanted := _number(value)) is None or "seed" in key.lower():
            continue
        found = [
            number
            for name, number in stated.items()
            if number is not None and (name.endswith(f".{key}") or f".{key}".endswith(name))
        ]
        if found and not any(math.isclose(number, wanted, rel_tol=1e-6) for number in found):
            differing.append(f"params.{key}={found[0]:.10g}")
    return differing


def _number(value: object) -> float | None:
    """Trackers keep settings as text."""
    try:
        return float(str(value))
    except ValueError:
        return None


def _files_in(folder: Path) -> Iterator[Path]:
    """The shallowest first."""
    for depth in range(_DEPTH):
        yield from sorted(path for path in folder.glob("*/" * depth + "*") if path.is_file())


def _settings_in(file: Path) -> Iterable[tuple[str, Any]]:
    with suppress(BadValue):
        if _SETTINGS_FILE.fullmatch(file.name):
            return list(flattened(yaml_files.read_mapping(file)))
    return []


def _commit_in(settings: Mapping[str, Any], files: list[Path]) -> str | None:
    stated = [str(settings.get(key)) for key in _COMMIT_KEYS]
    for file in files:
        if _COMMIT_FILE.fullmatch(file.name):
            stated += file.read_text("utf-8-sig", errors="replace").split()[:1]
    return next(filter(_COMMIT.fullmatch, map(str.lower, stated)), None)


def _moment(stated: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(stated))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _date_in(name: str) -> datetime | None:
    for parts in reversed(_DATE.findall(name)):
        year, month, day, hour, minute, second = (int(part or 0) for part in parts)
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    return None
