"""Errors in what the user gave us. Commands print them in one line or two, and exit with 2."""

import difflib
import re
from collections.abc import Iterable


class ConvergeError(Exception):
    """The root of all our errors. Each takes only a message, so each survives pickling."""


class CheckError(ConvergeError):
    """A check, or an option that goes with it, is invalid."""


class SourceError(ConvergeError):
    """A metric history cannot be read."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest names. Empty if none is near."""
    folded = {candidate: _fold(candidate) for candidate in known}
    wanted = _fold(name)
    nearest = difflib.get_close_matches(wanted, set(folded.values()), n=1)
    names = [candidate for candidate, form in folded.items() if form in nearest]
    names = names or [candidate for candidate, form in folded.items() if wanted and wanted in form]
    return f" Did you mean {' or '.join(map(repr, names[:3]))}?" if names else ""


def _fold(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name[:200]).lower()
