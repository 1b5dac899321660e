"""MLflow's file store, `mlruns/EXPERIMENT/RUN`, which is read without the mlflow package.

Its runs have the same parts as a server's, so the server's reader builds on this one.
"""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from check_metrics.english import counted
from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.runs import several_runs_error
from check_metrics.readers.services.tracked import State, TrackedRun
from check_metrics.readers.values import number, whole_step

META_FILE = "meta.yaml"
# The file store writes a status as its number.
_STATES: dict[str, State] = {
    **dict.fromkeys(("3", "FINISHED"), "finished"),
    **dict.fromkeys(("4", "FAILED", "5", "KILLED"), "failed"),
}
_FIELD = re.compile(r"^(\w+): *['\"]?(.*?)['\"]?$", re.MULTILINE)


class LoggedValue(NamedTuple):
    time: int  # in milliseconds
    step: int
    metric: str
    value: float


def is_run(meta: Path) -> bool:
    """Experiments and logged models have such a file too."""
    if not (meta.is_file() and meta.with_name("metrics").is_dir()):
        return False
    info = _info(meta)
    return bool({"run_id", "run_uuid"} & info.keys()) and info.get("lifecycle_stage") != "deleted"


def read_run(folder: Path, metas: list[Path], step_key: str | None) -> Recorder:
    homes = [meta.parent for meta in metas]
    live = [home for home in homes if any((home / "metrics").iterdir())]
    if len(live) > 1:
        raise several_runs_error(folder, live)
    return run_in((live or homes)[0]).record(step_key)


def run_in(folder: Path) -> TrackedRun:
    tags, params = (
        {name: _text(path) for name, path in _files(folder / part)} for part in ("tags", "params")
    )
    info = _info(folder / META_FILE)
    return tracked_run(info, tags, params, str(folder), None, partial(_log_into, folder))


def tracked_run(
    info: Mapping[str, Any],
    tags: Mapping[str, str],
    params: Mapping[str, str],
    address: str,
    url: str | None,
    log_into: Callable[[Recorder], None],
) -> TrackedRun:
    run_id = info.get("run_id") or info["run_uuid"]
    start, end = ((number(info.get(key)) or 0) / 1000 for key in ("start_time", "end_time"))
    return TrackedRun(
        service="MLflow",
        id=run_id,
        address=address,
        name=tags.get("mlflow.runName") or info.get("run_name") or run_id,
        labels=tuple(value for tag, value in tags.items() if not tag.startswith("mlflow.")),
        state=_STATES.get(str(info.get("status")), "running"),
        started=datetime.fromtimestamp(start, UTC),
        seconds=max(end - start, 0),
        commit=tags.get("mlflow.source.git.commit"),
        branch=tags.get("mlflow.source.git.branch"),
        url=url,
        settings=params,
        log_into=log_into,
    )


def record_points(points: Mapping[str, Sequence[LoggedValue]], recorder: Recorder) -> None:
    """MLflow keeps each metric apart. Their times restore the order that shows a restart."""
    recorder.note_unused_step_key("MLflow's metrics")
    recorder.unproven_ending = "MLflow also marks a run as FINISHED after an uncaught exception."
    # Its system monitor counts its own samples as steps.
    recorder.apart.update(name for name in points if name.startswith("system/"))
    with_steps = []
    for name, logged in points.items():
        stepped, stepless = _split_off_stepless(logged)
        with_steps.append(stepped)
        if stepless:
            own_name = f"{name} (no step)" if stepped else name
            recorder.settled[own_name] = dict(enumerate(stepless, 1))
            recorder.notes.append(
                f"{name!r} was logged with no step {counted(len(stepless), 'time')}. "
                f"Those values are {own_name!r}, numbered from 1."
            )
    for point in heapq.merge(*with_steps, key=lambda point: (point.time, point.step)):
        recorder.add(point.step, [(point.metric, point.value)])


def _split_off_stepless(points: Sequence[LoggedValue]) -> tuple[list[LoggedValue], list[float]]:
    """MLflow gives step 0 to a value that was logged with no step.

    A return to step 0 is a restart only if the metric then logs its earlier steps again.
    """
    if len(points) > 1 and not any(point.step for point in points):
        return [], [point.value for point in points]
    stepped: list[LoggedValue] = []
    stepless: list[float] = []
    zeros: list[LoggedValue] = []
    for point in points:
        if point.step == 0 and stepped and stepped[-1].step > 0:
            zeros.append(point)
            continue
        if zeros and point.step <= stepped[-1].step:
            stepped.append(zeros.pop())
        stepless += (zero.value for zero in zeros)
        zeros.clear()
        stepped.append(point)
    return stepped, stepless + [zero.value for zero in zeros]


def _log_into(folder: Path, recorder: Recorder) -> None:
    files = _files(folder / "metrics")
    record_points({name: list(_points(name, path, recorder)) for name, path in files}, recorder)


def _points(metric: str, path: Path, recorder: Recorder) -> Iterator[LoggedValue]:
    """A line holds a time, a value and a step. Old ones lack the step, and some name a dataset."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for position, line in enumerate(file, 1):
            if not (words := line.split()):
                continue
            time, value, step = [*words, "0", "0"][:3]
            if not line.endswith("\n"):
                known = {metric: number(value) if len(words) > 2 else None}
                recorder.cut_off(path, f"line {position}", None, known)
                return
            try:
                point = LoggedValue(int(time), int(step), metric, float(value))
            except ValueError:
                point = None
            if point is None or len(words) < 2 or whole_step(point.step) is None:
                raise SourceError(
                    f"{path}, line {position}: {line.strip()!r:.60} is not a time, a value and a "
                    "step. Copy the run's folder again."
                )
            yield point


def _files(folder: Path) -> list[tuple[str, Path]]:
    """A name with slashes is a path of folders. Links may lead to another run, so none is read."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and not path.is_symlink())
    return sorted((path.relative_to(folder).as_posix(), path) for path in paths)


def _info(meta: Path) -> dict[str, str]:
    return dict(_FIELD.findall(_text(meta)))


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")
