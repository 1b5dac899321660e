"""Opens text files and parses JSON, the same way for every reader."""

import json
from pathlib import Path
from typing import Any, TextIO

from check_metrics.errors import SourceError

MAX_WHOLE_FILE = 256 * 2**20
MAX_LINE = 64 * 2**20
MAX_DEPTH = 64


class NoMetricsError(SourceError):
    """The file is sound, but is no log of metrics by step. In a folder it is passed over."""


def open_text(path: Path, newline: str | None = None) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace", newline=newline)


def read_whole(path: Path) -> str:
    if path.stat().st_size > MAX_WHOLE_FILE:
        raise SourceError(
            f"{path} is over {MAX_WHOLE_FILE >> 20} MiB. Write a history this large as JSON lines."
        )
    with open_text(path) as file:
        return file.read()


def parse_json(text: str, **options: Any) -> Any:
    """`json.loads`, with JSONDecodeError as its only way to fail."""
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, 0) from None
    except ValueError:
        raise json.JSONDecodeError("A number has thousands of digits", text, 0) from None
