"""Finds the few lines of a large log that are worth parsing, and reads the numbers in them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from check_metrics.readers.values import number

BLOCK_BYTES = 2**20
COLOUR = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")

# As in 1,234 and 1.2E+01, and nan and inf as Python and C print them.
NON_FINITE = r"(?i:nan|inf(?:inity)?)(?![A-Za-z_])"
NUMERAL = r"(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++|(?=\.\d))(?:\.\d*+)?(?:[eE][-+]?\d++)?"
_PRINTED = re.compile(
    rf"(?:\w++(?:\.\w++)*+\()?[\['\" ]*+([-+]?(?:{NUMERAL}|{NON_FINITE}))(?![:.,-]?\d)"
)


class Line(NamedTuple):
    number: int
    text: str
    is_ended: bool


def blocks(path: Path) -> Iterator[bytes]:
    """The file in pieces that end where a line does, unless the line is over 4 MiB."""
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block + file.readline(4 * BLOCK_BYTES)


def decoded(raw: bytes) -> str:
    return raw.decode("utf-8", "replace").removeprefix("\ufeff").replace("\xa0", " ")


def lines_with(path: Path, words: Sequence[bytes]) -> Iterator[Line]:
    """The lines that hold one of these words, in any letter case, without their colours."""
    line = 1
    for block in blocks(path):
        # A return ends a line too, but lines are numbered as an editor or grep numbers them.
        flat = block.replace(b"\r", b"\n").lower()
        ends: dict[int, int] = {}
        for word in words:
            end = 0
            while (found := flat.find(word, end)) >= 0:
                end = flat.find(b"\n", found)
                end = len(flat) if end < 0 else end
                ends[flat.rfind(b"\n", 0, found) + 1] = end
        counted = 0
        for start, end in sorted(ends.items()):
            line += block.count(b"\n", counted, start)
            counted = start
            text = COLOUR.sub("", decoded(block[start:end]))
            yield Line(line, text.rstrip("\0 \t"), end < len(flat))
        line += block.count(b"\n", counted)


def printed_number(text: str) -> float | None:
    """The number that a text starts with, whatever unit or punctuation follows it."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if (plain := number(text)) is not None:
        return plain
    found = _PRINTED.match(text)
    return float(found[1].replace(",", "")) if found else None
