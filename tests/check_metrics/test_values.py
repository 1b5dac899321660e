"""What checks compute on whole, finite data."""

import statistics
import struct

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from check_metrics import History, check

RAMP = {"m": {step: float(step) for step in range(11)}, "score": 0.8}


def result(text, history=RAMP, **options):
    return check(history, [text], **options).checks[0]


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('data["m"]["3"]', 3),
        ('data["m"][MAX_STEPS]', 10),
        ('data["m"][MAX_STEPS // 2]', 5),
        ('data["score"]', 0.8),
        ('mean(data["m"])', 5.5),
        ('mean(data["m"], 0)', 5),
        ('mean(data["m"], 2, 5)', 3),
        ('mean(data["m"], -3)', 9),
        ('mean(data["m"], -3, -1)', 8.5),
        ('mean(data["m"], range_start=MAX_STEPS-1)', 9.5),
        ('mean(data["m"], ignore_top_p=0.25)', 4),
        ('mean(data["m"], ignore_top_p=1)', 1),
        ('mean(data["m"], last=4)', 8.5),
        ('mean(data["m"], first=4)', 2.5),
        ('mean(data["m"], steps=[0, 9])', 4.5),
        ('median(data["m"])', 5.5),
        ('min(data["m"])', 0),
        ('min(data["m"], last=3)', 8),
        ('max(data["m"], first=3)', 3),
        ('len(data["m"])', 11),
        ('ratio_above(data["m"], 10)', 1 / 11),
        ('ratio_above(data["m"], mean(data["m"]), last=10)', 0.5),
        ('abs(data["m"]["1"] - data["m"]["4"]) * 2 / -3 + 1', -1),
    ],
)
def test_value(expression, value):
    found = result(f"{expression} > -99", max_steps=10)
    assert (found.status, found.value) == ("pass", value)


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=30),
    st.integers(-4, 4),
    st.integers(-2, 4),
    st.sampled_from([0, 0.1, 0.5]),
)
def test_ranges_select_as_python_slices_do(values, start, end, trimmed):
    assume(start)
    chosen = values[start - 1 if start > 0 else start : end - 1 if end > 0 else end or None]
    assume(chosen)
    kept = sorted(chosen)[: max(1, int(len(chosen) * (1 - trimmed)))]
    history = {"m": dict(enumerate(values, start=1))}
    found = result(f'mean(data["m"], {start}, {end}, {trimmed}) < 1e9', history)
    assert found.value == statistics.mean(kept)


def test_a_window_forgives_one_noisy_step_and_a_single_step_says_so():
    history = {"r": {**dict.fromkeys(range(1, 200), 0.95), 200: 0.9}}
    window = result('mean(data["r"], last=20) > 0.9', history, max_steps=200)
    assert window.status == "pass"
    assert window.margin == pytest.approx(0.0475)
    assert [(r.first_step, r.last_step, r.points) for r in window.readings] == [(181, 200, 20)]
    single = result('data["r"]["200"] > 0.9', history)
    assert single.status == "fail"
    assert "steps 181 to 199 averaged 0.95" in single.message


def test_step_zero_is_a_training_step_when_the_run_counts_from_it():
    assert result('mean(data["m"]) > 0', first_step=0, max_steps=11).value == 5
    assert result('mean(data["m"], first=2) > 0', first_step=0).value == 0.5


def test_last_leaves_out_steps_past_the_final_one():
    assert result('mean(data["m"], last=2) > 0', max_steps=6).value == 5.5


@pytest.mark.parametrize(
    ("text", "status", "margin"),
    [
        ('data["m"][3] < 5', "pass", 2),
        ('data["m"][3] >= 5', "fail", -2),
        ('data["m"][3] == 4', "fail", -1),
        ('2.5 < data["m"][3] < 9', "pass", 0.5),
        ('data["m"][3] > 1 and data["m"][3] < 2', "fail", -1),
        ('data["m"][3] > 9 or data["m"][3] < 7', "pass", 4),
        ('not data["m"][3] > 9', "pass", 6),
        ('"3" in data["m"]', "pass", None),
        ('"30" in data["m"]', "fail", None),
        ('"30" not in data["m"]', "pass", None),
    ],
)
def test_status_and_margin(text, status, margin):
    found = result(text)
    assert (found.status, found.margin) == (status, margin)


@pytest.mark.parametrize("written", [0.9, 0.1, 1e-5, 123.456])
@pytest.mark.parametrize("form", ['data["m"][2]', 'mean(data["m"])', 'max(data["m"])'])
def test_a_float32_meets_the_decimal_it_was_logged_as(written, form):
    history = {"m": dict.fromkeys((1, 2, 3), float32(written))}
    holds = {
        symbol: result(f"{form} {symbol} {written}", history).status == "pass"
        for symbol in (">=", "<=", "==", ">", "<")
    }
    assert holds == {">=": True, "<=": True, "==": True, ">": False, "<": False}
    assert result(f'ratio_above(data["m"], {written}) == 1', history).status == "pass"


def test_the_float32_rule_is_no_general_tolerance():
    assert result('data["x"] >= 0.9', {"x": 0.89999999}).status == "fail"
    assert result('data["x"] >= 1.00000001', {"x": 1.0}).status == "fail"


def test_a_constant_series_is_pointed_out():
    found = result('max(data["kl"]) < 0.1', {"kl": dict.fromkeys(range(1, 9), 0)})
    assert found.status == "pass"
    assert "constant at 0" in found.message


def test_the_json_form_round_trips():
    form = {"m": {"1": 0.5, "2": "NaN", "10": "-Infinity"}, "score": "Infinity"}
    shuffled = {"m": {10: float("-inf"), "2": "NaN", 1: 0.5, 3: None}, "score": "Infinity"}
    assert list(History(shuffled).to_dict()["m"]) == ["1", "2", "10"]
    assert History(shuffled).to_dict() == form


def test_all_finite_reads_every_metric_and_names_the_earliest():
    run = {"loss": {1: 1, 2: "NaN"}, "norm": {1: "Infinity", 2: 1}, "reward": {1: 0.5}, "n": 3}

    def result(text, history=run):
        return check(history, [text]).checks[0]

    assert result("all_finite(data)").status == "fail"
    assert result("all_finite(data)").message.startswith("'norm' is Infinity at step 1. 'loss'")
    assert result('all_finite(data, ignore=["lo*", "norm"])').status == "pass"
    assert result('all_finite(data["reward"])').status == "pass"
    assert result('all_finite(data["absent"])').status == "incomplete"
    assert result("all_finite(data)", {}).status == "incomplete"


@pytest.mark.parametrize(
    "text",
    [
        'mean(data.get("m", {})) > 1',
        'data.get("m")["2"] > 1',
        'data.get("m", {}).get("2", 9) > 1',
        '"2" in data.get("m", {})',
    ],
)
def test_get_reads_a_metric_and_its_default_is_never_evidence(text):
    assert check({"m": {1: 2, 2: 2}}, [text]).status == "pass"
    assert check({"other": {1: 2, 2: 2}}, [text]).status == "incomplete"
