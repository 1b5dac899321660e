"""Keeps secrets out of what a run leaves behind: its record, its log and its job's files."""

import shutil
import tempfile
from collections.abc import Iterable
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


def secrets_of(recipe: Recipe) -> Secrets:
    return Secrets(recipe.model_dump(mode="json", exclude={"checks"}), recipe.pass_env)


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


def mask_job_files(run_dir: Path, names: Iterable[str], secrets: Secrets) -> None:
    """Masks the named files, the logs and the job scripts. Call it once no job needs them."""
    paths = [*(run_dir / name for name in names), *run_dir.glob("*.log")]
    paths += [path for folder in _JOB_FOLDERS for path in (run_dir / folder).rglob("*")]
    for path in dict.fromkeys(paths):
        # A folder that has become unwritable must not cost the run its verdict.
        with suppress(OSError):
            if path.is_file() and not path.is_symlink():
                _mask_file(path, secrets)


def _mask_file(path: Path, secrets: Secrets) -> None:
    """Takes bounded memory, keeps bytes that are not text, and leaves a clean file untouched."""
    if all(secrets.mask(block) == block for block in _blocks(path)):
        return
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".masking") as scratch:
        copy = Path(scratch, path.name)
        with copy.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.writelines(map(secrets.mask, _blocks(path)))
        shutil.copystat(path, copy)
        copy.replace(path)


def _blocks(path: Path) -> Iterable[str]:
    """Each ends at the end of a line, unless that line is itself as long as a block."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        for block in iter(partial(file.read, _BLOCK), ""):
            yield block + file.readline(_BLOCK)
