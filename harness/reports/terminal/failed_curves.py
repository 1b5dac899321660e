"""A small curve for a failed check, in the terminal."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from plotille import Canvas
from rich.console import Console

from check_metrics.table import say
from harness.runs.curves.figures import figure_of
from harness.runs.curves.sketch import Mark, Sketch
from harness.runs.record import RunRecord

ROWS = 6
MAX_COLUMNS = 60
_MIN_COLUMNS = 12
_LABEL = 10
_BLANK = "\N{BRAILLE PATTERN BLANK}"
_TO_ASCII = str.maketrans("│└─━┄░", "|+-=-:")

_Points = list[tuple[float, float]]


def print_failed_curves(console: Console, attempts: Sequence[RunRecord]) -> None:
    first = attempts[0]
    sketches = [attempt.sketch for attempt in attempts]
    columns = max(min(MAX_COLUMNS, console.width - _LABEL - 3), _MIN_COLUMNS)
    for check in first.checks:
        figure = figure_of(check, first.sketch)
        if figure and check.status in ("fail", "suspect") and not check.advisory:
            metric = figure.metrics[0]
            marks = [mark for mark in figure.marks if mark.metric == metric]
            drawing = "\n".join(_drawing(metric, sketches, marks, columns))
            if drawing and not console.encoding.startswith("utf"):
                drawing = _in_ascii(drawing)
            if drawing:
                say(console, f"\n{check.check}", "bold")
                say(console, drawing)


def _drawing(metric: str, sketches: list[Sketch], marks: list[Mark], columns: int) -> list[str]:
    curves = [sketch.curves[metric].points() for sketch in sketches if metric in sketch.curves]
    band = sketches[0].bands.get(metric)
    spans = band.points() if band else []
    thresholds = [threshold for mark in marks for threshold in mark.thresholds]
    points = [point for curve in curves for point in curve]
    values = [value for _, value in points if math.isfinite(value)]
    if not values:
        return []
    steps = [step for step, _ in points] + [sketches[0].final_steps.get(metric, points[0][0])]
    across = _Scale(steps, 2 * columns)
    up = _Scale([*values, *thresholds, *(edge for span in spans for edge in span[1:])], 4 * ROWS)

    cells = _dotted(curves, across, up, columns)
    for column in range(columns) if spans else ():
        _, low, high = min(spans, key=lambda span: abs(across.dot(span[0]) - 2 * column))
        for row in cells[up.dot(low) // 4 : up.dot(high) // 4 + 1]:
            row[column] = "░" if row[column] == " " else row[column]
    for threshold in thresholds:
        row = cells[up.dot(threshold) // 4]
        # Where it crosses the band, the two take turns.
        row[:] = ["┄" if c == " " or (c == "░" and n % 2) else c for n, c in enumerate(row)]

    axis = ["─"] * columns
    windows = [mark for mark in marks if mark.first <= mark.last]
    for mark in windows:
        for column in range(across.dot(mark.first) // 2, across.dot(mark.last) // 2 + 1):
            axis[column] = "━"
    broken = [step for step, value in points if not math.isfinite(value)]
    for step in broken:
        axis[across.dot(step) // 2] = "!"

    labels = {0: up.low, ROWS - 1: up.high}
    lines = [
        f"{f'{labels[n]:.3g}' if n in labels else '':>{_LABEL}} │{''.join(row)}".rstrip()
        for n, row in enumerate(cells)
    ]
    ends = f"{across.low:.0f}", f"step {across.high:.0f}"
    key = [f"{metric}{f' ({len(curves)} attempts)' * (len(curves) > 1)}"]
    key += [f"┄ threshold {', '.join(f'{t:.4g}' for t in thresholds)}"] * bool(thresholds)
    key += ["░ baseline"] * bool(spans) + ["━ checked"] * bool(windows)
    key += ["! not finite"] * bool(broken)
    indent = " " * (_LABEL + 1)
    return [
        *reversed(lines),
        f"{indent}└{''.join(axis)}",
        f"{indent} {ends[0]}{ends[1]:>{max(columns - len(ends[0]), 0)}}",
        f"{indent} {'   '.join(key)}",
    ]


class _Scale:
    def __init__(self, numbers: Iterable[float], dots: int) -> None:
        ordered = sorted(numbers)
        self.low, self.high, self._last = ordered[0], ordered[-1], dots - 1

    def dot(self, number: float) -> int:
        share = (number / 2 - self.low / 2) / ((self.high / 2 - self.low / 2) or 1)
        return round(min(max(share, 0), 1) * self._last)


def _dotted(curves: list[_Points], across: _Scale, up: _Scale, columns: int) -> list[list[str]]:
    """Rows of braille cells, the lowest first. A cell is two dots across and four up."""
    canvas = Canvas(columns, ROWS, xmax=2 * columns, ymax=4 * ROWS)
    for curve in curves:
        dots = [(across.dot(x), up.dot(y)) if math.isfinite(y) else None for x, y in curve]
        for start, end in pairwise([*dots, None]):
            if start:
                canvas.line(*start, *(end or start))
    return [list(row.replace(_BLANK, " ")) for row in reversed(canvas.plot("\n").split("\n"))]


def _in_ascii(drawing: str) -> str:
    return "".join("*" if _BLANK < c <= "⣿" else c for c in drawing).translate(_TO_ASCII)
