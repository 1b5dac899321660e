"""One of the user's regular expressions, made safe against lost values and endless backtracking.

The group `step` holds the step, and every other named group is a metric. The groups `name` and
`value` together give a metric its printed name, which may hold spaces and slashes.
"""

import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from operator import itemgetter
from typing import Any

from check_metrics.errors import SourceError
from check_metrics.readers.console.lines import NON_FINITE

MAX_PATTERN_CHARS = 10_000
# For each MiB of log, which a sound pattern reads in a fiftieth of a second.
MAX_SECONDS = 2.0

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P?<(\w+)>|.", re.DOTALL)
_TEXT_GROUPS = ("step", "name")
# The standard library's parser has no public name.
_parser: Any = import_module("re._parser")

Match = re.Match[str]


class LinePattern:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            if len(text) > MAX_PATTERN_CHARS:
                raise re.error(f"it is over the limit of {MAX_PATTERN_CHARS:,} characters")
            parsed = _parser.parse(text)
            self._compiled = re.compile(_widened(text), re.MULTILINE)
        except (re.error, RecursionError, OverflowError) as error:
            raise SourceError(f"The pattern {text!r:.80} is not valid: {error}.") from None
        self.groups = list(self._compiled.groupindex)
        if not self.groups or ("name" in self.groups and "value" not in self.groups):
            raise SourceError(
                f"The pattern {text!r:.80} captures no value. Name its groups, as in "
                r"'step (?P<step>\d+) loss (?P<loss>\S+)'."
            )
        # Such a pattern could scan the rest of a block from every line.
        self._may_leave_line = bool(re.search(r"\[\^|\\[DWn]|\\s\\S|\\S\\s\]|\(\?\w*s", text))
        self.metrics = [group for group in self.groups if group not in _TEXT_GROUPS]
        # Colour codes may stand between words, but not inside one.
        words = re.findall(r"\w+", "".join(_literals(parsed)))
        self.word = "" if parsed.state.flags & re.IGNORECASE else max(words, key=len, default="")

    def matches(self, text: str, seconds: float) -> list[Match]:
        """Every match in these lines. None of them runs over a line's end."""
        try:
            with _cpu_limit(seconds):
                if not self._may_leave_line:
                    found = list(self._compiled.finditer(text))
                    if "\n" not in "".join(map(itemgetter(0), found)):
                        return found
                spans = map(re.Match.span, re.finditer(".+", text))
                return [match for span in spans for match in self._compiled.finditer(text, *span)]
        except (TimeoutError, MemoryError):
            raise SourceError(
                f"The pattern {self.text!r:.80} was stopped at the limit of {MAX_SECONDS:g} s for "
                "each MiB of log. It backtracks too much: avoid nested repeats such as (a+)+, and "
                "start it with a word that is on the line."
            ) from None


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Raises TimeoutError. Only a signal can interrupt a match, and only on the main thread."""

    def stop(*_: object) -> None:
        raise TimeoutError

    handler = signal.signal(signal.SIGVTALRM, stop)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)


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
