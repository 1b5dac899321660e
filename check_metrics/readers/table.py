"""CSV and TSV: plain tables, Lightning's sparse rows, and W&B's and TensorBoard's exports."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from check_metrics.errors import SourceError
from check_metrics.readers.cells import Cells, column_numbers, decimal_mark
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import (
    DELIMITERS,
    Header,
    find_header,
    find_long_form,
    no_step_error,
    record_columns,
    record_cut_row,
    refuse_several_runs,
)
from check_metrics.readers.text import read_whole
from check_metrics.readers.values import looks_cut

# pandas pads a short row with empty cells. This mark, put after each row, shows where it ended.
_ROW_END = "\x01"
_SPARE_COLUMNS = 16
_QUANTITY = re.compile(r"[-+]?[\d.,]++ ?(%|[A-Za-z/]{1,5})")

# Each row's number in the file, and its cells.
Rows = dict[int, list[str]]


def read(path: Path, recorder: Recorder) -> None:
    text = read_whole(path).rstrip("\0")
    if not text.strip():
        return
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SourceError(f"{path}, line {line} holds binary data. Mend or remove that line.")
    header = find_header(text, recorder.step_key)
    if header is None:
        raise no_step_error(path, _likely_names(text), recorder.step_key)
    rows, cut = _rows(path, text, header)
    columns = _columns(path, header, rows)
    refuse_several_runs(path, columns, header.step_key)
    mark = decimal_mark(columns.values(), header.delimiter)
    values = _numeric_columns(path, header, list(rows), columns, mark)
    record_columns(path, list(rows), values, header.step_key, recorder)
    for where, cells in cut.items():
        may_be_whole = len(cells) == len(header.names) and not text.endswith("\n")
        # A number that stops at its decimal mark, or before it starts, says nothing.
        known = cells if cells and cells[-1][-1:].isalnum() else cells[:-1]
        spelled = (cell.replace(mark or ".", ".") for cell in known)
        row = dict(zip(header.names, spelled, strict=False))
        record_cut_row(path, where, row, recorder, may_be_whole)
    for name, cells in columns.items():
        if name not in recorder.tracks and _QUANTITY.fullmatch(next(filter(None, cells), "")):
            recorder.notes.append(f"{name!r} was passed over, since its numbers have a unit.")


def _likely_names(text: str) -> list[str]:
    lines = text.lstrip().split("\n", 10)[:10]
    widest = max((line.split(mark) for line in lines for mark in DELIMITERS), key=len)
    return [name.strip('" ') for name in widest]


def _rows(path: Path, text: str, header: Header) -> tuple[Rows, dict[str, Cells]]:
    """The whole rows, and the cells of any that was cut off, by its place."""
    cut: dict[str, Cells] = {}
    body = text.split("\n", header.line - 1)[-1]
    whole, _, unended = body.rpartition("\n")
    if whole and unended.count('"') % 2 and not whole.count('"') % 2:
        cut["its last line"] = []
        body, unended = whole, ""
    width = len(header.names)
    rows: Rows = {}
    for number, cells in enumerate(_split(path, body, header), header.line):
        if any(cells[width:]):
            raise _too_wide_error(path, number, header)
        is_header = cells[:width] == header.names or number == header.line
        if any(cells) and not is_header and not cells[0].startswith("#"):
            rows[number] = cells[:width]
    if rows and unended.strip() and _last_row_is_cut(rows, width):
        number, cells = rows.popitem()
        cut[f"row {number}"] = cells
    short = [number for number, cells in rows.items() if len(cells) < width]
    if short and not _is_trimmed(rows, width):
        if short != [next(reversed(rows))]:
            raise SourceError(
                f"{path}, row {short[0]} has {len(rows[short[0]])} of the header's {width} cells. "
                "Mend or remove that row."
            )
        cut[f"row {short[0]}"] = rows.pop(short[0])
    return rows, cut


def _split(path: Path, body: str, header: Header) -> Iterator[list[str]]:
    ending = f"{header.delimiter}{_ROW_END}\n"
    marked = (body.replace(_ROW_END, "") + "\n").replace("\n", ending)
    try:
        frame = pd.read_csv(
            io.StringIO(marked),
            sep=header.delimiter,
            names=range(len(header.names) + _SPARE_COLUMNS),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if wide := re.search(r"fields in line (\d+)", str(error)):
            raise _too_wide_error(path, header.line - 1 + int(wide[1]), header) from None
        quote = re.search(r"starting at row (\d+)", str(error))
        raise SourceError(
            f"{path}, row {header.line + int(quote[1] if quote else 0)} opens a quotation that "
            "never closes. Mend or remove that row."
        ) from None
    for cells in frame.to_numpy().tolist():
        yield [cell.strip() for cell in cells[: cells.index(_ROW_END)]]


def _too_wide_error(path: Path, row: int, header: Header) -> SourceError:
    hint = " If it has decimal commas, save the table with semicolons." * (header.delimiter == ",")
    return SourceError(
        f"{path}, row {row} has more cells than the header's {len(header.names)}. "
        f"Mend or remove that row.{hint}"
    )


def _is_trimmed(rows: Rows, width: int) -> bool:
    """Whether its writer leaves off empty last cells: no row ends in one, and several are short."""
    if any(not cells[-1] for cells in rows.values()):
        return False
    return sum(len(cells) < width for cells in rows.values()) > 1


def _last_row_is_cut(rows: Rows, width: int) -> bool:
    """Editors also save tables without a last newline, so that alone proves nothing."""
    *earlier, last = list(rows.values())[-50:]
    column = len(last) - 1
    above = [cells[column] for cells in earlier if len(cells) > column and cells[column]]
    if not last[-1]:
        return len(above) == len(earlier) > 0
    if len(last) < width and all(len(cells) != len(last) for cells in earlier):
        return True
    return looks_cut(last[-1], above)


def _columns(path: Path, header: Header, rows: Rows) -> dict[str, Cells]:
    columns: dict[str, Cells] = {}
    for index, name in enumerate(header.names):
        cells = [row[index] if index < len(row) else "" for row in rows.values()]
        if name and columns.setdefault(name, cells) != cells:
            raise SourceError(f"{path} has two different columns named {name!r}. Rename one.")
    return columns


def _numeric_columns(
    path: Path, header: Header, numbers: list[int], columns: dict[str, Cells], mark: str | None
) -> dict[str, list[Any]]:
    long_form = find_long_form(columns)
    values: dict[str, list[Any]] = {}
    for name, cells in columns.items():
        if name == header.step_key:
            # Plain digits stay text, since a float would round the largest steps.
            parsed = column_numbers(path, name, cells, numbers, mark)
            values[name] = [
                cell if cell.isdecimal() or (value is None and cell) else value
                for cell, value in zip(cells, parsed, strict=True)
            ]
        elif long_form and name == long_form[0]:
            values[name] = cells
        else:
            values[name] = column_numbers(path, name, cells, numbers, mark)
    return values
