"""The records are as SwanLab 0.6.13 (JSON) and 0.10.7 (protobuf) write them."""

import json
import struct

import pytest

from check_metrics import SourceError, check, load

from .leveldb_files import log_file


def as_json(points, ending):
    def scalar(key, step, value):
        value = {"nan": "NaN", "inf": "INF"}.get(str(value), value)
        return "Scalar", {"metric": {"index": step, "data": value}, "key": key, "step": step}

    records = [("Log", {"message": "step 9: loss 9.5", "epoch": 1}), *(scalar(*p) for p in points)]
    records += [("Footer", {"success": ending == "finished"})] * bool(ending)
    encoded = [json.dumps({"model_type": kind, "data": data}).encode() for kind, data in records]
    return log_file(encoded, b":SWL\xd6\xe1\1")


def as_protobuf(points, ending):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def scalar(key, step, value):
        number = b"\x09" + struct.pack("<d", value) if value else b""
        return field(
            13, field(1, key.encode()) + bytes([0x10, step]) * bool(step) + field(5, number)
        )

    state = b"\x08\1" if ending == "finished" else b"\x08\2"
    records = [*(scalar(*point) for point in points), *[field(11, state)] * bool(ending)]
    return log_file(records, b":SWL\xd6\xe1\2")


@pytest.fixture(params=[as_json, as_protobuf])
def launch(request, tmp_path):
    def launch(name, points, ending="finished"):
        (folder := tmp_path / f"run-20260101_{name}/logs/0").mkdir(parents=True)
        (folder / "1000.log").write_text('{"index": 5, "data": 1, "create_time": "", "epoch": 1}\n')
        (folder.parents[1] / "backup.swanlab").write_bytes(request.param(points, ending))
        (tmp_path / "runs.swanlab").write_bytes(b"SQLite format 3\0")
        return folder

    return launch


def test_a_folder_gives_its_names_and_steps_and_not_the_hardware(launch, tmp_path):
    losses = [
        ("train/loss", step, float(v)) for step, v in [(0, 2), (10, "nan"), (20, "inf"), (30, 0)]
    ]
    chart = launch("01-abc", [*losses, ("__swanlab__.cpu.pct", 99, 5.0)])
    history = load(tmp_path)
    assert history.to_dict() == {"train/loss": {"0": 2, "10": "NaN", "20": "Infinity", "30": 0}}
    assert history.problems == ()
    assert dict(load(chart / "1000.log")) == {"data": {5: 1}}


@pytest.mark.parametrize("ending", ["crashed", None])
def test_a_run_that_did_not_finish_never_passes(launch, tmp_path, ending):
    launch("01-abc", [("a", 1, 1.0)], ending)
    assert check(tmp_path, ['max(data["a"]) < 2']).status == "incomplete"


def test_launches_of_one_run_are_joined_and_other_runs_are_not(launch, tmp_path):
    launch("01-abc", [("a", step, 9.0) for step in (1, 2, 3)], "crashed")
    launch("02-abc", [("a", 2, 1.0)])
    assert (load(tmp_path)["a"], load(tmp_path).problems) == ({1: 9, 2: 1}, ())
    launch("03-xyz", [("a", 1, 1.0)])
    with pytest.raises(SourceError, match="several runs"):
        load(tmp_path)
