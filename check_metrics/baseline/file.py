"""The baseline file: JSON with one line for each run of each metric, to be read in a review."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from check_metrics.errors import SourceError
from check_metrics.history import History, json_number

FORMAT_VERSION = 1
VERSION_KEY = "baseline_format"
SIGNIFICANT_DIGITS = 6
MAX_BYTES = 50_000_000


@dataclass(frozen=True)
class BaselineFile:
    """`about` holds the keys that say what the runs are. Judging needs only the runs."""

    about: dict[str, Any]
    runs: list[History]


def is_baseline_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f'"{VERSION_KEY}"'.encode() in file.read(4096)
    except OSError:
        return False


def read_baseline_file(path: Path) -> BaselineFile:
    mend = "Restore it from version control, or delete it and record it again."
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SourceError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a baseline.")
        about = json.loads(path.read_bytes())
        if (version := about.pop(VERSION_KEY)) != FORMAT_VERSION:
            raise SourceError(
                f"{path} has format version {version!r:.20}, and this release reads "
                f"{FORMAT_VERSION}. Upgrade convergence-harness."
            )
        tables = about.pop("metrics")
        by_metric = [
            [(name, dict(zip(table["steps"], values, strict=True))) for values in table["runs"]]
            for name, table in tables.items()
        ]
        return BaselineFile(about, [History(dict(run)) for run in zip(*by_metric, strict=True)])
    except OSError as error:
        raise SourceError(f"{path} cannot be read: {error.strerror}.") from None
    except KeyError as error:
        raise SourceError(f"{path} is a damaged baseline: it lacks {error}. {mend}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SourceError(f"{path} is a damaged baseline: {error}. {mend}") from None


def baseline_text(about: dict[str, Any], runs: Sequence[History], metrics: Sequence[str]) -> str:
    tables = []
    for metric in metrics:
        curves = [series if isinstance(series := run.get(metric), dict) else {} for run in runs]
        steps = sorted(set[int]().union(*curves))
        rows = ",\n".join(
            f"        {_compact([_rounded(curve.get(step)) for step in steps])}" for curve in curves
        )
        tables.append(
            f'    {json.dumps(metric)}: {{\n      "steps": {_compact(steps)},\n'
            f'      "runs": [\n{rows}\n      ]\n    }}'
        )
    head = json.dumps({VERSION_KEY: FORMAT_VERSION, **about}, indent=2).removesuffix("\n}")
    return head + ',\n  "metrics": {\n' + ",\n".join(tables) + "\n  }\n}\n"


def _rounded(value: float | None) -> float | str | None:
    return None if value is None else json_number(float(f"{value:.{SIGNIFICANT_DIGITS}g}"))


def _compact(values: Sequence[object]) -> str:
    return json.dumps(values, separators=(",", ":"))
