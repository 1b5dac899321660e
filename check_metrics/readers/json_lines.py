"""JSON lines: flat or nested rows, verl's file logger, W&B's history, miles' gate records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_cut_row, record_rows
from check_metrics.readers.text import MAX_LINE, open_text, parse_json
from check_metrics.readers.values import number, whole_step

_GATE_OPENING = re.compile(r'\s*\{"metric": ?"[^"]*", ?"series": ?\[(?:\[(\d{1,18}))?')


def read(path: Path, recorder: Recorder) -> None:
    record_rows(path, _rows(path, recorder), "line", recorder)


def _rows(path: Path, recorder: Recorder) -> Iterator[tuple[int, Row]]:
    for line, row in _objects(path, recorder):
        if isinstance(row.get("metric"), str) and isinstance(row.get("series"), list):
            _record_gate_series(row["metric"], row["series"], f"{path}, line {line}", recorder)
        else:
            yield line, _unwrapped(row)


def _unwrapped(row: dict[str, Any]) -> Row:
    """verl's file logger keeps a row's metrics under "data", and SwanLab its step as "index"."""
    if "create_time" in row and {"index", "data"} <= row.keys():
        return {"step": row["index"], "data": row["data"]}
    if row.keys() == {"step", "data"} and isinstance(row["data"], dict):
        return {**row["data"], "step": row["step"]}
    return row


def _objects(path: Path, recorder: Recorder) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_text(path) as file:
        lines = iter(partial(file.readline, MAX_LINE), "")
        for line, raw in enumerate(lines, 1):
            if len(raw) == MAX_LINE:
                raise SourceError(
                    f"{path}, line {line} is over {MAX_LINE >> 20} MiB. Write one step a line."
                )
            # Joined files carry a byte-order mark each, and a crash can leave NULs at the end.
            if not (text := raw.strip("\ufeff\0 \t\n")):
                continue
            try:
                row = parse_json(text)
            except json.JSONDecodeError as error:
                # Without a newline this was the end when read, even if the file has since grown.
                is_last = not raw.endswith("\n") or not any(rest.strip() for rest in lines)
                if is_last and _stops_short(text, error):
                    record_cut_row(path, f"line {line}", _readable_part(text), recorder)
                    return
                raise SourceError(
                    f"{path}, line {line}, column {error.colno} is not JSON ({error.msg}): "
                    f"{text!r:.60}. Mend or remove that line."
                ) from None
            if not isinstance(row, dict):
                raise SourceError(
                    f"{path}, line {line} is {text!r:.60}, but each line must be an object, "
                    'as in {"step": 1, "reward": 0.5}.'
                )
            yield line, row


def _stops_short(text: str, error: json.JSONDecodeError) -> bool:
    """A line that was closed, and is wrong before its end, was not cut off."""
    ran_out = error.pos >= len(text) or error.msg.startswith("Unterminated")
    return text.startswith("{") and error.msg != "Extra data" and (ran_out or text[-1] != "}")


def _readable_part(text: str) -> Row:
    """The members of a cut-off object: all of them if it can be closed, or all but the last."""
    for part in (text, text.rpartition(",")[0]):
        with suppress(json.JSONDecodeError):
            return _unwrapped(parse_json(part + "}" * (part.count("{") - part.count("}"))))
    return {}


def first_gate_step(path: Path) -> int | None:
    """Where a miles gate record starts. None if the file is something else."""
    if path.suffix != ".jsonl":
        return None
    with open_text(path) as file:
        opening = _GATE_OPENING.match(file.read(1000))
    return int(opening[1] or 0) if opening else None


def _record_gate_series(name: str, series: list[Any], where: str, recorder: Recorder) -> None:
    recorder.apart.add(name)
    for pair in series:
        if not isinstance(pair, list) or len(pair) != 2 or (step := whole_step(pair[0])) is None:
            raise SourceError(
                f"{where}: {name!r} holds {pair!r:.60}, where a [step, value] pair belongs. "
                "Have the trainer log a step with it, or read its TensorBoard folder."
            )
        if (value := number(pair[1])) is not None:
            recorder.add(step, [(name, value)])
