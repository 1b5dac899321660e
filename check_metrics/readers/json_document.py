"""One JSON value: our history, a trainer_state.json, Megatron-LM's golden values, rows or lists."""

import json
import math
from pathlib import Path
from typing import Any

from check_metrics.errors import Advice, Setting, SourceError
from check_metrics.history import History
from check_metrics.readers.recorder import Doubt, Recorder
from check_metrics.readers.runs import listed
from check_metrics.readers.text import NoMetricsError, parse_json, read_whole
from check_metrics.readers.values import number, whole_step


def read(path: Path, recorder: Recorder) -> None:
    document = _parse(path, recorder)
    if isinstance(document, dict):
        if isinstance(document.get("log_history"), list):
            document = document["log_history"]
        elif rows := _columns_as_rows(document, recorder.step_key):
            document = rows
    elif isinstance(document, list) and all(type(r) is list and len(r) == 3 for r in document):
        # TensorBoard's JSON export. Its CSV export gives the three these names.
        document = [dict(zip(("Wall time", "Step", "Value"), r, strict=True)) for r in document]
    elif _is_bare_list(document):
        # AReaL's golden values are such a list, in a file named like ref_losses_fsdp.json.
        document = {"loss" if "loss" in path.stem.lower() else "value": document}
    if isinstance(document, list) and all(isinstance(row, dict) for row in document):
        from check_metrics.readers.rows import record_rows

        record_rows(path, enumerate(document, 1), "row", recorder)
        return
    recorder.note_unused_step_key("JSON histories")
    try:
        if isinstance(document, dict):
            document = _with_lists_numbered(document, recorder)
            document = {name: _series(name, logged) for name, logged in document.items()}
        recorder.settled.update(History(document))
    except SourceError as error:
        raise NoMetricsError(f"{path}: {error}") from None


def _parse(path: Path, recorder: Recorder) -> Any:
    text = read_whole(path)

    def noting_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            members |= {key: value for key, value in pairs if not math.isfinite(number(value) or 0)}
            # By repr, under which NaN equals NaN.
            last = {key: repr(value) for key, value in members.items()}
            for key in [key for key, value in pairs if repr(value) != last[key]][:1]:
                is_finite = math.isfinite(number(members[key]) or 0)
                used = "the later one" if is_finite else members[key]
                recorder.notes.append(f"{key!r} has two values, and {used} is used.")
        return members

    try:
        return parse_json(text, object_pairs_hook=noting_repeats) if text.strip() else {}
    except json.JSONDecodeError as error:
        fix: str = "Mend it there, or write it again."
        if error.msg == "Extra data":
            fix = Advice("If each line is a row, use ", Setting.FORMAT, " jsonl.")
        elif not text.lstrip().startswith(("{", "[")):
            fix = Advice(
                "Remove what precedes the JSON, or name the format with ", Setting.FORMAT, "."
            )
        elif not text.rstrip().endswith(("}", "]")) or error.pos >= len(text.rstrip()):
            fix = "The file looks cut off: write it again."
        fault = f"{path}, line {error.lineno}, column {error.colno} is not JSON ({error.msg}). "
        raise SourceError(Advice(fault, fix)) from None


def _columns_as_rows(document: dict[str, Any], step_key: str | None) -> list[dict[str, Any]]:
    """{"step": [1, 2], "loss": [0.5, 0.4]}, if every list is as long as the steps."""
    columns = {name: values for name, values in document.items() if isinstance(values, list)}
    if len(set(map(len, columns.values()))) != 1:
        return []
    from check_metrics.readers.rows import find_step_key

    if not find_step_key(columns, step_key):
        return []
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_bare_list(logged: Any) -> bool:
    return isinstance(logged, list) and any(number(value) is not None for value in logged)


def _with_lists_numbered(document: dict[str, Any], recorder: Recorder) -> dict[str, Any]:
    lists = {name: logged for name, logged in document.items() if _is_bare_list(logged)}
    if not lists:
        return document
    from check_metrics.readers.rows import find_step_key

    if step_key := find_step_key(lists, recorder.step_key):
        raise SourceError(f"Its lists are not all as long as {step_key!r}. Pad them with null.")
    recorder.doubt = Doubt.NO_STEPS
    names = listed([f"{name!r:.60}" for name in lists])
    recorder.notes.append(f"The values of {names} have no steps, so they are numbered from 1.")
    return document | {name: dict(enumerate(values, 1)) for name, values in lists.items()}


def _series(name: str, logged: Any) -> Any:
    """Megatron-LM keys its values by step. Older files list them, from a start at an interval."""
    if not isinstance(logged, dict):
        return logged
    if not {"values", "start_step"} <= logged.keys():
        if logged and all(number(key) is None for key in logged):
            raise SourceError(
                f"{name!r} has no step numbers: its first key is {next(iter(logged))!r:.60}. A "
                'history looks like {"train/reward": {"1": 0.31, "2": 0.35}}.'
            )
        return logged
    values = logged["values"]
    if not isinstance(values, list):
        return values
    start, interval = whole_step(logged["start_step"]), whole_step(logged.get("step_interval"))
    if start is None or interval is None or interval < 1:
        raise SourceError(f"{name!r} lists values, so it needs a start_step and a step_interval.")
    return {start + index * interval: value for index, value in enumerate(values)}
