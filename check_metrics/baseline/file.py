"""The baseline file: JSON with one line for each run of each metric, to be read in a review.

"metrics" holds the whole curves of the metrics that checks name. "others" holds the rest, as block
means. Format 2 adds shorter ways to write a curve to those of format 1, so one reader serves both.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from check_metrics.history import History, Series, json_number
from check_metrics.versioned import damaged, read_versioned

FORMAT_VERSION = 2
VERSION_KEY = "baseline_format"
SIGNIFICANT_DIGITS, FEWEST_DIGITS = 6, 3
# Rounding moves a value by at most this share of the range that the runs span at its step.
ROUNDING_SHARE = 1 / 50
MAX_RUNS = 1000
_MEND = "Restore it from version control, or delete it and record it again."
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
class BlockSummary:
    """Metrics as block means. `omitted` names those that the baseline holds in no form."""

    blocks: Mapping[str, Blocks]
    omitted: Sequence[str] = ()


@dataclass(frozen=True)
class Move:
    """One metric's mean over the steps at which it moved furthest."""

    metric: str
    first_step: int
    last_step: int
    before: float
    after: float
    deviations: float  # between the old baseline's runs
    at_the_end: bool


@dataclass(frozen=True)
class BaselineFile:
    """`about` holds the keys that say what the runs are. Judging needs only the runs."""

    about: dict[str, Any]
    runs: list[History]
    summary: BlockSummary | None = None


def is_baseline_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f'"{VERSION_KEY}"'.encode() in file.read(4096)
    except OSError:
        return False


def read_document(path: Path) -> dict[str, Any]:
    """The file as JSON, which is quick if only what it says about its runs is wanted."""
    return read_versioned(path, FORMAT_VERSION, _MEND, VERSION_KEY)


def read_baseline_file(path: Path) -> BaselineFile:
    about = read_document(path)
    del about[VERSION_KEY]
    try:
        tables, count = about.pop("metrics"), about.pop("runs", None)
        if count is not None and not 0 < count <= MAX_RUNS:
            raise ValueError(f"it counts {count} runs")
        by_metric = [
            [
                (name, curve)
                for curve in _read_curves(tables.get(table.get("same_as"), table), count)
            ]
            for name, table in tables.items()
        ]
        runs = [History(dict(run)) for run in zip(*by_metric, strict=True)]
        summary = about.pop("others", None)
        return BaselineFile(about, runs, None if summary is None else _read_summary(summary))
    except KeyError as error:
        raise damaged(path, f"it lacks {error}", _MEND) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(path, str(error), _MEND) from None


def baseline_text(
    about: dict[str, Any],
    runs: Sequence[History],
    metrics: Sequence[str],
    summary: BlockSummary | None = None,
) -> str:
    tables: dict[str, str] = {}
    first_with: dict[str, str] = {}
    for metric in metrics:
        curves = [series if isinstance(series := run.get(metric), dict) else {} for run in runs]
        text = _curves_text(curves)
        twin = first_with.setdefault(text, metric)
        tables[metric] = text if twin == metric else _compact({"same_as": twin})
    entries = ",\n".join(f"    {json.dumps(metric)}: {text}" for metric, text in tables.items())
    head = _laid_out({VERSION_KEY: FORMAT_VERSION, **about, "runs": len(runs)}).removesuffix("\n}")
    tail = "" if summary is None else f',\n  "others": {_summary_text(summary)}'
    return head + ',\n  "metrics": {\n' + entries + "\n  }" + tail + "\n}\n"


def _laid_out(value: Any, indent: str = "") -> str:
    """Indented JSON, in which a list of numbers or a small record takes one line."""
    items = list(value.values()) if isinstance(value, dict) else value
    line, inner = json.dumps(value), indent + "  "
    if not isinstance(items, list) or not items:
        return line
    if not any(isinstance(item, dict) for item in items) and (len(indent) > 2 or items is value):
        return line
    keys = [f"{json.dumps(key)}: " for key in value] if items is not value else [""] * len(items)
    body = ",\n".join(
        inner + key + _laid_out(item, inner) for key, item in zip(keys, items, strict=True)
    )
    return f"{line[0]}\n{body}\n{indent}{line[-1]}"


def _curves_text(curves: list[Series]) -> str:
    """Steps and values that all the runs share are written once."""
    digits = _digits_by_value(curves)
    rows = [[_rounded(v, digits.get(v, SIGNIFICANT_DIGITS)) for v in c.values()] for c in curves]
    steps = [_steps_entry(list(curve)) for curve in curves]
    if any(own != steps[0] for own in steps):
        lines = [
            _compact({"steps": own, "values": row}) for own, row in zip(steps, rows, strict=True)
        ]
        head = ""
    elif all(row == rows[0] for row in rows):
        return _compact({"steps": steps[0], "every_run": rows[0]})
    else:
        lines, head = list(map(_compact, rows)), f'"steps":{_compact(steps[0])},'
    return f'{{{head}"runs":[\n      ' + ",\n      ".join(lines) + "\n    ]}"


def _steps_entry(steps: list[int]) -> list[int] | dict[str, int]:
    gaps = {later - earlier for earlier, later in pairwise(steps)}
    return {"first": steps[0], "every": gaps.pop()} if len(gaps) == 1 else steps


def _digits_by_value(curves: list[Series]) -> dict[float, int]:
    """A value is rounded alike wherever it occurs, so that ties and the resolution survive."""
    by_step: dict[int, list[float]] = {}
    for curve in curves:
        for step, value in curve.items():
            if math.isfinite(value):
                by_step.setdefault(step, []).append(value)
    digits: dict[float, int] = {}
    for values in by_step.values():
        # The range of the middle half, so that one wild run does not coarsen the others.
        values.sort()
        allowed = ROUNDING_SHARE * (
            values[-1 - (len(values) + 1) // 4] - values[(len(values) + 1) // 4]
        )
        for value in set(values):
            count = digits.get(value, FEWEST_DIGITS)
            while count < SIGNIFICANT_DIGITS and abs(float(f"{value:.{count}g}") - value) > allowed:
                count += 1
            digits[value] = count
    return digits


def _read_curves(table: dict[str, Any], count: Any) -> list[dict[Any, Any]]:
    curves = []
    for row in [table["every_run"]] * count if "every_run" in table else table["runs"]:
        steps, values = (
            (row["steps"], row["values"]) if isinstance(row, dict) else (table["steps"], row)
        )
        if isinstance(steps, dict):
            first, every = steps["first"], steps["every"]
            steps = range(first, first + every * len(values), every)
        curves.append(dict(zip(steps, values, strict=True)))
    return curves


def _summary_text(summary: BlockSummary) -> str:
    """A line for each metric. Those that are cut into the same blocks share one list of them."""
    layouts: dict[str, int] = {}
    first_with: dict[str, str] = {}
    lines = []
    for metric, blocks in summary.blocks.items():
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
        f'{{\n    "omitted": {_compact(list(summary.omitted))},\n'
        f'    "layouts": [{listed}\n    ],\n    "blocks": {{{entries}\n    }}\n  }}'
    )


def _read_summary(stored: dict[str, Any]) -> BlockSummary:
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
    return BlockSummary(found, list(map(str, stored["omitted"])))


def _rounded(value: float, digits: int = SIGNIFICANT_DIGITS) -> float | str:
    if value.is_integer() and abs(value) < 1e9:
        return int(value)
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e9 else json_number(rounded)


def _compact(values: object) -> str:
    return json.dumps(values, separators=(",", ":"))
