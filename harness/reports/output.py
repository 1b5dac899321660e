"""The folder that a report is written to. Nothing in it that a report did not write is touched."""

import hashlib
import re
from pathlib import Path

from harness.reports.timeline import ReportError

MARKER = "converge-report.txt"
INDEX = "index.html"
ALL_NIGHTS = "nights.html"
_FOLDERS = ("assets", "bands", "branches", "comparisons", "recipes", "runs", "verifications")
# Only files with such names are removed when a later report no longer has them.
_GENERATED = re.compile(r"[0-9a-f]{32}\.(html|js)|[a-z0-9-]*-[0-9a-f]{12}\.html")


def page_name(text: str) -> str:
    """A file name for any text, which is its own on a disk that ignores case too."""
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60] or "x"
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{readable}-{digest[:12]}.html"


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: set[str] = set()

    def claim(self) -> None:
        if not (self.folder / MARKER).is_file():
            names = (INDEX, ALL_NIGHTS, *_FOLDERS)
            if taken := [name for name in names if (self.folder / name).exists()]:
                raise ReportError(
                    f"{self.folder} already has {', '.join(taken)}, which no report wrote. "
                    "Give --out a new folder, or one that holds an earlier report."
                )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.write(MARKER, "`converge report` wrote the pages here, and will replace them.\n")
        for name in _FOLDERS:
            (self.folder / name).mkdir(exist_ok=True)

    def write(self, name: str, text: str) -> None:
        if name not in self.written:
            self.written.add(name)
            (self.folder / name).write_bytes(text.encode(errors="backslashreplace"))

    def remove_stale(self) -> None:
        for name in _FOLDERS:
            for path in (self.folder / name).iterdir():
                if f"{name}/{path.name}" not in self.written and _GENERATED.fullmatch(path.name):
                    path.unlink()
