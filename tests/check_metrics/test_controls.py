import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import CheckError, check
from check_metrics.cli import main

LOSS = {1: 0.5, 2: 0.4, 3: 0.3, 4: 0.2}
RUN = {"loss": LOSS, "norm": dict.fromkeys(LOSS, 2.0), "time/step": dict.fromkeys(LOSS, 1.0)}
ONE = 'matches_control(data["loss"], "twin")'
ALL = 'matches_control(data, "twin", ignore="time/*")'


def judged(text, twin, run=RUN, **options):
    (result,) = check(run, [text], controls={"twin": twin}, **options).checks
    return result


def test_rounding_and_ignored_metrics_do_not_part_the_runs():
    twin = RUN | {"loss": {s: v * (1 + 1e-6) for s, v in LOSS.items()}, "time/step": {1: 9.0}}
    result = judged(ALL, twin)
    assert result.status == "pass"
    assert result.message == "2 metrics agree with the control 'twin' at steps 1 to 4."


def test_a_reading_of_the_machine_is_compared_only_if_it_is_named():
    every, controls = 'matches_control(data, "twin")', {"twin": RUN | {"time/step": {1: 9.0}}}
    assert check(RUN, [every], controls=controls)
    assert check(RUN, [every, 'max(data["time/step"]) < 2'], controls=controls)
    named = 'matches_control(data["time/step"], "twin")'
    assert check(RUN, [named], controls=controls).status == "fail"


def test_it_names_the_first_step_apart_and_the_furthest_metric_there():
    twin = RUN | {"loss": LOSS | {3: 0.31, 4: 9.0}, "norm": RUN["norm"] | {3: 8.0}}
    result = judged(ALL, twin)
    assert (result.status, result.parted_at) == ("fail", 3)
    assert result.message == (
        "At step 3, 'norm' is 2, and 8 in the control 'twin'. Also apart there: 'loss'."
    )
    assert result.value == pytest.approx(8.8 / 9)


@pytest.mark.parametrize("text", [ONE, ALL])
@pytest.mark.parametrize(
    "twin", [{}, {"norm": RUN["norm"]}, RUN | {"loss": {1: 0.5}}, RUN | {"loss": 0.5}]
)
def test_a_short_or_empty_control_never_passes(text, twin):
    assert judged(text, twin).status == "incomplete"


def test_a_check_with_nothing_to_compare_never_passes():
    assert check(RUN, [ONE]).status == "incomplete"
    assert judged('matches_control(data, "twin", ignore=["*"])', RUN).status == "incomplete"
    absent = judged('matches_control(data["los"], "twin")', RUN)
    assert (absent.status, "'loss'" in absent.message) == ("incomplete", True)
    holed = RUN | {"loss": {1: 0.5, 2: 0.4, 4: 0.2}}
    assert judged(ONE, holed, run=holed).status == "incomplete"


def test_a_difference_fails_even_where_the_control_is_short():
    assert judged(ONE, {"loss": {1: 0.7}}).status == "fail"


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_the_same_non_number_in_both_runs_fails(bad):
    both = RUN | {"loss": LOSS | {2: bad}}
    result = judged(ALL, both, run=both)
    assert (result.status, result.parted_at, result.value) == ("fail", 2, None)


def test_a_window_or_a_planned_end_limits_what_the_control_owes():
    short = {"loss": {1: 0.5, 2: 0.4}}
    assert judged('matches_control(data["loss"], "twin", first=2)', short).status == "pass"
    assert judged(ONE, short, max_steps=4, final_steps={"control:twin/": 2}).status == "pass"
    assert judged(ONE, short, max_steps=4, final_steps={"control:twin/": 3}).status == "incomplete"


def test_a_long_control_does_not_make_up_for_a_short_run():
    verdict = check({"loss": {1: 0.5}}, [ALL], max_steps=4, controls={"twin": RUN})
    assert verdict.status == "incomplete"


def test_reruns_need_no_control():
    assert check(RUN, [ALL], controls={"twin": RUN}, reruns=[{"loss": {1: 7}}]).status == "pass"


numbers = st.floats(-10, 10) | st.floats(-1e-4, 1e-4)


@given(numbers, numbers, st.sampled_from([0, 1e-3, 0.5]), st.sampled_from([0, 1e-5, 1.0]))
def test_tolerances_mean_what_they_do_in_isclose(own, twin, rtol, atol):
    text = f'matches_control(data["x"], "twin", rtol={rtol}, atol={atol})'
    result = judged(text, {"x": {1: twin}}, run={"x": {1: own}})
    assert (result.status == "pass") == math.isclose(own, twin, rel_tol=rtol, abs_tol=atol)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("matches_control(data)", "lacks its control"),
        ("matches_control(data, twin)", "in quotes"),
        ('matches_control(data, "a/b")', "letters, digits"),
        ('matches_control(data, "twin") < 1', "whole check"),
        ('matches_control(data, "twin", rtol=1)', "below 1"),
        ('matches_control(data, "twin", atol=-1)', "0 or more"),
        ('matches_control(data, "twin", ignore=[1])', "globs in quotes"),
        ('matches_control(data["loss"], "twin", ignore="x")', "every metric"),
    ],
)
def test_a_malformed_check_is_refused_with_advice(text, advice):
    with pytest.raises(CheckError, match=advice):
        check(RUN, [text])


def test_the_command_takes_controls_by_name(tmp_path, capsys):
    run, twin = tmp_path / "run.json", tmp_path / "twin.json"
    run.write_text(json.dumps(RUN))
    twin.write_text(json.dumps(RUN | {"loss": LOSS | {4: 1}}))
    assert main([str(run), ALL, f"--control=twin={twin}", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["checks"][0]["parted_at"] == 4
    assert main([str(run), ALL, f"--control=twin={run}"]) == 2
    assert "Give each run once" in capsys.readouterr().err
