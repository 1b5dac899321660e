"""Errors in what the user gave us. Commands print them in one line or two, and exit with 2."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Literal, Self

# Where the user made the call, and so where a setting is to be changed.
Place = Literal["command", "recipe"]


class Setting(Enum):
    """A setting that a message may name: its flag, and its key in a recipe."""

    FORMAT = "--format", "metrics_format:"
    PATTERN = "--pattern", "metrics_patterns:"
    STEP_KEY = "--step-key", "step_key:"
    MAX_STEPS = "--max-steps", "max_steps:"
    FIRST_STEP = "--first-step", "first_step:"
    PROGRESS = "--progress", "progress:"
    FALSE_ALARM = "--false-alarm", "false_alarm:"

    def at(self, place: Place) -> str:
        return self.value[place == "recipe"]


class Advice(str):
    """A message that names settings. As text it names their flags; `at` words it for a place."""

    parts: tuple[str | Setting, ...]

    def __new__(cls, *parts: str | Setting) -> Self:
        flat = [each for part in parts for each in getattr(part, "parts", [part])]
        advice = super().__new__(cls, _worded(flat, "command"))
        advice.parts = tuple(flat)
        return advice

    def at(self, place: Place) -> str:
        return _worded(self.parts, place)


def _worded(parts: Iterable[str | Setting], place: Place) -> str:
    return "".join(part.at(place) if isinstance(part, Setting) else part for part in parts)


class ConvergeError(Exception):
    """The root of all our errors. Each takes only a message, so each survives pickling."""

    def at(self, place: Place) -> str:
        """The message, with its remedy as it is spelled in that place."""
        message = self.args[0] if self.args else None
        return message.at(place) if isinstance(message, Advice) else str(self)

    def reworded(self, change: Callable[[str], str]) -> Advice:
        """The message with its text changed, and the settings that it names kept."""
        message = Advice(*self.args[:1])
        return Advice(*(change(part) if isinstance(part, str) else part for part in message.parts))


class UnfinishedError(ConvergeError):
    """The call was sound, but could not be seen through. Commands exit with 3."""


class CheckError(ConvergeError):
    """A check, or an option that goes with it, is invalid."""


class SourceError(ConvergeError):
    """A metric history cannot be read."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest names. Empty if none is near."""
    import difflib

    folded = {candidate: _fold(candidate) for candidate in known}
    wanted = _fold(name)
    nearest = difflib.get_close_matches(wanted, set(folded.values()), n=1)
    names = [candidate for candidate, form in folded.items() if form in nearest]
    names = names or [candidate for candidate, form in folded.items() if wanted and wanted in form]
    return f" Did you mean {' or '.join(map(repr, names[:3]))}?" if names else ""


def _fold(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name[:200]).lower()
