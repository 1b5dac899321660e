"""Columns of numbers between spaces, the first of them the step: torchtitan's golden losses.

A comment such as `# step loss grad_norm` names them. Without one, two columns are step and loss.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Doubt, Recorder
from check_metrics.readers.rows import Row, find_step_key, record_cut_row, record_rows
from check_metrics.readers.text import NoMetricsError, read_whole
from check_metrics.readers.values import looks_cut, number

_LINES_TO_TELL = 20


def are_columns(head: str) -> bool:
    lines = (line.split() for line in head.split("\n", _LINES_TO_TELL)[:_LINES_TO_TELL])
    rows = [cells for cells in lines if cells and not cells[0].startswith("#")]
    if rows and _is_header(rows[0]):
        del rows[0]
    return bool(rows) and len(rows[0]) > 1 and all(map(_is_row, rows[:-1] or rows))


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and find_step_key(cells[:1], None) is not None


def _is_row(cells: list[str]) -> bool:
    return cells[0].isdecimal() and all(number(cell) is not None for cell in cells)


def read(path: Path, recorder: Recorder) -> None:
    recorder.doubt = Doubt.LOOSE_SHAPE
    record_rows(path, _rows(path, recorder), "line", recorder)


def _rows(path: Path, recorder: Recorder) -> Iterator[tuple[int, Row]]:
    lines = read_whole(path).rstrip("\0").split("\n")
    names: list[str] = []
    above: list[str] = []
    for line, text in enumerate(lines, 1):
        cells = re.sub(r"^\s*#", "", text).split()
        if _is_header(cells) and not above:
            names = cells
        elif cells and not text.lstrip().startswith("#"):
            if not names and len(cells) != 2:
                raise NoMetricsError(
                    f"{path} has {len(cells)} columns and no names for them. "
                    "Add a first line such as: # step loss grad_norm"
                )
            names = names or ["step", "loss"]
            row = dict(zip(names, cells, strict=False))
            is_whole = len(cells) == len(names) and _is_row(cells)
            if line == len(lines) and (not is_whole or looks_cut(cells[-1], above[-50:])):
                record_cut_row(path, f"line {line}", row, recorder, is_whole)
            elif is_whole:
                above.append(cells[-1])
                yield line, row
            else:
                raise SourceError(
                    f"{path}, line {line} is {text!r:.60}, where {len(names)} numbers belong. "
                    "Mend or remove that line."
                )
