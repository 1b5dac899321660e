"""Copies what may leave a runner: a test's report, its finished runs, and its logs, masked."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

from harness.ci.nightly.plan import NightlyError
from harness.ci.nightly.uploads import REPORT_FILE
from harness.runs.folder import METRICS_FILE, RECIPE_FILE, VERDICT_FILE, find_folders
from harness.runs.masking import copy_masked, logs_in
from harness.secrets import Secrets

# actions/upload-artifact fails as a whole if one path holds any of these, or is not UTF-8.
_REFUSED = re.compile(r'["\\:<>|*?\x00-\x1f\ud800-\udfff]')
_MAX_STEM_BYTES = 200  # which leaves room for the digest in a file's name


def copy_for_upload(home: Path, upload: Path, secrets: Secrets) -> None:
    """`home` is one test's folder. The logs come last, since a cancelled job has only seconds."""
    names = (METRICS_FILE, RECIPE_FILE, VERDICT_FILE)
    # The harness wrote these files, and masked them as it did.
    records = [run_dir / name for run_dir in find_folders(home / "runs") for name in names]
    for path in filter(Path.exists, [*records, home / REPORT_FILE]):
        target = _place_of(path, home, upload)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        except OSError as error:
            raise NightlyError(f"{target} cannot be written: {error.strerror}.") from None
    for path in logs_in(home / "runs"):
        # W&B's own logs hold its settings, and a copy of the trainer's output.
        if "wandb" not in path.relative_to(home).parts[3:]:
            with suppress(OSError):  # A verdict needs no log.
                copy_masked(path, _place_of(path, home, upload), secrets)


def _place_of(path: Path, home: Path, upload: Path) -> Path:
    return upload.joinpath(*map(_accepted, path.relative_to(home.parent).parts))


def _accepted(name: str) -> str:
    """A name that had to change gains a digest, so that a:b.log and a|b.log stay two files."""
    if not _REFUSED.search(name):
        return name
    safe = _REFUSED.sub("_", name).encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
    return f"{hashlib.sha256(bytes(Path(name))).hexdigest()[:6]}-{safe}"
