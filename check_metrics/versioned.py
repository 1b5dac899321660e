"""Reads the JSON files that are stored between releases. Each names its format's version."""

import json
from pathlib import Path
from typing import Any

from check_metrics.errors import SourceError

MAX_BYTES = 200_000_000


class StoredFileError(SourceError):
    """A stored file is unreadable, damaged, or from a later release."""


def read_versioned(
    path: Path, latest: int, remedy: str, key: str = "format_version"
) -> dict[str, Any]:
    """The file's object, if its version is from 1 to `latest`. `remedy` is for a damaged one."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise damaged(path, f"it is over the limit of {MAX_BYTES:,} bytes", remedy)
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise StoredFileError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not valid JSON ({error})", remedy) from None
    if not isinstance(document, dict) or key not in document:
        raise damaged(path, f"it has no {key}", remedy)
    if document[key] not in range(1, latest + 1):
        raise StoredFileError(
            f"{path} has format version {document[key]!r:.20}, and this release reads up to "
            f"{latest}. Upgrade convergence-harness."
        )
    return document


def damaged(path: Path, fault: str, remedy: str) -> StoredFileError:
    return StoredFileError(f"{path} is damaged: {fault.removesuffix('.')}. {remedy}")
