"""Finds the one run that a folder holds, among checkpoints, settings and other files."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from check_metrics.errors import SourceError
from check_metrics.readers.formats import ReadOptions, format_by_name, read_file, reader
from check_metrics.readers.json_lines import first_gate_step
from check_metrics.readers.recorder import Doubt, Recorder
from check_metrics.readers.runs import (
    MAX_NAMED,
    broken_ending,
    is_run_folder,
    lies_in,
    listed,
    several_runs_error,
)
from check_metrics.readers.text import NoMetricsError

MAX_ENTRIES = 200_000
_MAX_LOOSE_FILES = 1000

# Where a folder holds several kinds, the first with any metric is read: exact values come first.
_KINDS = {
    "tensorboard": "TensorBoard events",
    "wandb": "W&B logs",
    "mlflow": "MLflow metrics",
    "swanlab": "SwanLab logs",
    "trainer_state": "trainer_state.json",
    "data": "JSON or CSV files",
    "console": "console logs",
    "parquet": "Parquet tables",
}
_SETTINGS = re.compile(
    r"(run|trainer|verdict|wandb-(summary|metadata|events)|vocab|tokenizer|added_tokens"
    r"|.*config|.*\.index)\.jsonl?"
)
_NOT_LOGS = {"__pycache__", "node_modules", "site-packages"}
_CHECKPOINT = re.compile(r"checkpoint-\d+")


def read_folder(folder: Path, options: ReadOptions, within: Path) -> Recorder:
    dumped = folder / "metrics.json"
    is_judged = dumped.is_file() and lies_in(dumped, within) and (folder / "verdict.json").is_file()
    if is_judged and options.format in (None, "json"):
        recorder, files = read_file(dumped, ReadOptions("json")), list[Path]()
    else:
        files, outside = _files(folder, within)
        recorder = _read_best_kind(folder, files, options)
        # W&B links its debug logs to a cache, and a note on those would only be noise.
        if links := [link for link in outside if _kind(link) != "console" or not recorder.tracks]:
            names = listed([str(link.relative_to(folder)) for link in links])
            recorder.notes.append(
                f"Links out of {within} may lead to another run, and were not followed: {names}."
            )
    homes = filter(is_run_folder, sorted({folder, *(path.parent for path in files)}))
    recorder.problems += filter(None, map(broken_ending, homes))
    return recorder


def _read_best_kind(folder: Path, files: list[Path], options: ReadOptions) -> Recorder:
    format = {"monitor": "csv", "columns": "console"}.get(options.format or "", options.format)
    found: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        if (kind := _kind(path)) and format in (None, kind, format_by_name(path)):
            found[kind].append(path)
    kinds = [kind for kind in _KINDS if kind in found]
    empty = Recorder()
    refusal = None
    guess: Recorder | None = None
    for kind in kinds:
        if kind == "parquet" and guess:
            break  # Beside any other log, a Parquet table is far more often a data set.
        try:
            recorder = _read_kind(kind, folder, found[kind], options)
        except NoMetricsError as error:
            refusal = refusal or error
            continue
        if recorder.has_series():
            if recorder.origin or set(kinds) - {kind, "console", "parquet"}:
                what = recorder.origin or f"the {_KINDS[kind]}"
                recorder.notes.insert(0, f"Of the files in {folder}, {what} gave the metrics.")
            if recorder.doubt == Doubt.NONE:
                return recorder
            guess = guess if guess and guess.doubt <= recorder.doubt else recorder
        empty.notes += recorder.notes
        empty.passed_over |= recorder.passed_over
    if guess:
        return guess
    if refusal:
        raise refusal
    if not found and any(folder.iterdir()):
        empty.notes.append(f"{folder} holds no {format or 'metric'} logs.")
    return empty


def _files(folder: Path, within: Path) -> tuple[list[Path], list[Path]]:
    """Each log once, by its own name where it has one, and the links that lead out of `within`."""
    outside: list[Path] = []
    paths: list[Path] = []
    visited = set()
    entries = 0
    for parent, folders, names in os.walk(folder, onerror=_unless_gone, followlinks=True):
        here = Path(parent)
        if leaves := not lies_in(here, within):
            outside.append(here)
        if leaves or (real := here.resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        entries += len(folders) + len(names)
        if entries > MAX_ENTRIES:
            raise SourceError(f"{folder} holds over {MAX_ENTRIES:,} files. Name the run's folder.")
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_LOGS]
        folders.sort(key=lambda name: ((here / name).is_symlink(), name))
        paths += [here / name for name in sorted(names) if name[0] != "."]
    unique: dict[Path, Path] = {}
    for path in sorted(filter(_kind, paths), key=Path.is_symlink):
        if path.is_symlink() and not lies_in(path, within):
            outside.append(path)
        elif path.is_file():
            unique.setdefault(path.resolve(), path)
    return list(unique.values()), outside


def _unless_gone(error: OSError) -> None:
    # A live run deletes its old checkpoints.
    if not isinstance(error, FileNotFoundError):
        raise error


def _kind(path: Path) -> str | None:
    if _SETTINGS.fullmatch(path.name):
        return None
    if path.name == "trainer_state.json":
        return "trainer_state"
    if path.name == "wandb-history.jsonl":
        return "wandb"
    if path.name == "meta.yaml":
        from check_metrics.readers.services import mlflow_files

        return "mlflow" if mlflow_files.is_run(path) else None
    format = format_by_name(path)
    return "data" if format in ("json", "jsonl", "csv") else format


def _read_kind(kind: str, folder: Path, paths: list[Path], options: ReadOptions) -> Recorder:
    step_key = options.step_key
    if kind in ("tensorboard", "wandb", "swanlab"):
        recorder = Recorder(step_key)
        reader(kind).read_run(folder, paths, recorder)
        return recorder
    if kind == "mlflow":
        from check_metrics.readers.services import mlflow_files

        return mlflow_files.read_run(folder, paths, step_key)
    if kind == "trainer_state":
        return _read_trainer_state(folder, paths, step_key)
    if len(paths) > _MAX_LOOSE_FILES:
        raise SourceError(f"{folder} holds {len(paths):,} {_KINDS[kind]}. Name the one to read.")
    if gates := _read_gate_records(folder, paths):
        return gates
    if all(map(reader("monitor").is_monitor, paths)) and len({path.parent for path in paths}) == 1:
        recorder = Recorder(step_key)
        reader("monitor").read_run(folder, paths, recorder)
        return recorder
    # Each file tells its own format, unless patterns say how to read it.
    options = options if options.patterns else ReadOptions(step_key=step_key)
    named = [path for path in paths if path.parent == folder and path.stem == "metrics"]
    if len(named) == 1 and len(paths) > 1:
        with suppress(NoMetricsError):
            if (recorder := read_file(named[0], options)).has_series():
                recorder.origin = named[0].name
                return recorder
    return _read_only_log(folder, paths, options)


def _read_trainer_state(folder: Path, paths: list[Path], step_key: str | None) -> Recorder:
    """Each checkpoint holds the history so far, so the furthest one is the run's."""
    runs = defaultdict(list)
    for path in paths:
        in_checkpoint = path.parent != folder and _CHECKPOINT.fullmatch(path.parent.name)
        runs[path.parent.parent if in_checkpoint else path.parent].append(path)
    if len(runs) > 1:
        raise several_runs_error(folder, runs)
    [(run, states)] = runs.items()
    furthest = max(states, key=lambda path: _saved_at(path, run))
    recorder = read_file(furthest, ReadOptions("json", step_key))
    if len(states) > 1:
        recorder.origin = str(furthest.relative_to(folder))
    return recorder


def _saved_at(state: Path, run: Path) -> float:
    # The state beside the checkpoints is written when training ends.
    return float("inf") if state.parent == run else int(state.parent.name.partition("-")[2])


def _read_gate_records(folder: Path, paths: list[Path]) -> Recorder | None:
    """In miles, each process writes a record of its own into the run's folder."""
    starts = {path: step for path in paths if (step := first_gate_step(path)) is not None}
    if not starts:
        return None
    if len(runs := {path.parent for path in starts}) > 1:
        raise several_runs_error(folder, runs)
    recorder = Recorder()
    for path in sorted(starts, key=starts.__getitem__):
        reader("jsonl").read(path, recorder)
    return recorder


def _read_only_log(folder: Path, paths: list[Path], options: ReadOptions) -> Recorder:
    empty = Recorder()
    refusals: list[NoMetricsError] = []
    logs: dict[Path, Recorder] = {}
    for path in paths:
        try:
            recorder = read_file(path, options)
        except NoMetricsError as error:
            # Rows without steps were meant as metrics. Other JSON and text seldom are.
            if format_by_name(path) in ("csv", "jsonl", "parquet"):
                refusals.append(error)
            continue
        if recorder.has_series():
            logs[path] = recorder
        else:
            empty.notes += recorder.notes
        if sum(log.doubt == Doubt.NONE for log in logs.values()) > MAX_NAMED:
            break
    least = min((log.doubt for log in logs.values()), default=Doubt.NONE)
    logs = {path: log for path, log in logs.items() if log.doubt == least}
    if len(logs) > 1:
        names = listed([str(path.relative_to(folder)) for path in logs])
        # Lists with no steps may be anything, so a log of another kind is still looked for.
        raise (NoMetricsError if least == Doubt.NO_STEPS else SourceError)(
            f"{folder} holds several logs: {names}. Name the one to read, as in {next(iter(logs))}."
        )
    if logs:
        return logs.popitem()[1]
    if refusals:
        raise refusals[0]
    return empty
