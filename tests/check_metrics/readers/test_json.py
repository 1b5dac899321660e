import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from check_metrics import History, SourceError, load

LINES = '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25}\n'
LOSS = {"loss": {1: 0.5, 2: 0.25}}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.dictionaries(st.text(), st.floats() | st.dictionaries(st.integers(0, 2**62), st.floats()))
)
def test_a_history_survives_its_json_form(tmp_path_factory, metrics):
    path = tmp_path_factory.mktemp("json") / "history.json"
    path.write_text(json.dumps(History(metrics).to_dict()))
    assert load(path).to_dict() == History(metrics).to_dict()


@pytest.mark.parametrize("name", ["log.json", "log.jsonl", "log.txt", "log"])
@pytest.mark.parametrize(
    "text",
    [
        '{"loss": {"2": 0.25, "1": 0.5, "3": null}}',
        '\ufeff{\r\n  "loss": {"1": 0.5, "2": "0.25"}\r\n}\r\n',
        '{"global_step": 2, "log_history": [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]}',
        '{"loss": {"start_step": 1, "end_step": 2, "values": {"1": 0.5, "2": 0.25}}}',
        '{"loss": {"start_step": 1, "end_step": 3, "step_interval": 1, "values": [0.5, 0.25]}}',
        '[{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]',
        LINES,
        LINES.rstrip(),
        "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("step", "Global Step"),
        '{"step": "1", "loss": "0.5", "text": "a"}\n{"step": 2.0, "loss": 0.25, "b": [1]}\n',
        '{"step": 1, "data": {"loss": 0.5}}\n{"step": 2, "data": {"loss": 0.25, "a": null}}\n',
        '{"step": 1, "tag": "loss", "value": 0.5}\n{"step": 2, "tag": "loss", "value": 0.25}\n',
        '{"metric": "loss", "series": [[1, 0.5], [2, 0.25]]}\n',
    ],
)
def test_the_content_tells_the_format(read, name, text):
    history = read(name, text)
    assert dict(history) == LOSS
    assert history.notes == ()


def test_columns_and_tensorboards_export(read):
    assert dict(read("a.json", '{"step": [1, 2], "loss": [0.5, 0.25]}')) == LOSS
    assert read("a.json", "[[1700.5, 1, 0.5], [1701.5, 2, 0.25]]")["Value"] == LOSS["loss"]


def test_one_object_is_a_row_or_lone_numbers_by_the_files_name(read):
    assert dict(read("a.jsonl", '{"step": 3, "a": 1}')) == {"a": {3: 1}}
    assert dict(read("a.json", '{"step": 3, "a": 1}')) == {"step": 3, "a": 1}


def test_nested_rows_are_flattened(read):
    history = read("a.jsonl", '{"train": {"step": 0, "kl": {"max": NaN}}, "ok": true}\n')
    assert history.to_dict() == {"train/kl/max": {"0": "NaN"}, "ok": {"0": 1}}


def test_a_restart_in_one_gate_series_leaves_the_others_alone(read):
    line = '{"metric": "%s", "series": [[0, 1], [1, 1], [2, 1], [1, 2], [2, "NaN"]]}\n'
    series = {"0": 1, "1": 2, "2": "NaN"}
    assert read("a.jsonl", line % "a" + line % "b").to_dict() == {"a": series, "b": series}


def test_rows_without_a_step_are_counted(read):
    history = read("a.jsonl", '{"lr": 0.1, "steps": 2}\n' + LINES)
    assert dict(history) == LOSS
    assert history.notes == ("In a.jsonl, 1 row has no 'step' and went unread.",)


def test_the_step_key_may_first_appear_late(read):
    history = read("a.jsonl", '{"a": 1}\n' * 2500 + LINES.replace("step", "n"), step_key="n")
    assert dict(history) == LOSS
    assert "2500 rows" in history.notes[0]


def test_a_key_given_twice_is_noted(read):
    history = read("a.json", '{"loss": {"1": 9, "1": 0.5, "2": 0.25, "2": 0.25}}')
    assert dict(history) == LOSS
    assert history.notes == ("'1' has two values, and the later one is used.",)


def test_a_last_line_cut_at_any_byte_is_left_out(read):
    last = '{"step": 3, "é": "}", "a": {"loss": 0.125}}'.encode()
    for size in range(1, len(last)):
        history = read("a.jsonl", LINES.encode() + last[:size])
        assert dict(history) == LOSS
        assert "cut-off record at line 3" in history.notes[0]
        assert not read("a.jsonl", last[:size])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", LINES + '{"step": 3, "lo\n' + LINES, "line 3, column 13 is not JSON"),
        ("a.jsonl", LINES + '{"step": 3,}\n', "line 3, column 1. is not JSON"),
        ("a.jsonl", LINES + "[1]\n", "line 3 is '.1.', but each line must be an object"),
        ("a.jsonl", LINES + '{"step": 2.5, "a": 1}\n', "line 3: 'step' is 2.5"),
        ("a.jsonl", LINES + '{"step": 1e30, "a": 1}\n', "steps are whole numbers"),
        ("a.jsonl", '{"round": 1, "loss": 1}\n', "no step numbers.*--step-key 'round'"),
        ("a.jsonl", '{"step": null, "loss": 1}\n', "no step numbers"),
        ("a.jsonl", '{"metric": "a", "series": [[null, 1]]}\n', r"a \[step, value\] pair"),
        ("a.jsonl", LINES + '{"a":' * 100 + "1" + "}" * 100, "over 64 deep"),
        ("a.json", '{"loss": {"1": 0.5, "2": 0.2', "looks cut off"),
        ("a.json", '{"loss": {"first": 0.5}}', "no step numbers"),
        ("a.json", '{"loss": {"1": "high"}}', "not a number"),
        ("a.json", "[" * 5000, "Nested too deeply"),
        ("a.json", '{"a": ' + "9" * 5000 + "}", "thousands of digits"),
        ("a.json", "3", "maps metric names to series"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_with_its_cause(read, name, text, message):
    with pytest.raises(SourceError, match=message):
        read(name, text)
