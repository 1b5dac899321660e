"""Writes files so that a crash never leaves half of one, and reads stored ones back."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from check_metrics.versioned import damaged, read_versioned
from harness.errors import first_fault

Model = TypeVar("Model", bound=BaseModel)


def read_stored(path: Path, model: type[Model], remedy: str, key: str = "format_version") -> Model:
    """The model's default for `key` is the latest version. Raises StoredFileError."""
    document = read_versioned(path, model.model_fields[key].default, remedy, key)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise damaged(path, str(first_fault(model, error.errors())), remedy) from None


def write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Also where a job has left folders that their owner may not enter. It never raises."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
