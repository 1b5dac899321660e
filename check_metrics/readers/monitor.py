"""Stable-Baselines3's monitor.csv: a row for each episode, with its return, length and end time.

An episode's step is the sum of the lengths so far. As in its `load_results`, the files of a
run's several environments are merged in order of time.
"""

import csv
import json
import re
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_rows
from check_metrics.readers.text import open_text, parse_json, read_whole
from check_metrics.readers.values import number, whole_step

_OPENING = re.compile(r'\s*+(?:"?#.*+\s++)*+"?r"? *+([,;\t|]) *+"?l"? *+\1 *+"?t"?(?!\w)', re.I)


def is_monitor(path: Path) -> bool:
    with open_text(path) as file:
        return bool(_OPENING.match(file.read(10_000)))


def read(path: Path, recorder: Recorder) -> None:
    read_run(path.parent, [path], recorder)


def read_run(folder: Path, paths: list[Path], recorder: Recorder) -> None:
    recorder.note_unused_step_key("Monitor files")
    episodes = [episode for path in paths for episode in _episodes(path, recorder)]
    if len(paths) > 1:
        episodes.sort(key=itemgetter(0))
    step, rows = 0, []
    for index, (_, length, row) in enumerate(episodes, 1):
        step += length
        rows.append((index, {**row, "step": step}))
    record_rows(paths[0], rows, "episode", recorder)


def _episodes(path: Path, recorder: Recorder) -> list[tuple[float, int, Row]]:
    """Each episode's end time, length and row."""
    text = read_whole(path).rstrip("\0")
    if not text.strip():
        return []
    if not (opening := _OPENING.match(text)):
        raise SourceError(f"{path} is no monitor file: its header does not start with r,l,t.")
    started, names, episodes = 0.0, None, list[tuple[float, int, Row]]()
    lines = text.split("\n")
    for line, written in enumerate(lines, 1):
        if names is None and written.startswith(("#", '"#')):
            with suppress(json.JSONDecodeError, AttributeError):
                started = number(parse_json(written[1:]).get("t_start")) or 0.0
        elif written.strip(opening[1] + " "):
            cells = _cells(written, opening[1])
            names = names or ["r", "l", "t", *cells[3:]]
            if [cell.lower() for cell in cells[:3]] == names[:3] or written.startswith("#{"):
                continue
            row = dict(zip(names, cells, strict=False))
            length, ended = whole_step(row.get("l")), number(row.get("t"))
            if length and length > 0 and ended is not None and number(row["r"]) is not None:
                episodes.append((started + ended, length, row))
            elif line == len(lines):
                recorder.cut_off(path, f"line {line}")
            else:
                raise SourceError(
                    f"{path}, line {line} is {written!r:.60}, where an episode's return, length "
                    "and time belong. Mend or remove that line."
                )
    return episodes


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        return []
    return [cell.replace(",", ".") for cell in cells] if delimiter == ";" else cells
