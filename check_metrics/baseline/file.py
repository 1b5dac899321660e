"""The baseline file: JSON with one line for each run of each metric, to be read in a review.

Checks read the whole curves under "metrics". Other metrics may follow under "others", as block
means. That key is optional, so files with and without it have the same format version.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from check_metrics.history import History, json_number
from check_metrics.versioned import damaged, read_versioned

FORMAT_VERSION = 1
VERSION_KEY = "baseline_format"
SIGNIFICANT_DIGITS = 6
_LAYOUT_KEYS = ("first", "last", "points")
_TRAIT_KEYS: dict[str, Any] = {"grain": float, "patchy": bool, "has_nan": bool}


@dataclass(frozen=True)
class Blocks:
    """One metric as each run's means over consecutive stretches of steps."""

    first: tuple[int, ...]
    last: tuple[int, ...]
    points: tuple[int, ...]  # how many a run logs in each block
    means: list[list[float]]  # runs by blocks; one row if every run logged the same curve
    grain: float = 0.0  # where most runs tie, how far off the others usually are
    patchy: bool = False  # the runs log it at different steps
    has_nan: bool = False


@dataclass(frozen=True)
class Others:
    """What else the runs logged. `omitted` names the metrics that are not kept in any form."""

    blocks: Mapping[str, Blocks]
    omitted: Sequence[str] = ()


@dataclass(frozen=True)
class BaselineFile:
    """`about` holds the keys that say what the runs are. Judging needs only the runs."""

    about: dict[str, Any]
    runs: list[History]
    others: Others | None = None


def is_baseline_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f'"{VERSION_KEY}"'.encode() in file.read(4096)
    except OSError:
        return False


def read_baseline_file(path: Path) -> BaselineFile:
    mend = "Restore it from version control, or delete it and record it again."
    about = read_versioned(path, FORMAT_VERSION, mend, VERSION_KEY)
    del about[VERSION_KEY]
    try:
        tables = about.pop("metrics")
        by_metric = [
            [(name, dict(zip(table["steps"], values, strict=True))) for values in table["runs"]]
            for name, table in tables.items()
        ]
        runs = [History(dict(run)) for run in zip(*by_metric, strict=True)]
        others = about.pop("others", None)
        return BaselineFile(about, runs, None if others is None else _read_others(others))
    except KeyError as error:
        raise damaged(path, f"it lacks {error}", mend) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, str(error), mend) from None


def baseline_text(
    about: dict[str, Any],
    runs: Sequence[History],
    metrics: Sequence[str],
    others: Others | None = None,
) -> str:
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
    tail = "" if others is None else f',\n  "others": {_others_text(others)}'
    return head + ',\n  "metrics": {\n' + ",\n".join(tables) + "\n  }" + tail + "\n}\n"


def _others_text(others: Others) -> str:
    """A line for each metric. Those that are cut into the same blocks share one list of them."""
    layouts: dict[str, int] = {}
    first_with: dict[str, str] = {}
    lines = []
    for metric, blocks in others.blocks.items():
        layout = _compact({key: getattr(blocks, key) for key in _LAYOUT_KEYS})
        traits = {key: value for key in _TRAIT_KEYS if (value := getattr(blocks, key))}
        means = [list(map(_rounded, run)) for run in blocks.means]
        entry = {"layout": layouts.setdefault(layout, len(layouts)), **traits, "means": means}
        # Trainers log one quantity under several names.
        if (twin := first_with.setdefault(_compact(entry), metric)) != metric:
            entry = {"same_as": twin}
        lines.append(f"{json.dumps(metric)}: {_compact(entry)}")
    listed, entries = (",".join(f"\n      {line}" for line in part) for part in (layouts, lines))
    return (
        f'{{\n    "omitted": {_compact(list(others.omitted))},\n'
        f'    "layouts": [{listed}\n    ],\n    "blocks": {{{entries}\n    }}\n  }}'
    )


def _read_others(stored: dict[str, Any]) -> Others:
    layouts = {
        number: [tuple(map(int, layout[key])) for key in _LAYOUT_KEYS]
        for number, layout in enumerate(stored["layouts"])
    }
    found: dict[str, Blocks] = {}
    for metric, entry in stored["blocks"].items():
        if "same_as" in entry:
            found[metric] = found[entry["same_as"]]
            continue
        first, last, points = layouts[entry["layout"]]
        means = [list(map(float, run)) for run in entry["means"]]
        edges = chain.from_iterable(zip(first, last, strict=True))
        if not (
            means
            and {len(row) for row in (*means, points)} == {len(first)}
            and min(points) > 0
            and all(earlier <= later for earlier, later in pairwise(edges))
            and all(map(math.isfinite, chain.from_iterable(means)))
        ):
            raise ValueError(f"the means of {metric!r} do not fit its blocks")
        traits = {key: kind(entry[key]) for key, kind in _TRAIT_KEYS.items() if key in entry}
        found[metric] = Blocks(first, last, points, means, **traits)
    return Others(found, list(map(str, stored["omitted"])))


def _rounded(value: float | None) -> float | str | None:
    if value is None:
        return None
    rounded = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e9 else json_number(rounded)


def _compact(values: object) -> str:
    return json.dumps(values, separators=(",", ":"))
