import os
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_tensor_proto

from check_metrics import History, SourceError, load

ROWS = [(step, {"loss": step / 4}) for step in range(1, 6)]
LOGS = st.dictionaries(
    st.from_regex(r"[a-z]{1,9}(/[a-zé_]{1,150})?", fullmatch=True),
    st.dictionaries(st.integers(0, 300) | st.integers(0, 2**62), st.floats(width=32), min_size=1),
    max_size=5,
)


class Tf2Writer(Writer):
    def add_scalar(self, tag, value, step):
        super().add_scalar(tag, np.float32(value), step)


@pytest.fixture(scope="module", params=["torch.utils.tensorboard", "tensorboardX"])
def summary_writer(request):
    return pytest.importorskip(request.param).SummaryWriter


def round_trip(writer_class, folder, log):
    writer = writer_class(str(folder))
    for step, tag, value in sorted((s, t, v) for t in log for s, v in log[t].items()):
        writer.add_scalar(tag, value, step)
    writer.close()
    history = load(folder)
    assert history.notes == ()
    return history.to_dict()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(LOGS)
def test_round_trip_through_summary_writers(summary_writer, tmp_path_factory, log):
    assert round_trip(summary_writer, tmp_path_factory.mktemp("tb"), log) == History(log).to_dict()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(LOGS)
def test_round_trip_through_tensor_scalars(tmp_path_factory, log):
    assert round_trip(Tf2Writer, tmp_path_factory.mktemp("tb"), log) == History(log).to_dict()


def test_text_histograms_and_hparams_are_passed_over(summary_writer, tmp_path):
    with summary_writer(str(tmp_path)) as writer:
        writer.add_text("sample", "0.5", 1)
        writer.add_histogram("weights", np.arange(9.0), 1)
        writer.add_hparams({"lr": 0.1}, {"loss": 9.0})
        writer.add_scalar("loss", 0.9, 1)
    assert dict(load(tmp_path)) == {"loss": {1: 0.8999999761581421}}


def test_add_scalars_keeps_its_curves_apart(summary_writer, tmp_path):
    with summary_writer(str(tmp_path)) as writer:
        writer.add_scalars("a/loss", {"train": 1.0, "held_out": 2.0}, 1)
    assert dict(load(tmp_path)) == {"a/loss/train": {1: 1.0}, "a/loss/held_out": {1: 2.0}}


def test_purge_step_discards_later_steps_though_nothing_follows(summary_writer, tmp_path, events):
    events(tmp_path / "old.tfevents", ROWS)
    summary_writer(str(tmp_path), purge_step=3).close()
    history = load(tmp_path)
    assert history["loss"] == {1: 0.25, 2: 0.5}
    assert "purged the steps from 3" in history.notes[0]


def tensor_event(step, tensor, plugin=None):
    plugin_data = SummaryMetadata.PluginData(plugin_name=plugin)
    metadata = SummaryMetadata(plugin_data=plugin_data) if plugin else None
    value = Summary.Value(tag="x", tensor=tensor, metadata=metadata)
    return Event(wall_time=2000.0, step=step, summary=Summary(value=[value]))


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        (TensorProto(dtype="DT_FLOAT", float_val=[0.5]), 0.5),
        (TensorProto(dtype="DT_DOUBLE", double_val=[0.1]), 0.1),
        (TensorProto(dtype="DT_FLOAT", tensor_content=struct.pack("<f", -2)), -2),
        (TensorProto(dtype="DT_DOUBLE", tensor_content=struct.pack("<d", 0.1)), 0.1),
        (TensorProto(dtype="DT_INT32", int_val=[-7]), -7),
        (TensorProto(dtype="DT_INT64", int64_val=[2**40]), 2**40),
        (TensorProto(dtype="DT_HALF", half_val=[0x3E00]), 1.5),
        (TensorProto(dtype="DT_BFLOAT16", half_val=[0x3FC0]), 1.5),
        (make_tensor_proto(np.array([3.0], np.float32)), 3),
    ],
)
def test_tensor_scalars_whose_metadata_comes_once(tmp_path, events, tensor, value):
    rows = [tensor_event(0, tensor, "scalars"), tensor_event(1, tensor)]
    assert load(events(tmp_path / "tfevents", rows))["x"] == {0: value, 1: value}


@pytest.mark.parametrize(("shape", "plugin"), [((2,), None), ((), "mesh")])
def test_other_tensors_are_passed_over(tmp_path, events, shape, plugin):
    tensor = make_tensor_proto(np.ones(shape, np.float32))
    rows = [tensor_event(0, tensor, plugin), tensor_event(1, tensor)]
    assert not load(events(tmp_path / "tfevents", rows))


def test_merged_summaries_negative_steps_and_fields_in_any_order(tmp_path, events):
    def summary(**values):
        return Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])

    backwards = [Event(summary=summary(a=3)), Event(step=7), Event(wall_time=2000.0)]
    rows = [
        Event(step=-1, summary=summary(a=1, b=2)),
        Event(),
        b"".join(part.SerializeToString() for part in backwards),
    ]
    assert dict(load(events(tmp_path / "tfevents", rows))) == {"a": {-1: 1, 7: 3}, "b": {-1: 2}}


def test_no_point_is_lost_between_batches_or_around_a_large_record(tmp_path, events, monkeypatch):
    monkeypatch.setattr("check_metrics.readers.tensorboard.records._BATCH_BYTES", 1000)
    monkeypatch.setattr("check_metrics.readers.tensorboard._SLICE_POINTS", 64)
    rows = [(step, {"loss": step}) for step in range(500)]
    rows.insert(250, Event(graph_def=b"x" * 5000))
    assert load(events(tmp_path / "tfevents", rows))["loss"] == {s: s for s in range(500)}


def test_a_file_cut_at_any_byte_keeps_its_whole_records(tmp_path, events, read):
    ends = [events(tmp_path / "a", ROWS[:count]).stat().st_size for count in range(6)]
    whole = (tmp_path / "a").read_bytes()
    for size in range(1, len(whole)):
        history = read("cut.tfevents", whole[:size])
        assert len(history.get("loss", {})) == sum(end <= size for end in ends[1:])
        assert any("cut-off" in note for note in history.notes) == (size not in ends)


def test_zeros_left_by_a_crash_end_the_data(tmp_path, events, read):
    whole = events(tmp_path / "a", ROWS).read_bytes()
    assert len(read("tfevents", whole + bytes(100))["loss"]) == 5
    assert len(read("tfevents", whole[:-10] + bytes(100))["loss"]) == 4


def test_any_flipped_bit_is_an_error_with_its_position(tmp_path, events, read):
    ends = [0] + [events(tmp_path / "a", ROWS[:count]).stat().st_size for count in range(6)]
    for position in range(ends[-1]):
        damaged = bytearray((tmp_path / "a").read_bytes())
        damaged[position] ^= 4
        start = max(end for end in ends if end <= position)
        with pytest.raises(SourceError, match=f"at byte {start} has a wrong checksum"):
            read("tfevents", bytes(damaged))


def test_a_record_that_is_no_event_is_an_error(tmp_path, events):
    start = events(tmp_path / "tfevents", ROWS).stat().st_size
    with pytest.raises(SourceError, match=f"at byte {start} is not an event"):
        load(events(tmp_path / "tfevents", [*ROWS, b"\x2a\x7fshort", *ROWS]))


def test_files_are_ordered_by_logged_time_and_empty_ones_do_not_matter(tmp_path, events):
    events(tmp_path / "tfevents.3", [], started=500)
    events(tmp_path / "tfevents.2", ROWS, started=1000)
    os.utime(events(tmp_path / "tfevents.1", [(4, {"loss": 9})], started=2000), (1, 1))
    events(tmp_path / "tfevents.0", [], started=3000)
    assert load(tmp_path)["loss"] == {1: 0.25, 2: 0.5, 3: 0.75, 4: 9}


def test_ranks_that_log_at_the_same_time_are_not_interleaved(tmp_path, events):
    events(tmp_path / "tfevents.0", ROWS, started=1000)
    events(tmp_path / "tfevents.1", [(s, {"loss": 9}) for s in range(1, 6)], started=1001, tick=2)
    assert load(tmp_path)["loss"] == dict.fromkeys(range(1, 6), 9)


def test_a_process_that_outlives_a_restart_keeps_what_it_logged_afterwards(tmp_path, events):
    events(tmp_path / "tfevents.0", ROWS, started=1000)
    events(tmp_path / "tfevents.1", [(2, {"eval": 1}), (4, {"eval": 2})], started=1001, tick=30)
    events(tmp_path / "tfevents.2", [(s, {"loss": 9}) for s in (3, 4)], started=1040)
    assert load(tmp_path)["eval"] == {2: 1, 4: 2}


def test_keras_phases_stay_apart(tmp_path, events):
    events(tmp_path / "train" / "tfevents", [(0, {"loss": 1})])
    events(tmp_path / "validation" / "tfevents", [(0, {"loss": 2})])
    assert dict(load(tmp_path)) == {"train/loss": {0: 1}, "validation/loss": {0: 2}}
    assert dict(load(tmp_path / "train")) == {"loss": {0: 1}}


@pytest.mark.parametrize("runs", [("a", "b"), ("a/train", "b/train"), (".", "b"), ("a", "a/b")])
def test_several_runs_are_named(tmp_path, events, runs):
    for run in runs:
        events(tmp_path / run / "tfevents", ROWS)
    with pytest.raises(SourceError, match=r"several runs: .*b.*Name the one"):
        load(tmp_path)
