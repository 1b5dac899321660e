"""TensorBoard: which event files make up one run, and in what order their points were logged."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from check_metrics.readers.recorder import Recorder
from check_metrics.readers.runs import several_runs_error
from check_metrics.readers.tensorboard.event_file import PURGE, EventFile
from check_metrics.readers.track import Purge

# NeMo-RL gives each launch of a run a numbered folder.
_LAUNCH_FOLDER = re.compile(r"exp_\d{3,}")
# Keras and Estimator give each phase of a run a folder, and reuse tags between them.
_PHASE_FOLDERS = {"train", "validation", "val", "valid", "eval", "test", "metrics"}
_SLICE_POINTS = 2**16


def read(path: Path, recorder: Recorder) -> None:
    read_run(path.parent, [path], recorder)


def read_run(folder: Path, paths: list[Path], recorder: Recorder) -> None:
    recorder.note_unused_step_key("TensorBoard events")
    files, cuts = [], []
    for path in paths:
        files.append(file := EventFile(path, recorder))
        recorder.passed_over |= file.other_tags
        if recorder.cut_records:
            cuts.append((file, recorder.cut_records.pop()))
    # A later launch redoes any record that an earlier one left half written.
    latest_start = max((file.started for file in files if len(file.points)), default=0)
    recorder.cut_records += [
        cut for file, cut in cuts if not len(file.points) or file.points["time"][-1] >= latest_start
    ]
    names = _names_in_one_run(folder, files)
    files = [file for file in files if file in names and len(file.points)]
    if files:
        _record(sorted(files, key=_logged_order), names, recorder)


def _logged_order(file: EventFile) -> tuple[float, float, int]:
    return file.started, file.points["time"][-1], file.points["step"][-1]


def _names_in_one_run(folder: Path, files: list[EventFile]) -> dict[EventFile, dict[str, str]]:
    """For each file of the run, the metric that each of its tags stands for."""
    writer_folders = {file.path.parent for file in files}
    runs: dict[Path, dict[EventFile, dict[str, str]]] = defaultdict(dict)
    for file in files:
        home = file.path.parent
        names = {tag: tag for tag in file.tags}
        if home != folder:
            if home.parent in writer_folders and "_hparams_/experiment" in file.other_tags:
                continue  # `add_hparams` files a summary of the run under it, at step 0.
            if curve := _curve_of(file, writer_folders):
                home, names = curve
            elif home.name in _PHASE_FOLDERS:
                home, names = home.parent, {tag: f"{home.name}/{tag}" for tag in file.tags}
        parts = home.relative_to(folder).parts
        runs[folder.joinpath(*(p for p in parts if not _LAUNCH_FOLDER.fullmatch(p)))][file] = names
    homes = {
        next(iter(run)).path.parent if not home.exists() else home: run
        for home, run in runs.items()
        if any(file.tags for file in run)
    }
    if len(homes) > 1:
        # The folder itself cannot be named apart from the runs under it, but its file can.
        raise several_runs_error(
            folder, [next(iter(run)).path if at == folder else at for at, run in homes.items()]
        )
    return next(iter(homes.values()), {})


def _curve_of(file: EventFile, writer_folders: set[Path]) -> tuple[Path, dict[str, str]] | None:
    """`add_scalars("a/b", {"c": 1})` logs a/b in a_b_c/ (torch) or a/b/c/ (tensorboardX)."""
    if len(file.tags) != 1:
        return None
    [tag] = file.tags
    for home in file.path.parent.parents:
        if home in writer_folders:
            below = file.path.parent.relative_to(home).as_posix()
            if below.startswith((tag + "/", tag.replace("/", "_") + "_")):
                return home, {tag: f"{tag}/{below[len(tag) + 1 :]}"}
    return None


def _record(
    files: list[EventFile], names: dict[EventFile, dict[str, str]], recorder: Recorder
) -> None:
    metrics: dict[str, int] = {}
    for file in files:
        # One place is spare, so that PURGE, which is -1, maps to itself.
        renumbered = np.full(file.points["tag"].max() + 2, PURGE, np.int32)
        for tag, number in file.tags.items():
            renumbered[number] = metrics.setdefault(names[file][tag], len(metrics))
        file.points["tag"] = renumbered[file.points["tag"]]
        if files[1:]:
            file.points["time"] = np.maximum.accumulate(np.maximum(file.points["time"], 0))
    points = np.concatenate([file.points for file in files]) if files[1:] else files[0].points
    sources = np.repeat(np.arange(len(files), dtype=np.int32), [len(file.points) for file in files])
    if len(files) > 1 and not _any_rivals(files, names):
        order = np.argsort(points["time"], kind="stable")
        points, sources = points[order], sources[order]
    tags, steps, values = points["tag"], points["step"], points["value"]

    changes_file = np.ones(len(points), np.bool_)
    changes_file[1:] = sources[1:] != sources[:-1]
    opens_row = changes_file | (tags == PURGE)
    opens_row[1:] |= steps[1:] != steps[:-1]
    rows = opens_row.astype(np.int64)
    rows.cumsum(out=rows)
    firsts = np.unique(sources[changes_file], return_index=True)[1]
    recorder.file_starts.extend(sorted(rows[changes_file][firsts].tolist()))
    recorder.purges += map(Purge, rows[tags == PURGE].tolist(), steps[tags == PURGE].tolist())

    narrow = np.min_scalar_type(-len(metrics) - 1)
    tracks = [recorder.tracks[name] for name in metrics]
    # In slices that fit the processor's cache, so that time stays in step with size.
    for start in range(0, len(points), _SLICE_POINTS):
        part = slice(start, start + _SLICE_POINTS)
        by_tag = np.argsort(tags[part].astype(narrow), kind="stable")
        bounds = np.searchsorted(tags[part][by_tag], np.arange(len(tracks) + 1))
        for track, (first, last) in zip(tracks, pairwise(bounds), strict=True):
            if first < last:
                chosen = by_tag[first:last]
                track.rows.frombytes(rows[part][chosen].tobytes())
                track.steps.frombytes(steps[part][chosen].tobytes())
                track.values.frombytes(values[part][chosen].tobytes())


def _any_rivals(files: list[EventFile], names: dict[EventFile, dict[str, str]]) -> bool:
    """Whether two files logged one metric at the same time, as ranks do.

    Their points must not be interleaved, or each would seem to restart the other.
    """
    busy_until: dict[str, float] = {}
    for file in files:
        first, last = file.points["time"][[0, -1]]
        for name in names[file].values():
            if busy_until.get(name, -1) >= first:
                return True
            busy_until[name] = last
    return False
