"""Checks on the text of a run's log: what must appear in it, and what must not."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from check_metrics import CheckResult
from check_metrics.readers.console.lines import COLOUR
from check_metrics.verdict import Status
from harness.recipe.model import LogSearch, Recipe
from harness.runs.masking import secrets_of

_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 8192  # of a line that is longer than a block
_MAX_QUOTE = 200


def log_check_texts(recipe: Recipe) -> list[tuple[str, LogSearch, bool]]:
    """Each check as results name it, with whether its text must appear."""
    checks = [(search, True) for search in recipe.log_checks.must_appear]
    checks += [(search, False) for search in recipe.log_checks.must_not_appear]
    return [
        (f"log {'has' if wanted else 'lacks'} {_spelled(search)}", search, wanted)
        for search, wanted in checks
    ]


def check_log(recipe: Recipe, log: Path, is_whole: bool) -> tuple[CheckResult, ...]:
    """A line that was found settles its check. One that was not does so only in a whole run."""
    checks = log_check_texts(recipe)
    doubt = None if is_whole else "The run did not end well, so its log may lack lines."
    try:
        found = _first_lines(log, {search for _, search, _ in checks}) if checks else {}
    except OSError as error:
        found, doubt = {}, f"The log cannot be read: {error.strerror}."
    results = []
    for text, search, wanted in checks:
        status: Status
        if search in found:
            number, line = found[search]
            quoted = secrets_of(recipe).mask(line).strip()[:_MAX_QUOTE]
            status, message = "pass" if wanted else "fail", f"Line {number} of the log: {quoted}"
        elif doubt:
            status, message = "incomplete", doubt
        else:
            status, message = "fail" if wanted else "pass", "No line of the log has it."
        message = "" if status == "pass" else message
        results.append(CheckResult(text, status, message=message, advisory=search.advisory))
    return tuple(results)


def _spelled(search: LogSearch) -> str:
    return f"/{search.regex}/" if search.regex else json.dumps(search.text, ensure_ascii=False)


def _first_lines(log: Path, searches: set[LogSearch]) -> dict[LogSearch, tuple[int, str]]:
    found: dict[LogSearch, tuple[int, str]] = {}
    patterns = {
        search: re.compile(search.regex or re.escape(search.text or "")) for search in searches
    }
    number = 1
    for block in _blocks(log):
        due = [s for s in searches - found.keys() if s.regex or (s.text or "") in block]
        lines = block.split("\n") if due else []
        for search in due:
            matches = ((at, line) for at, line in enumerate(lines) if patterns[search].search(line))
            if first := next(matches, None):
                found[search] = number + first[0], first[1]
        if len(found) == len(searches):
            break
        number += block.count("\n")
    return found


def _blocks(log: Path) -> Iterator[str]:
    """Whole lines, without colours, a megabyte or so at a time."""
    carried = b""
    with log.open("rb") as file:
        while read := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            text = (carried + read).decode(errors="replace")
            yield COLOUR.sub("", text).replace("\r\n", "\n")
            carried = read[-_OVERLAP_BYTES:].rpartition(b"\n")[2]
