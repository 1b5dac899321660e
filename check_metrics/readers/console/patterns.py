"""Console logs, read by the user's patterns, a block of lines at a time."""

import pickle
import re
import subprocess
import sys
import threading
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.console.lines import COLOUR, blocks, decoded, printed_number
from check_metrics.readers.console.safe_regex import MAX_SECONDS, LinePattern, Match, compiled
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.values import looks_cut, whole_step

_CHILD = (
    "import pickle, sys; sys.path[:] = sys.argv[1:]; import check_metrics.readers.console.patterns"
    " as patterns; pickle.dump(patterns.outcome(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
)


def read(path: Path, recorder: Recorder) -> None:
    if threading.current_thread() is not threading.main_thread():
        _read_in_child(path, recorder)
        return
    reader = _PatternReader(path, recorder)
    for block in blocks(path):
        reader.read_block(decoded(block).replace("\r", "\n"))
    for pattern in reader.patterns:
        if pattern not in reader.matched:
            recorder.notes.append(f"No line of {path.name} matches {pattern.text!r:.80}.")


def _read_in_child(path: Path, recorder: Recorder) -> None:
    """A pattern that runs away can be stopped only on a main thread, so one is started."""
    command = [sys.executable, "-P", "-c", _CHILD, *sys.path]
    result = pickle.loads(subprocess.check_output(command, input=pickle.dumps((path, recorder))))
    if isinstance(result, Exception):
        raise result
    vars(recorder).update(vars(result))


def outcome(path: Path, recorder: Recorder) -> Recorder | Exception:
    try:
        read(path, recorder)
    except (SourceError, OSError) as error:
        return error
    return recorder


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
            groups = list(zip(*map(re.Match.groups, matches), strict=True))
            texts = {name: groups[index - 1] for name, index in matches[0].re.groupindex.items()}
            steps = array("q", list(map(int, texts["step"])))
            columns = {name: array("d", list(map(float, texts[name]))) for name in pattern.metrics}
        except (TypeError, ValueError, OverflowError):
            return False
        self._recorder.add_columns(steps, columns)
        self._step = steps[-1]
        for name in columns:
            self._recent[name] = deque(texts[name][-50:], maxlen=50)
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
            name, value = texts.pop("name"), texts.pop("value")
            texts |= {name.strip(): value} if name else {}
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
