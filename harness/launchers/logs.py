"""Reads a job's output, which may be huge, half written, or not text."""

import re
from pathlib import Path

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def tail_of(log: Path, size: int) -> str:
    """Its last bytes, without colours. Empty if it cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - size, 0))
            return _COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        return ""
