"""Keeps secrets out of what a run leaves behind: its record, its logs and its job's files."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.recipe.model import Recipe
from harness.runs.record import OwnAccount, RunRecord
from harness.secrets import Secrets

_BLOCK = 2**20
# The folders in which launchers keep the scripts and output of a job.
_JOB_FOLDERS = ("slurm", "ray")
# As in train.log, train.log.1, worker.err, stdout and log_rank0.txt.
_LOG_NAME = re.compile(
    r".*\.(log|out|err)(\.\d+)?|std(out|err)|(.*[\W_])?(logs?|stdout|stderr)([\W_\d].*)?\.txt",
    re.IGNORECASE | re.DOTALL,
)


def secrets_of(*recipes: Recipe) -> Secrets:
    """Those of the recipes and of this process's environment."""
    settings = [recipe.model_dump(mode="json", exclude={"checks"}) for recipe in recipes]
    return Secrets(settings, (name for recipe in recipes for name in recipe.pass_env))


def masked_record(record: RunRecord, secrets: Secrets) -> RunRecord:
    """Only free text is masked. Names, commits and statuses stay, since runs are found by them."""
    mask, own = secrets.mask, record.own or OwnAccount()
    texts = [record.reproduce, *record.overrides, *record.problems, *record.notes, *record.log_tail]
    texts += [*own.problems, *own.notes, *(c.message for c in (*record.checks, *own.results))]
    if mask(joined := "\n".join(texts)) == joined:
        return record

    def each(holder: RunRecord | OwnAccount, results: str, *lines: str) -> dict[str, object]:
        checks = [replace(check, message=mask(check.message)) for check in getattr(holder, results)]
        return {results: checks} | {name: [*map(mask, getattr(holder, name))] for name in lines}

    changes = each(record, "checks", "overrides", "problems", "notes") | {
        "own": record.own and own.model_copy(update=each(own, "results", "problems", "notes")),
        "reproduce": mask(record.reproduce),
        # As one text, because a private key spans several lines.
        "log_tail": mask("\n".join(record.log_tail)).splitlines(),
    }
    return record.model_copy(update=changes)


def mask_folder(run_dir: Path, secrets: Secrets) -> None:
    """For a run whose plan is not known."""
    for path in output_in(run_dir, ()):
        mask_file(path, secrets)


def mask_file(path: Path, secrets: Secrets) -> None:
    """Leaves a clean file untouched, and a link too, since it may lead to a file of the user's."""
    # A folder that has become unwritable must not cost the run its verdict.
    with suppress(OSError):
        is_own = path.is_file() and not path.is_symlink()
        if is_own and any(secrets.mask(block) != block for block in _blocks(path)):
            copy_masked(path, path, secrets)


def copy_masked(source: Path, target: Path, secrets: Secrets) -> None:
    """Takes bounded memory, and keeps bytes that are not text. `target` is never half masked."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".masking") as scratch:
        copy = Path(scratch, "copy")
        with copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.writelines(map(secrets.mask, _blocks(source)))
        shutil.copystat(source, copy)
        copy.replace(target)


def logs_in(top: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """The logs at any depth, but for those under the `skipped` folders. No link is followed."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if Path(folder, name) not in skipped]
        for path in (Path(folder, name) for name in names if _LOG_NAME.fullmatch(name)):
            if path.is_file() and not path.is_symlink():
                yield path


def output_in(run_dir: Path, checkpoints: Collection[Path]) -> list[Path]:
    """The logs, and the launcher's scripts."""
    paths = [*run_dir.glob("*.log"), *filter(_is_text, logs_in(run_dir, checkpoints))]
    paths += [path for folder in _JOB_FOLDERS for path in (run_dir / folder).rglob("*")]
    return list(dict.fromkeys(paths))


def _is_text(path: Path) -> bool:
    """A database's journal is called .log too, and a change would break its checksums."""
    with suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.read(8192)
    return False


def _blocks(path: Path) -> Iterable[str]:
    """Each ends at the end of a line, unless that line is itself as long as a block."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for block in iter(partial(file.read, _BLOCK), ""):
            yield block + file.readline(_BLOCK)
