"""Writes files so that a crash never leaves half of one, and reads stored ones back."""

import contextlib
import secrets
import subprocess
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
    """Its name is free at once. Deleting a large tree takes seconds, so that may end later.

    It copes with folders that their owner may not enter, which an overlay leaves. It never raises.
    """
    with contextlib.suppress(OSError):
        aside = folder.rename(folder.with_name(f".removed-{secrets.token_hex(6)}"))
        script = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
        # The shell leaves it running and exits, so that nobody has to wait for it.
        command = ["/bin/sh", "-c", f"({script}) &", str(aside)]
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
