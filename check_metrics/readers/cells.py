"""The numbers in a table's cells, as spreadsheets of any country save them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.values import number

Cells = list[str]

_ABSENT = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "none", "null", "na", "n/a", "#n/a", "<na>"}
_TRUTH = {"true": 1.0, "false": 0.0}
_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", "\u2019": "'"})
_SHAPE = str.maketrans("23456789", "11111111")
_LONG_DIGITS = re.compile(r"\d{4,}")
_ACCOUNTANTS_MINUS = re.compile(r"^(?:\(([\d.,]++)\)|([\d.,]++)-)$")


def _numeral(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d*+|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})++"
    return re.compile(rf"[-+]?(?=\D?\d)(?:{whole})(?:[{mark}]\d*+)?(?:[eE][-+]?\d++)?", re.ASCII)


_NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}


def decimal_mark(columns: Iterable[Cells], delimiter: str) -> str | None:
    """The table's decimal mark. None if it cannot be told, so that 1,234 has two readings."""
    columns = list(columns)
    with_comma = _possible_marks(columns, ",")
    if not with_comma and delimiter != ";":
        return "."
    marks = {each for each in with_comma | _possible_marks(columns, ".") if len(each) == 1}
    if not marks and with_comma and delimiter == ";":
        return ","
    return marks.pop() if len(marks) == 1 else None


def _possible_marks(columns: list[Cells], sign: str) -> set[str]:
    """Of each number that holds `sign`, the marks that it could have: ".", "," or both."""
    # Cells that differ only in their digits say the same, and there are few such shapes.
    texts = {cell.translate(_SHAPE) for cells in columns for cell in cells if sign in cell}
    shapes = {_LONG_DIGITS.sub("1111", text) for text in texts}
    return {"".join(_readings(shape)) for shape in shapes} - {""}


def column_numbers(
    path: Path, name: str, cells: Cells, rows: Sequence[int], mark: str | None
) -> list[float | None]:
    """None stands for an empty cell, and for every cell of a column of text."""
    joined = "".join(cells)
    if mark and "_" not in joined and (mark == "." or "." not in joined):
        with suppress(ValueError):
            return [float(cell.replace(mark, ".")) if cell else None for cell in cells]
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
    cell = unicodedata.normalize("NFKC", cell).translate(_SPELLING)
    cell = _ACCOUNTANTS_MINUS.sub(r"-\1\2", cell)
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(mark, "."))
        for mark, numeral in _NUMERALS.items()
        if numeral.fullmatch(cell)
    }
