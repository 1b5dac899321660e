"""Reads a job's output, which may be huge, half written, or not text."""

from pathlib import Path

from check_metrics.readers.console.lines import COLOUR


def tail_of(log: Path, size: int) -> str:
    """Its last bytes, without colours. Empty if it cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - size, 0))
            return COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        return ""
