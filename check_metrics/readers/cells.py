"""The numbers in a table's cells, as spreadsheets of any country save them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.values import number

Cells = list[str]

_ABSENT = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "none", "null", "na", "n/a", "#n/a", "<na>"}
_TRUTH = {"true": 1.0, "false": 0.0}
_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})


def _numeral(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d*+|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})++"
    return re.compile(rf"[-+]?(?=\D?\d)(?:{whole})(?:[{mark}]\d*+)?(?:[eE][-+]?\d++)?", re.ASCII)


_NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}


def decimal_mark(columns: Iterable[Cells], delimiter: str) -> str | None:
    """The table's decimal mark. None if it cannot be told, so that 1,234 has two readings."""
    marks: set[str] = set()
    has_commas = False
    columns = list(columns)
    for cell in {cell for cells in columns for cell in cells if "," in cell}:
        readings = _readings(cell)
        has_commas |= bool(readings)
        marks |= readings.keys() if len(readings) == 1 else set()
    if not has_commas:
        return "."
    if any(_readings(cell).keys() == {"."} for cells in columns for cell in cells if "." in cell):
        marks.add(".")
    if not marks and delimiter == ";":
        return ","
    return marks.pop() if len(marks) == 1 else None


def column_numbers(
    path: Path, name: str, cells: Cells, rows: Sequence[int], mark: str | None
) -> list[float | None]:
    """None stands for an empty cell, and for every cell of a column of text."""
    if mark == "." and "_" not in "".join(cells):
        try:
            return [float(cell) if cell else None for cell in cells]
        except ValueError:
            pass
    values: list[float | None] = []
    unread: list[tuple[int, str]] = []
    ambiguous = None
    for row, cell in zip(rows, cells, strict=True):
        readings = _readings(cell)
        if mark is None and len(set(readings.values())) > 1:
            ambiguous = ambiguous or (row, cell, readings)
        value = readings.get(mark or ".", next(iter(readings.values()), None))
        if value is None:
            value = _TRUTH.get(cell.lower(), number(cell))
        if value is None and cell.lower() not in _ABSENT:
            unread.append((row, cell))
        values.append(value)
    if len(unread) > len(values) - values.count(None):
        return [None] * len(cells)
    if unread:
        raise SourceError(
            f"{path}, row {unread[0][0]}: {name!r} is {unread[0][1]!r:.60}, in a column of "
            "numbers. Write a plain number there, or leave the cell empty."
        )
    if ambiguous:
        row, cell, readings = ambiguous
        raise SourceError(
            f"{path}, row {row}: {name!r} is {cell!r}, which could be {readings['.']:g} or "
            f"{readings[',']:g}. Save the table with decimal points and no thousands separators."
        )
    return values


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes a number of it."""
    cell = cell.translate(_SPELLING)
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(mark, "."))
        for mark, numeral in _NUMERALS.items()
        if numeral.fullmatch(cell)
    }
