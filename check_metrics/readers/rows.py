"""Turns rows of named values into points: finds the step, and flattens what is nested."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from check_metrics.errors import Advice, Setting, SourceError, did_you_mean
from check_metrics.names import is_machine_quantity, measures_learning
from check_metrics.readers.recorder import Doubt, Recorder
from check_metrics.readers.runs import listed
from check_metrics.readers.text import MAX_DEPTH, NoMetricsError
from check_metrics.readers.values import number, whole_step

# In order of preference. Letter case, spaces and hyphens do not matter.
_STEP_KEYS = (
    # ms-swift's rows hold "10/438". Only its closing summary has a "global_step".
    *("_step", "global_step/max_steps"),
    *("step", "global_step", "trainer/global_step", "train/global_step"),
    *("training/global_step", "train_step", "training_step", "iteration", "iter", "steps"),
    *("global_steps", "timestep", "timesteps", "time/total_timesteps", "training_iteration"),
    *("current_steps", "current_step", "total_timesteps", "num_updates"),
)
_FINER_THAN_EPOCH = re.compile(r"(^|[_/])(steps?|iters?|iterations?|batch|batch_idx)$")
_NAME_KEYS = ("metric", "tag", "key", "name")
_RUN_KEYS = ("run", "run_id", "run_name", "seed")
# What a name ends in if it may count steps, with the likeliest first.
_COUNTED = ("step", "iter", "iteration", "update", "frame", "batch", "episode", "round", "epoch")
# Rows of settings may come before the first row with a step.
_ROWS_TO_FIND_STEP = 1000

_EMPTY = (None, "")
DELIMITERS = ",\t;|"
_LINES_TO_FIND_HEADER = 100

Row = Mapping[str, Any]


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    step_key: str
    # Whether a row follows that has a step where the header says. Prose can look like a header.
    opens_table: bool


def fold(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def find_step_key(keys: Collection[str], wanted: str | None) -> str | None:
    if wanted in keys:
        return wanted
    folded = {fold(key): key for key in reversed(list(keys))}
    if wanted is not None:
        return folded.get(fold(wanted))
    if known := next((folded[key] for key in _STEP_KEYS if key in folded), None):
        return known
    prefixed = [
        key
        for form, key in folded.items()
        if form.endswith(("/step", "/global_step", "_num_updates"))
        and not is_machine_quantity(key)  # `timing_s/step` is a duration.
    ]
    if len(prefixed) == 1:
        return prefixed[0]
    # Keras, Ultralytics and Spinning Up write a row for each epoch, and count nothing finer.
    return None if any(map(_FINER_THAN_EPOCH.search, folded)) else folded.get("epoch")


def find_header(text: str, wanted: str | None) -> Header | None:
    """A table's header is the line that names the step column. A title may stand above it."""
    lines = text.split("\n", _LINES_TO_FIND_HEADER)[:_LINES_TO_FIND_HEADER]
    headers = []
    for index, line in enumerate(lines):
        for delimiter in (mark for mark in DELIMITERS if mark in line):
            names = _cells(line, delimiter)
            if step_key := find_step_key(names, wanted):
                below = _cells(next(filter(str.strip, lines[index + 1 :]), ""), delimiter)
                step = dict(zip(names, below, strict=False)).get(step_key)
                opens_table = whole_step(step) is not None
                headers.append(Header(index + 1, delimiter, names, step_key, opens_table))
                if opens_table and sum(map(bool, names)) > 1 and not _is_setting(names):
                    return headers[-1]
    return next((header for header in headers if not _is_setting(header.names)), None)


def _is_setting(cells: list[str]) -> bool:
    """A line above the header, such as `steps,200`."""
    filled = [cell for cell in cells if cell]
    return len(filled) == 2 and number(filled[1]) is not None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def find_long_form(keys: Iterable[str]) -> tuple[str, str] | None:
    """The keys of the name and of the value, where each row holds one metric."""
    folded = {fold(key): key for key in keys}
    name = next((folded[key] for key in _NAME_KEYS if key in folded), None)
    return (name, folded["value"]) if name and "value" in folded else None


def no_step_error(path: Path, keys: Collection[str], wanted: str | None) -> NoMetricsError:
    named = ", ".join(f"{key!r:.40}" for key in islice(keys, 8)) + (", ..." * (len(keys) > 8))
    if wanted is not None:
        hint = did_you_mean(wanted, keys) or f" It has {named}."
        return NoMetricsError(f"{path} has no {wanted!r} to take steps from.{hint}")
    counter = _likeliest_counter(keys)
    example = (", as in ", Setting.STEP_KEY, f" {counter!r:.60}") if counter else ()
    return NoMetricsError(
        Advice(
            f"{path} has no step numbers among {named}. Name what counts steps with ",
            Setting.STEP_KEY,
            *example,
            ", or have the trainer log a 'step'.",
        )
    )


def _likeliest_counter(keys: Collection[str]) -> str | None:
    """`frame` and `episode_idx` may count steps, but `episode_reward` and `batch_size` do not."""
    counts = [key for key in keys if not (measures_learning(key) or is_machine_quantity(key))]
    for unit in _COUNTED:
        for key in counts:
            if re.search(rf"(?<!per_){unit}(e?s)?(_?(idx|id|num|number|count))?$", fold(key)):
                return key
    return None


def bad_step_error(path: Path, where: str, key: str, value: Any) -> SourceError:
    # We take the epoch as the step only as a last resort. If it is fractional, there is no step.
    return (NoMetricsError if fold(key) == "epoch" else SourceError)(
        Advice(
            f"{path}, {where}: {key!r} is {value!r:.60}, but steps are whole numbers. "
            "Mend it, or name what counts steps with ",
            Setting.STEP_KEY,
            ".",
        )
    )


def flatten(row: Row, path: Path, prefix: str = "", depth: int = 0) -> Row:
    """{"train": {"loss": 1}} becomes {"train/loss": 1}. W&B media, marked `_type`, stay whole."""
    if dict not in map(type, row.values()):
        return {prefix + key: value for key, value in row.items()} if prefix else row
    if depth >= MAX_DEPTH:
        raise SourceError(f"{path} nests values over {MAX_DEPTH} deep. Log flatter rows.")
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if type(value) is dict and "_type" not in value:
            flat.update(flatten(value, path, f"{prefix}{key}/", depth + 1))
        else:
            flat[prefix + key] = value
    return flat


def record_rows(path: Path, rows: Iterable[tuple[int, Row]], unit: str, recorder: Recorder) -> None:
    """Each row comes with its position, which messages give in `unit`s."""
    flat = ((position, flatten(row, path)) for position, row in rows)
    keys: dict[str, Any] = {}
    stepless = 0
    while head := list(islice(flat, _ROWS_TO_FIND_STEP)):
        for _, row in head:
            keys.update(row)
        if step_key := find_step_key(keys, recorder.step_key):
            break
        stepless += len(head)
    else:
        if keys:
            raise no_step_error(path, keys, recorder.step_key)
        return
    _note_other_counter(keys, step_key, recorder)
    if recorder.step_key is None and fold(step_key) == "epoch":
        recorder.doubt = Doubt.LOOSE_SHAPE
    stepless += _record(path, chain(head, flat), unit, step_key, find_long_form(keys), recorder)
    if stepless and not recorder.tracks and keys[step_key] is None:
        raise no_step_error(path, keys.keys() - {step_key}, None)
    if stepless:
        rows_have = "1 row has" if stepless == 1 else f"{stepless} rows have"
        recorder.notes.append(f"In {path.name}, {rows_have} no {step_key!r} and went unread.")


def refuse_several_runs(path: Path, columns: Mapping[str, Sequence[Any]], step_key: str) -> None:
    for name, cells in columns.items():
        if fold(name) in _RUN_KEYS and name != step_key:
            pairs = zip(columns[step_key], cells, strict=True)
            logged = {
                (str(s), str(run)) for s, run in pairs if s not in _EMPTY and run not in _EMPTY
            }
            if max(Counter(step for step, _ in logged).values(), default=0) > 1:
                runs = dict.fromkeys(f"{str(run)!r:.40}" for run in cells if run not in _EMPTY)
                raise SourceError(
                    f"{path} holds several runs, by its column {name!r}: {listed(list(runs))}. "
                    "Keep the rows of one."
                )


def record_columns(
    path: Path,
    positions: Sequence[int],
    columns: Mapping[str, Sequence[Any]],
    step_key: str,
    recorder: Recorder,
) -> None:
    """A table that is sorted by falling step is not a run that restarted on every row."""
    steps = pairwise(map(whole_step, columns[step_key]))
    is_newest_first = all(a is not None and b is not None and a > b for a, b in steps)
    order = reversed if is_newest_first and len(positions) > 2 else iter
    cells = zip(*map(order, columns.values()), strict=True)
    rows = (dict(zip(columns, row, strict=True)) for row in cells)
    record_rows(path, zip(order(positions), rows, strict=True), "row", recorder)


def record_cut_row(
    path: Path, where: str, row: Row, recorder: Recorder, may_be_whole: bool = False
) -> None:
    """`row` holds what can be read of a record that the file ends in the middle of."""
    flat = flatten(row, path)
    step = whole_step(flat.get(find_step_key(flat, recorder.step_key) or ""))
    if (long_form := find_long_form(flat)) and isinstance(name := flat[long_form[0]], str):
        flat = dict.fromkeys(recorder.tracks) | {name: flat[long_form[1]]}
    values = {name: number(value) for name, value in flat.items()}
    recorder.cut_off(path, where, step, values, may_be_whole)


def _note_other_counter(latest: Row, step_key: str, recorder: Recorder) -> None:
    if step_key == "_step" and recorder.step_key is None:
        recorder.counts_log_calls = True
        own = find_step_key(latest.keys() - {step_key, "epoch"}, None)
        if own and latest[own] != latest[step_key]:
            recorder.notes.append(
                f"Steps are W&B's '_step'. To count by {own!r} instead, make it the step key."
            )


def _record(
    path: Path,
    rows: Iterable[tuple[int, Row]],
    unit: str,
    step_key: str,
    long_form: tuple[str, str] | None,
    recorder: Recorder,
) -> int:
    """Returns how many rows held numbers but no step."""
    stepless = 0
    turns: list[str] = []
    for position, row in rows:
        logged_step = row.get(step_key)
        if logged_step is None:
            stepless += any(number(value) is not None for value in row.values())
            continue
        if (step := whole_step(logged_step)) is None:
            raise bad_step_error(path, f"{unit} {position}", step_key, logged_step)
        if long_form and isinstance(name := row.get(long_form[0]), str) and long_form[1] in row:
            row = {name: row[long_form[1]]}
            if turns[-1:] != [name]:
                turns.append(name)
        points = []
        for name, value in row.items():
            if type(value) is not float and (value := number(value)) is None:
                recorder.passed_over.add(name)
            elif name != step_key:
                points.append((name, value))
        recorder.add(step, points)
    if len(turns) == len(set(turns)):
        recorder.apart.update(turns)  # Sorted by metric, not by time.
    return stepless
