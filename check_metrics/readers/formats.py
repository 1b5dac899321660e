"""Tells a file's format, and hands the file to its reader."""

from importlib import import_module
from pathlib import Path

from check_metrics.readers.recorder import Recorder

# Modules are imported on use: pandas alone takes longer than a whole check may.
_MODULES = {"json": "json_document", "jsonl": "json_lines"}
FORMATS = tuple(_MODULES)


def read_file(path: Path, format: str | None, step_key: str | None) -> Recorder:
    recorder = Recorder(step_key)
    format = format or ("jsonl" if path.suffix == ".jsonl" else "json")
    import_module(f"{__package__}.{_MODULES[format]}").read(path, recorder)
    return recorder
