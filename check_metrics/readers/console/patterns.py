"""Console logs, read by the user's regular expressions, one line at a time.

The group `step` holds the step, and every other named group is a metric. The groups `name` and
`value` together give a metric its printed name, which may hold spaces and slashes.
"""

import re
import time
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import regex

from check_metrics.errors import SourceError
from check_metrics.readers.console.lines import COLOUR, NON_FINITE, blocks, decoded, printed_number
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.values import looks_cut, whole_step

MAX_PATTERN_CHARS = 10_000
# For each MiB of log, which a sound pattern reads in a fiftieth of a second.
MAX_SECONDS = 2.0

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P?<(\w+)>|.", re.DOTALL)
_TEXT_GROUPS = ("step", "name")
# The standard library's parser has no public name.
_parser: Any = import_module("re._parser")

Match = regex.Match[str]


class LinePattern:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            if len(text) > MAX_PATTERN_CHARS:
                raise re.error(f"it is over the limit of {MAX_PATTERN_CHARS:,} characters")
            parsed = _parser.parse(text)
            if parsed.getwidth()[0] > MAX_PATTERN_CHARS:
                raise re.error(f"it needs over the limit of {MAX_PATTERN_CHARS:,} characters")
            self._compiled = regex.compile(_widened(text), regex.MULTILINE | regex.V0)
        except (re.error, regex.error, RecursionError, OverflowError) as error:
            raise SourceError(f"The pattern {text!r:.80} is not valid: {error}.") from None
        self.groups = list(self._compiled.groupindex)
        if not self.groups or ("name" in self.groups and "value" not in self.groups):
            raise SourceError(
                f"The pattern {text!r:.80} captures no value. Name its groups, as in "
                r"'step (?P<step>\d+) loss (?P<loss>\S+)'."
            )
        self.metrics = [group for group in self.groups if group not in _TEXT_GROUPS]
        # Colour codes may stand between words, but not inside one.
        words = re.findall(r"\w+", "".join(_literals(parsed)))
        self.word = "" if parsed.state.flags & re.IGNORECASE else max(words, key=len, default="")

    def matches(self, text: str, seconds: float) -> list[Match]:
        """Every match in these lines. None of them runs over a line's end."""
        try:
            found = list(self._compiled.finditer(text, timeout=seconds))
            if "\n" not in "".join(map(itemgetter(0), found)):
                return found
            return list(self._line_by_line(text, seconds))
        except (TimeoutError, MemoryError):
            raise SourceError(
                f"The pattern {self.text!r:.80} was stopped at the limit of {MAX_SECONDS:g} s for "
                "each MiB of log. It backtracks too much: avoid nested repeats such as (a+)+, and "
                "start it with a word that is on the line."
            ) from None

    def _line_by_line(self, text: str, seconds: float) -> Iterator[Match]:
        deadline = time.monotonic() + seconds
        for line in re.finditer(".+", text):
            left = max(deadline - time.monotonic(), 1e-6)
            yield from self._compiled.finditer(text, *line.span(), timeout=left)


def compiled(patterns: Sequence[str]) -> list[LinePattern]:
    """Raises SourceError unless the patterns can give steps and values."""
    found = [LinePattern(text) for text in patterns]
    if found and not any("step" in pattern.groups for pattern in found):
        raise SourceError(r"No pattern captures the step. Add a group such as (?P<step>\d+).")
    if found and not any(pattern.metrics for pattern in found):
        raise SourceError(r"No pattern captures a value. Add a group such as (?P<loss>\S+).")
    return found


def _widened(pattern: str) -> str:
    r"""Each value's group also takes a sign, an exponent, nan and inf.

    Otherwise `[\d.]+` would skip the very lines on which a run went wrong.
    """
    tokens, closers = [], []
    for token in _TOKEN.finditer(pattern):
        if token[1] and token[1] not in _TEXT_GROUPS:
            # What comes before the group must leave a minus sign to it.
            tokens.append(
                rf"(?<![\s:=(\[,]-){token[0]}[-+\u2212]?"
                rf"(?:(?<![A-Za-z]){NON_FINITE}|\d++[eE][-+]\d++|(?:"
            )
            closers.append(r")(?:\.\d++)?(?:[eE][-+]?\d++)?))")
        elif token[0] == ")":
            tokens.append(closers.pop() if closers else ")")
        else:
            tokens.append(token[0])
            closers += ")" * token[0].startswith("(")
    return "".join(tokens)


def _literals(parsed: Any) -> Iterator[str]:
    """The text that every match holds, with a space for anything else."""
    for operation, argument in parsed:
        yield chr(argument) if operation is _parser.LITERAL else " "


def read(path: Path, recorder: Recorder) -> None:
    reader = _PatternReader(path, recorder)
    for block in blocks(path):
        reader.read_block(decoded(block).replace("\r", "\n"))
    for pattern in reader.patterns:
        if pattern not in reader.matched:
            recorder.notes.append(f"No line of {path.name} matches {pattern.text!r:.80}.")


class _PatternReader:
    def __init__(self, path: Path, recorder: Recorder) -> None:
        self.patterns = compiled(recorder.patterns)
        self.matched: set[LinePattern] = set()
        self._path, self._recorder = path, recorder
        self._words = {pattern.word for pattern in self.patterns}
        # A line that has no step belongs to the last one that had.
        self._step: int | None = None
        self._recent: dict[str, deque[str]] = {}
        self._unread: set[str] = set()

    def read_block(self, block: str) -> None:
        words = [word for word in self._words if word in block]
        if not words:
            return
        lines = block.split("\n")
        if len(words) == 1:
            [word] = words
            kept = [line for line in lines if word in line]
        else:
            places = {at for word in words for at, line in enumerate(lines) if word in line}
            kept = [lines[at] for at in sorted(places)]
        text = COLOUR.sub("", "\n".join(kept))
        is_open = bool(lines[-1]) and kept[-1] is lines[-1]
        seconds = MAX_SECONDS * max(len(block) / 2**20, 1)
        found = [(pattern, pattern.matches(text, seconds)) for pattern in self.patterns]
        self.matched.update(pattern for pattern, matches in found if matches)
        last_line = text.rfind("\n") + 1 if is_open else len(text) + 1
        unended = []
        for pattern, matches in found:
            while matches and matches[-1].start() >= last_line:
                unended.append((pattern, matches.pop()))
        for pattern, matches in _in_order(found, text):
            if not self._add_at_once(pattern, matches):
                for match in matches:
                    self._add(pattern, match)
        if is_open and not unended and any(word and word in kept[-1] for word in words):
            self._recorder.cut_off(self._path, "its last line")
        for pattern, match in sorted(unended, key=lambda pair: pair[1].start()):
            self._add(pattern, match, may_be_cut=match.end() == len(text))

    def _add_at_once(self, pattern: LinePattern, matches: list[Match]) -> bool:
        """The usual case, column by column: a step and a plain number in every group."""
        if len(matches) < 8 or "step" not in pattern.groups or "name" in pattern.groups:
            return False
        try:
            steps = array("q", map(int, map(itemgetter("step"), matches)))
            columns = {
                name: array("d", map(float, map(itemgetter(name), matches)))
                for name in pattern.metrics
            }
        except (TypeError, ValueError, OverflowError):
            return False
        self._recorder.add_columns(steps, columns)
        self._step = steps[-1]
        for name in columns:
            self._recent[name] = deque(map(itemgetter(name), matches[-50:]), maxlen=50)
        return True

    def _add(self, pattern: LinePattern, match: Match, may_be_cut: bool = False) -> None:
        texts = match.groupdict()
        if (step := texts.pop("step", None)) is not None:
            if may_be_cut and match.end("step") == match.end():
                self._recorder.cut_off(self._path, "its last line", may_be_whole=True)
                return
            self._step = whole_step(step.replace(",", ""))
            if self._step is None:
                raise SourceError(
                    f"In {self._path}, the step is {step!r:.40} in {match[0]!r:.80}, but steps are "
                    "whole numbers. Narrow the pattern's step group."
                )
        if "name" in texts:
            del texts["name"], texts["value"]
            names = map(str.strip, match.captures("name"))
            texts |= dict(zip(names, match.captures("value"), strict=False))
        texts = {name: text for name, text in texts.items() if text is not None}
        values = {
            name: v for name, text in texts.items() if (v := printed_number(text)) is not None
        }
        if may_be_cut and any(
            match[0].endswith(text) and looks_cut(text, self._recent.get(name, ()))
            for name, text in texts.items()
        ):
            self._recorder.cut_off(self._path, "its last line", self._step, values, True)
            return
        for name, text in texts.items():
            self._recent.setdefault(name, deque(maxlen=50)).append(text)
            if name not in values:
                self._note(name, f"{name!r} is {text!r:.40} in {match[0]!r:.80}: no number")
            elif self._step is None:
                self._note(name, f"{name!r} is printed before any step, in {match[0]!r:.80}")
        if self._step is not None:
            self._recorder.add(self._step, values.items())

    def _note(self, name: str, fault: str) -> None:
        if name not in self._unread:
            self._unread.add(name)
            self._recorder.notes.append(f"{fault}. Such values went unread.")


def _in_order(
    found: list[tuple[LinePattern, list[Match]]], text: str
) -> Iterator[tuple[LinePattern, list[Match]]]:
    """Stretches of one pattern's matches, by line. On one line, a match with a step is first."""
    found = [(pattern, matches) for pattern, matches in found if matches]
    if len(found) < 2:
        yield from found
        return
    placed = [
        (text.rfind("\n", 0, match.start()), "step" not in pattern.groups, index, match)
        for index, (pattern, matches) in enumerate(found)
        for match in matches
    ]
    placed.sort(key=itemgetter(0, 1))
    for index, stretch in groupby(placed, key=itemgetter(2)):
        yield found[index][0], [entry[3] for entry in stretch]
