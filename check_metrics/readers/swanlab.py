"""SwanLab's local files: the .swanlab log that each launch of a run writes, in every mode.

Its records are JSON up to SwanLab 0.7, and protobuf from 0.8 on.
"""

import math
import re
import struct
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from check_metrics.errors import SourceError
from check_metrics.readers.leveldb_log import damage_error, header_of, records
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.runs import several_runs_error
from check_metrics.readers.text import parse_json
from check_metrics.readers.values import number, whole_step
from check_metrics.readers.wire import fields, integer, members, text

_HEADER = b":SWL\xd6\xe1"
# The dashboard's database lies above the runs' folders, and holds no values.
_DASHBOARD = "runs.swanlab"
_LAUNCH_FOLDER = re.compile(r"run-\d+_\d+-(.+)")
# The hardware monitor counts its own samples as steps.
_MONITOR = "__swanlab__"

# Field numbers of record.proto, data.proto and run.proto.
_FINISH, _SCALAR = 11, 13
_KEY, _STEP, _VALUE, _NUMBER = 1, 2, 5, 1
_STATE, _FINISHED = 1, 1


class _Point(NamedTuple):
    metric: str
    step: int
    value: float


class _Ending(NamedTuple):
    is_success: bool


def read(path: Path, recorder: Recorder) -> None:
    read_run(path.parent, [path], recorder)


def read_run(folder: Path, paths: list[Path], recorder: Recorder) -> None:
    """A resumed run has a new folder for each launch, named for its time and the run's id."""
    runs: dict[object, list[Path]] = defaultdict(list)
    for path in sorted(path for path in paths if path.name != _DASHBOARD):
        launch = _LAUNCH_FOLDER.fullmatch(path.parent.name)
        runs[launch[1] if launch else path].append(path)
    if len(runs) > 1:
        apart = len({run[0].parent for run in runs.values()}) == len(runs)
        raise several_runs_error(folder, [r[0].parent if apart else r[0] for r in runs.values()])
    if not runs:
        raise SourceError(
            f"{paths[0]} holds no values. Name a run's folder that has a .swanlab file of its own, "
            "or export the run as CSV."
        )
    recorder.note_unused_step_key("SwanLab's logs")
    [launches] = runs.values()
    ending = [_read_launch(path, recorder) for path in launches][-1]
    if ending is None:
        recorder.problems.append("SwanLab says that the run has not ended, or was killed.")
    elif not ending.is_success:
        recorder.problems.append("SwanLab says that the run crashed or was interrupted.")


def _read_launch(path: Path, recorder: Recorder) -> _Ending | None:
    header = header_of(path)
    decode = {_HEADER + b"\1": _from_json, _HEADER + b"\2": _from_protobuf}.get(header)
    if decode is None:
        if _HEADER.startswith(header):
            return None
        raise SourceError(f"{path} is no .swanlab file of version 1 or 2. Export the run as CSV.")
    recorder.start_file()
    ending = None
    for offset, record in records(path, recorder):
        try:
            found = decode(record)
        except (ValueError, LookupError, TypeError, struct.error):
            raise damage_error(path, offset, "cannot be decoded") from None
        if isinstance(found, _Ending):
            ending = found
        elif found and not found.metric.startswith(_MONITOR):
            recorder.add(found.step, [(found.metric, found.value)])
    return ending


def _from_json(record: bytes) -> _Point | _Ending | None:
    parsed = parse_json(record.decode())
    kind, data = parsed["model_type"], parsed["data"]
    if kind == "Footer":
        return _Ending(data["success"] is True)
    if kind != "Scalar":
        return None
    step, value = whole_step(data["step"]), number(data["metric"]["data"])
    if step is None:
        raise ValueError("The step is not a whole number.")
    return _Point(str(data["key"]), step, math.nan if value is None else value)


def _from_protobuf(record: bytes) -> _Point | _Ending | None:
    parts = dict(fields(record))
    if _FINISH in parts:
        return _Ending(integer(record, members(record, parts[_FINISH]).get(_STATE)) == _FINISHED)
    if _SCALAR not in parts:
        return None
    scalar = members(record, parts[_SCALAR])
    value = 0.0 if _VALUE in scalar else math.nan  # Protobuf leaves a zero unwritten.
    if span := members(record, scalar.get(_VALUE)).get(_NUMBER):
        [value] = struct.unpack("<d", record[span.start : span.end])
    return _Point(text(record, scalar.get(_KEY)), integer(record, scalar.get(_STEP)), value)
