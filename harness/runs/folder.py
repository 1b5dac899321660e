"""A run's folder: `recipe.yaml`, `run.log`, `metrics.json` and `verdict.json`."""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from check_metrics import ConvergeError, History, load
from harness import yaml_files
from harness.files import read_stored, write_whole
from harness.runs.masking import mask_file, output_in, secrets_of
from harness.runs.plan import RunPlan
from harness.runs.record import FORMAT_VERSION, RunRecord
from harness.secrets import mask_data

RECIPE_FILE = "recipe.yaml"
METRICS_FILE = "metrics.json"
VERDICT_FILE = "verdict.json"
_TRAINERS_OWN = "metrics.original.json"


class RunFolderError(ConvergeError):
    """A run folder cannot be made or read."""


def create_folder(plan: RunPlan) -> None:
    resolved = plan.recipe.model_dump(mode="json", exclude_defaults=True)
    resolved["checks"] = [
        entry.model_dump() if entry.advisory else entry.check for entry in plan.recipe.checks
    ]
    document = {"format_version": FORMAT_VERSION, "seed": plan.seed, **resolved}
    try:
        # It must be new: that is what keeps an earlier run's files out.
        plan.run_dir.mkdir(parents=True, exist_ok=plan.resumes)
        plan.job.log.touch()
        for name, text in {
            RECIPE_FILE: yaml_files.to_text(mask_data(document, secrets_of(plan.recipe).mask)),
            **plan.invocation.files,
        }.items():
            write_whole(plan.run_dir / name, text)
    except OSError as error:
        raise RunFolderError(
            f"{plan.run_dir} cannot be made: {error.strerror}. "
            "Set CONVERGE_HOME to a folder that you can write to."
        ) from None


def mask_run(plan: RunPlan, history: History) -> None:
    """Masks a run's folder, once no job needs its files. `history` is what the run logged."""
    secrets, run_dir = secrets_of(plan.recipe), plan.run_dir
    for name in plan.job.files:
        mask_file(run_dir / name, secrets)
    patterns = plan.recipe.checkpoints or plan.invocation.checkpoints
    checkpoints = {path for pattern in patterns for path in run_dir.glob(pattern)}
    # A log may also be the source of the metrics, which must read the same afterwards.
    sparing = secrets.without(partial(_is_in, history))
    for path in output_in(run_dir, checkpoints):
        mask_file(path, sparing if path.resolve().is_relative_to(plan.metrics_path) else secrets)


def _is_in(history: History, value: str) -> bool:
    """Whether this is part of a metric's name, or one of its steps or values."""
    if any(value in name for name in history):
        return True
    try:
        number = float(value)
    except ValueError:
        return False
    series = (logged if isinstance(logged, dict) else {0: logged} for logged in history.values())
    return any(number in point for points in series for point in points.items())


def save_history(run_dir: Path, history: History) -> None:
    """A trainer's own metrics.json is moved aside, but only once, and only when ours is whole."""
    path, original = run_dir / METRICS_FILE, run_dir / _TRAINERS_OWN
    write_whole(draft := run_dir / f".{METRICS_FILE}", json.dumps(history.to_dict()))
    if path.exists() and not original.exists():
        path.rename(original)
    draft.replace(path)


def reopen_folder(run_dir: Path) -> None:
    """Takes back what judging added, so that the folder reads as the trainer left it."""
    if (run_dir / VERDICT_FILE).exists():
        (run_dir / METRICS_FILE).unlink(missing_ok=True)
        if (run_dir / _TRAINERS_OWN).exists():
            (run_dir / _TRAINERS_OWN).rename(run_dir / METRICS_FILE)
        (run_dir / VERDICT_FILE).unlink()


def save_record(record: RunRecord) -> None:
    write_whole(Path(record.run_dir) / VERDICT_FILE, record.model_dump_json(indent=2) + "\n")


def find_folders(top: Path) -> list[Path]:
    """The finished runs at or under `top`. What a trainer wrote inside one is not searched."""
    found = []
    for folder, subfolders, files in os.walk(top):
        if VERDICT_FILE in files:
            found.append(Path(folder))
            subfolders.clear()
    return sorted(found)


def record_around(path: Path) -> RunRecord | None:
    """The record of the run whose folder is, or holds, this path."""
    for folder in (path.resolve(), *path.resolve().parents):
        with suppress(OSError, ValidationError):
            return RunRecord.model_validate_json((folder / VERDICT_FILE).read_bytes())
    return None


def read_folder(run_dir: Path) -> tuple[RunRecord, History]:
    record = read_stored(run_dir / VERDICT_FILE, RunRecord, "Move that run folder away.")
    return record, load(run_dir / METRICS_FILE, within=run_dir)
