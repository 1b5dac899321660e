"""Keeps a few lines of a known shape from standing for a log that is mostly in another."""

import re
from collections import Counter
from pathlib import Path

from check_metrics.errors import Advice, Setting
from check_metrics.names import measures_learning
from check_metrics.readers.console.lines import NON_FINITE, lines_with
from check_metrics.readers.console.shapes import MAX_LINE, items_in
from check_metrics.readers.recorder import Recorder, printable

_WORDS = (b"loss", b"reward", b"return", b"acc", b"score", b"ppl", b"perplexity", b"nll")
# Lines that differ only in these characters have the same shape.
_NUMERALS = b"0123456789.,+-eE "
_SHAPE_BYTES = 400
_SHAPES_PARSED = 200


def refuse_if_mostly_unread(path: Path, recorder: Recorder) -> None:
    """Only a loss, a reward or the like counts, since servers print lines of numbers all day."""
    counts: Counter[int] = Counter()
    samples: dict[int, tuple[int, str]] = {}
    for line, text, _ in lines_with(path, _WORDS):
        # A progress bar is redrawn many times, and usually repeats what a metric line says.
        if len(text) > MAX_LINE or ("%|" in text and not re.search(rf"[=:] ?-?{NON_FINITE}", text)):
            continue
        shape = hash(text[:_SHAPE_BYTES].encode().translate(None, _NUMERALS))
        counts[shape] += 1
        if counts[shape] == 2 or len(samples) < _SHAPES_PARSED:
            samples[shape] = line, text
    lines_read = recorder.longest_track()
    names_read = {name.lower() for name in recorder.tracks}
    unread: Counter[str] = Counter()
    examples: dict[str, tuple[int, str]] = {}
    for shape, count in counts.most_common(_SHAPES_PARSED):
        items = items_in(samples[shape][1]) if shape in samples else {}
        if len(items) > 1 and not all(map(str.isdecimal, items.values())):
            for name in items:
                if name.lower() not in names_read and measures_learning(name):
                    unread[name] += count
                    examples.setdefault(name, samples[shape])
    for name, count in unread.most_common(1):
        if count > lines_read:
            line, text = examples[name]
            recorder.refusal = Advice(
                printable(
                    f"{path} has {count} lines with {name!r} in no known form, and only "
                    f"{lines_read} that could be read. Line {line} is {text!r:.160}. "
                ),
                "Describe such lines with ",
                Setting.PATTERN,
                r" 'step (?P<step>\d+) loss (?P<loss>\S+)'. If they are dicts, give their step as ",
                Setting.STEP_KEY,
                ".",
            )
