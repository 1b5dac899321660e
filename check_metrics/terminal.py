"""A verdict as lines for the terminal. They are laid out here, since Rich is slow to import."""

import io
import os
import re
import sys
from collections.abc import Iterator
from itertools import zip_longest

from check_metrics.english import counted
from check_metrics.verdict import CheckResult, Reading, Status, Verdict

# A line is a list of texts, each with its style.
Span = tuple[str, str]

STYLES: dict[Status, str] = {
    "pass": "bold green",
    "fail": "bold red",
    "incomplete": "bold yellow",
    "suspect": "bold magenta",
}
# Log viewers scroll sideways, so a check stays on one line there and can be searched for.
LOG_WIDTH = 300
MIN_CHECK_WIDTH = 12
_GAP = 2
_HEADINGS = ("Status", "Check", "Value", "Margin", "Steps", "Points")
_ANSI = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "magenta": "35"}


def escaped(text: str) -> str:
    """Users' text, with no control characters for the terminal."""
    if text.isprintable():
        return text
    control = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(control, lambda found: ascii(found[0])[1:-1], text)


def tolerate_any_locale() -> None:
    """A name that the terminal's encoding lacks is escaped, so that the verdict still prints."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def write_verdict(verdict: Verdict, width: int | None) -> None:
    """Prints to standard output, in colour on a terminal, with NO_COLOR and FORCE_COLOR heeded."""
    is_terminal = sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    if width is None and is_terminal:
        import shutil

        width = shutil.get_terminal_size().columns
    in_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for line in verdict_lines(verdict, width or LOG_WIDTH):
        print("".join(_coloured(*span) if in_colour else span[0] for span in line))


def _coloured(text: str, style: str) -> str:
    codes = ";".join(_ANSI[word] for word in style.split())
    return f"\x1b[{codes}m{text}\x1b[0m" if codes else text


def verdict_lines(verdict: Verdict, width: int) -> Iterator[list[Span]]:
    """The table is wrapped to the width. The lines below it are left to the terminal."""
    if verdict.checks:
        yield from _table(verdict.checks, width)
    yield from ([(escaped(f"Note: {note}"), "dim")] for note in verdict.notes)
    yield from ([(escaped(problem), "yellow")] for problem in verdict.problems)
    gating = [result for result in verdict.checks if not result.advisory]
    held = sum(result.status == "pass" for result in gating)
    tally = f": {held} of {counted(len(gating), 'check')} held"
    caveat = ", but the run lacks evidence." if verdict.problems and held else "."
    rate = ""
    if verdict.false_alarm and any(result.baseline for result in gating):
        rate = f" Baseline checks ran at a false-alarm rate of {100 * verdict.false_alarm:.2g}%."
    yield [(verdict.status.upper(), STYLES[verdict.status]), (tally + caveat + rate, "")]


def _table(results: tuple[CheckResult, ...], width: int) -> Iterator[list[Span]]:
    """A result's message runs across the columns below its row."""
    rows = [[(heading, "bold") for heading in _HEADINGS], *map(_cells, results)]
    widths = [
        max(_cell_width(line) for text, _ in column for line in text.split("\n"))
        for column in zip(*rows, strict=True)
    ]
    others = sum(widths) - widths[1] + _GAP * (len(widths) - 1)
    widths[1] = max(min(widths[1], width - others), MIN_CHECK_WIDTH)
    indent = " " * (widths[0] + _GAP)
    for row, message in zip(rows, ["", *(result.message for result in results)], strict=True):
        cells = [_wrapped(text, room) for (text, _), room in zip(row, widths, strict=True)]
        for texts in zip_longest(*cells, fillvalue=""):
            line = []
            for column, text in enumerate(texts):
                padding = " " * (widths[column] - _cell_width(text))
                padded = padding + text if column > 1 else text + padding
                line.append((" " * _GAP * bool(column) + padded, row[column][1]))
            yield line
        if message:
            room = sys.maxsize if width == LOG_WIDTH else max(width - len(indent), MIN_CHECK_WIDTH)
            yield from ([(indent + text, "dim")] for text in _wrapped(escaped(message), room))


def _cells(result: CheckResult) -> list[Span]:
    label = result.status.upper(), STYLES[result.status]
    texts = [
        escaped(result.check + " (advisory)" * result.advisory).expandtabs(),
        "-" if result.value is None else f"{result.value:.6g}",
        "-" if result.margin is None else f"{result.margin:+.3g}",
        "\n".join(map(_steps, result.readings)) or "-",
        "\n".join(str(reading.points) for reading in result.readings) or "-",
    ]
    return [(f"({result.status})", "dim") if result.advisory else label, *((t, "") for t in texts)]


def _steps(reading: Reading) -> str:
    if reading.first_step == reading.last_step:
        return "-" if reading.first_step is None else str(reading.first_step)
    return f"{reading.first_step}-{reading.last_step}"


def _wrapped(text: str, room: int) -> list[str]:
    lines = text.split("\n")
    if all(_cell_width(line) <= room for line in lines):
        return lines
    import textwrap

    # Where there are wide characters, allow two cells for each character.
    chars = room if _cell_width(text) == len(text) else room // 2
    return [part for line in lines for part in textwrap.wrap(line, chars, break_on_hyphens=False)]


def _cell_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
