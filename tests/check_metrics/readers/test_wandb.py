import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from check_metrics import History, SourceError, load

from .leveldb_files import BLOCK, log_file

HEADER = b":W&B\xe1\xbe\x00"


@pytest.fixture(scope="module")
def wandb(tmp_path_factory):
    """Without these settings W&B reports errors, and probes cloud metadata addresses."""
    home = tmp_path_factory.mktemp("wandb_home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_CONSOLE", "off")
        for name in ("_DISABLE_STATS", "_DISABLE_META", "_DISABLE_MACHINE_INFO", "SILENT"):
            patch.setenv(f"WANDB_{name}", "true")
        for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR", "DIR"):
            patch.setenv(f"WANDB_{name}", str(home))
        module = pytest.importorskip("wandb")
        yield module
        module.teardown()


def history_record(**values):
    """A Record as older clients wrote it, with each value as JSON text."""

    def field(key, data):
        size, prefix = len(data), b""
        while size > 127:
            size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
        return key + prefix + bytes([size]) + data

    items = [
        field(b"\x0a", field(b"\x0a", key.encode()) + field(b"\x82\x01", json.dumps(v).encode()))
        for key, v in values.items()
    ]
    return field(b"\x12", b"".join(items))


RECORDS = [history_record(_step=step, loss=step / 4) for step in range(4)]
VALUES = st.floats() | st.integers(-(2**40), 2**40)


@settings(derandomize=True, max_examples=4, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.sampled_from(["a", "b/c", "é.d"]), VALUES), min_size=20))
def test_round_trip_through_wandb(wandb, tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("run")
    with wandb.init(dir=folder) as run:
        for step, row in enumerate(rows):
            run.log(row, step=step)
    logged = {k: {s: r[k] for s, r in enumerate(rows) if k in r} for row in rows for k in row}
    got = {name: series for name, series in load(folder).to_dict().items() if name[0] != "_"}
    assert got == History(logged).to_dict()


def test_nested_values_media_and_a_step_key_of_the_runs_own(wandb, tmp_path):
    with wandb.init(dir=tmp_path) as run:
        for step in (10, 20):
            media = {"weights": wandb.Histogram([1, 2]), "text": "x" * 3 * BLOCK, "none": None}
            run.log({"global_step": step, "train": {"loss": step / 4}, "ok": True, **media})
    history = load(tmp_path)
    assert {name for name in history if name[0] != "_"} == {"global_step", "train/loss", "ok"}
    assert history["train/loss"] == {0: 2.5, 1: 5}
    assert "To count by 'global_step' instead" in history.notes[-1]
    assert load(tmp_path, step_key="global_step")["train/loss"] == {10: 2.5, 20: 5}


def test_values_as_json_text(read):
    record = history_record(_step=0, a=math.nan, b="Infinity", c={"_type": "image", "width": 3})
    history = read("run.wandb", log_file([record]))
    assert history.to_dict() == {"a": {"0": "NaN"}, "b": {"0": "Infinity"}}


@pytest.mark.parametrize("spare", range(9))
def test_a_record_may_end_anywhere_near_the_end_of_a_block(read, spare):
    def padded(size):
        return history_record(_step=0, loss=0, text="x" * size)

    size = 30000 + BLOCK - spare - len(log_file([padded(30000)]))
    assert len(read("run.wandb", log_file([padded(size), *RECORDS[1:]]))["loss"]) == 4


def test_a_file_cut_at_any_byte_keeps_its_whole_records(read):
    ends = [len(log_file(RECORDS[:count])) for count in range(5)]
    for size in range(len(HEADER), ends[-1]):
        history = read("run.wandb", log_file(RECORDS)[:size])
        assert len(history.get("loss", {})) == sum(end <= size for end in ends[1:])
        assert bool(history.notes) == (size not in ends)


def test_a_record_cut_between_its_blocks(read):
    history = read("run.wandb", log_file([*RECORDS, history_record(text="x" * BLOCK)])[:BLOCK])
    assert len(history["loss"]) == 4
    assert "cut-off" in history.notes[0]


def test_any_flipped_bit_is_an_error_with_its_position(read):
    ends = [len(log_file(RECORDS[:count])) for count in range(5)]
    for position in range(len(HEADER), ends[-1]):
        damaged = bytearray(log_file(RECORDS))
        damaged[position] ^= 4
        with pytest.raises(SourceError, match=f"byte {max(e for e in ends if e <= position)} "):
            read("run.wandb", bytes(damaged))


def test_another_version_is_refused(read):
    with pytest.raises(SourceError, match="version 0"):
        read("run.wandb", HEADER[:-1] + b"\x09")


def write_launch(folder, name, steps, started):
    folder.mkdir()
    records = [history_record(_step=s, _timestamp=started + s, loss=started) for s in steps]
    (folder / name).write_bytes(log_file(records))


def test_a_resumed_run_is_one_run_and_latest_run_is_no_second_one(tmp_path):
    write_launch(tmp_path / "run-b", "run-abc.wandb", range(5), started=100)
    write_launch(tmp_path / "run-a", "run-abc.wandb", [2], started=200)
    (tmp_path / "latest-run").symlink_to("run-a")
    assert load(tmp_path)["loss"] == {0: 100, 1: 100, 2: 200}


def test_several_runs_are_named(tmp_path):
    write_launch(tmp_path / "run-a", "run-a.wandb", [0], started=100)
    write_launch(tmp_path / "run-b", "run-b.wandb", [0], started=200)
    with pytest.raises(SourceError, match="several runs: run-a, run-b"):
        load(tmp_path)


def test_the_history_file_of_older_clients(tmp_path):
    (tmp_path / "wandb-history.jsonl").write_text('{"_step": 0, "loss": 2}\n')
    (tmp_path / "wandb-events.jsonl").write_text('{"system.cpu": 9, "_runtime": 1}\n')
    assert dict(load(tmp_path)) == dict(load(tmp_path, format="wandb")) == {"loss": {0: 2}}
