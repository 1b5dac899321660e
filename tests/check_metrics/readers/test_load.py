"""Telling formats apart, and finding the run in a folder."""

import gzip
import json
import os
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from check_metrics import History, SourceError, check, load
from check_metrics.readers import FORMATS

ROW = '{"step": 1, "a": 2}\n'
SETTINGS = {"recipe.yaml": "max_steps: 5\n", "run.json": '{"step": 3}', "trainer.json": "{"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def state(last):
    return json.dumps({"log_history": [{"step": last, "a": 2}]})


@pytest.mark.parametrize("format", [None, *FORMATS])
def test_an_empty_source_is_incomplete(tmp_path, read, format):
    for history in load(tmp_path, format=format), read("run.log", "", format=format):
        assert check(history, ['max(data["a"]) < 1']).status == "incomplete"


def test_a_finished_run_folder_gives_only_its_dump(tmp_path, events):
    events(tmp_path / "tb" / "tfevents", [(1, {"b": 1})])
    fill(tmp_path, {**SETTINGS, "metrics.json": '{"a": {"1": 2}}', "verdict.json": "{}"})
    assert dict(load(tmp_path)) == {"a": {1: 2}}


@pytest.mark.parametrize(
    "files",
    [
        {"metrics.jsonl": ROW},
        {"deep/down/log.csv": "step,a\n1,2\n", "labels.csv": "id,name\n1,cat\n"},
        {"run.log": "step:1 - a:2\n"},
        {"log.jsonl": ROW, "args.json": '{"lr": 0.1}', "prompts.jsonl": '{"q": "?"}\n'},
        {"metrics.jsonl": ROW, "timings.jsonl": '{"step": 1, "b": 2}\n'},
        {"checkpoint-1/trainer_state.json": state(1), "checkpoint-1/config.json": "{}"},
    ],
)
def test_the_log_is_found_among_other_files(tmp_path, files):
    assert dict(load(fill(tmp_path, {**SETTINGS, "run.log": "hello\n", **files}))) == {"a": {1: 2}}


def test_a_run_folder_before_its_first_step_is_empty(tmp_path):
    assert not load(fill(tmp_path, {**SETTINGS, "run.log": "Traceback\n"}))


def test_the_furthest_checkpoint_is_read(tmp_path):
    fill(tmp_path, {f"checkpoint-{step}/trainer_state.json": state(step) for step in (90, 100)})
    assert load(tmp_path)["a"] == {100: 2}


def test_gate_records_of_several_processes_make_one_run(tmp_path):
    def record(name, *steps):
        return json.dumps({"metric": name, "series": [[step, 1] for step in steps]}) + "\n"

    files = {"1.jsonl": record("a", 2, 3), "2.jsonl": record("a", 0, 1), "3.jsonl": record("b", 0)}
    assert dict(load(fill(tmp_path, files))) == {"a": dict.fromkeys(range(4), 1), "b": {0: 1}}


def test_of_several_kinds_the_one_read_is_named_and_format_picks_another(tmp_path, events):
    events(fill(tmp_path, {"log.jsonl": ROW}) / "tfevents", [(1, {"b": 1})])
    assert list(load(tmp_path)) == ["b"]
    assert "the TensorBoard events gave the metrics" in load(tmp_path).notes[0]
    assert list(load(tmp_path, format="jsonl")) == ["a"]


def test_a_link_back_to_the_folder_is_followed_once(tmp_path):
    (fill(tmp_path, {"log.jsonl": ROW}) / "again").symlink_to(tmp_path)
    assert list(load(tmp_path)) == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/log.jsonl": ROW, "b/log.jsonl": ROW}, "several logs: a/log.jsonl, b/log.jsonl"),
        ({"a/trainer_state.json": state(1), "b/trainer_state.json": state(1)}, "runs: a, b"),
        ({"log.csv": "time,a\n1,2\n"}, "no step numbers"),
        ({"log.jsonl": ROW + "oops\n" + ROW, "run.log": "step:1 - a:2\n"}, "line 2"),
    ],
)
def test_a_folder_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(SourceError, match=message):
        load(fill(tmp_path, files))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ROW.encode("utf-16"), {}, "is not UTF-8 text"),
        (gzip.compress(ROW.encode(), mtime=0), {}, "Unpack it"),
        (b"\x89PNG\r\n\x1a\n\0\0", {}, "any known form.*--format"),
        (ROW, {"format": "tensorbord"}, "Did you mean 'tensorboard'"),
        (ROW, {"format": "tensorboard"}, "is no TensorBoard event file"),
        (ROW * 2, {"step_key": "stepp"}, "Did you mean 'step'"),
    ],
)
def test_a_file_is_refused_with_what_to_do(read, content, options, message):
    with pytest.raises(SourceError, match=message):
        read("log", content, **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    with pytest.raises(SourceError, match=r"does not exist. Did you mean 'metrics\.jsonl'"):
        load(fill(tmp_path, {"metrics.jsonl": ROW}) / "metric.jsonl")


def test_a_pipe_is_read():
    out, into = os.pipe()
    os.write(into, (ROW * 2).encode())
    os.close(into)
    with os.fdopen(out):
        assert dict(load(f"/dev/fd/{out}")) == {"a": {1: 2}}


def test_names_cannot_drive_the_terminal_and_a_wrong_encoding_is_noted(read):
    assert "\x1b" not in read("\x1b[2J.jsonl", ROW + "{").notes[0]
    assert "Save the file as UTF-8" in read("a.csv", "step,é\n1,2\n".encode("cp1252")).notes[0]


@pytest.mark.parametrize("files", [{"a.json": '{"a": {"1": 2}}'}, {"a.jsonl": ROW}])
def test_json_needs_no_heavy_import(tmp_path, files):
    script = (
        "import sys; from check_metrics.readers import load; assert load(sys.argv[1]);"
        "print({'numpy', 'pandas', 'scipy', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, fill(tmp_path, files)]
    assert subprocess.check_output(command, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"a": {"start_step": 1, "step_interval": 5, "values": [1, 2]}, "b": {"1": 2}}'),
        ("a.jsonl", ROW + '{"step": 2, "data": {"a": 1}}\n{"metric": "b", "series": [[1, 2]]}\n'),
        ("a.csv", 'title\nstep;a;b\n1;0,5;"x"\n2;1.000,5;\n1;3;y\n'),
        ("a.log", "step:1 - a/b:1 - c:2\nstep 2: {'a/b': [1], 'c': 1}\nstep:1 - a/b:3 - c:2\n"),
    ],
)
def test_garbled_text_is_read_or_refused_but_never_crashes(read, name, text):
    rng = random.Random(0)
    histories = []
    for _ in range(300):
        chars = list(text)
        for _ in range(rng.randint(1, 3)):
            chars[rng.randrange(len(chars))] = rng.choice(["", "9" * 30, *"\"',;:{}[]\n\0.-e1 ²"])
        with suppress(SourceError):
            histories.append(read(name, "".join(chars)))
    assert histories
    assert all(History(each.to_dict()).to_dict() == each.to_dict() for each in histories)
