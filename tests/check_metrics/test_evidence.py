"""Missing or non-finite evidence never passes."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import check

READ_EVERY_STEP = [
    'mean(data["m"]) < 9',
    'mean(data["m"], ignore_top_p=0.5) < 9',
    'median(data["m"]) < 9',
    'max(data["m"]) < 9',
    'min(data["m"]) > 0',
    'ratio_above(data["m"], 9) < 0.1',
    'not mean(data["m"]) > 9',
    'mean(data["m"]) != 7',
    'data["other"][1] > 0 or max(data["m"]) < 9',
]


def ones(steps):
    return dict.fromkeys(steps, 1.0)


def run(series):
    return {"m": series, "other": ones(range(1, 21))}


@pytest.mark.parametrize("text", READ_EVERY_STEP)
@given(step=st.integers(1, 20), bad=st.sampled_from([math.nan, math.inf, -math.inf]))
def test_any_non_finite_point_fails_and_any_missing_one_is_incomplete(text, step, bad):
    whole = ones(range(1, 21))
    assert check(run(whole), [text], max_steps=20).status == "pass"
    poisoned = check(run(whole | {step: bad}), [text], max_steps=20)
    assert poisoned.status == "fail"
    assert f"step {step}" in poisoned.checks[0].message
    del whole[step]
    assert check(run(whole), [text], max_steps=20).status == "incomplete"


@pytest.mark.parametrize("text", [*READ_EVERY_STEP, 'len(data["m"]) < 99', '"3" not in data["m"]'])
@pytest.mark.parametrize("history", [{}, run({}), {"other": ones(range(1, 21))}])
def test_an_absent_or_empty_metric_is_incomplete(text, history):
    assert check(history, [text]).status == "incomplete"


def test_a_check_cannot_be_made_conditional_on_its_metric():
    verdict = check(
        {"lm loss": ones([1, 2])}, ['"lm-loss" not in data or max(data["lm-loss"]) < 9']
    )
    assert verdict.status == "incomplete"
    assert "Did you mean 'lm loss'?" in verdict.checks[0].message


def test_a_short_run_is_incomplete_although_its_checks_hold():
    verdict = check({"m": ones(range(1, 5))}, ['data["m"][2] > 0'], max_steps=5)
    assert (verdict.status, verdict.checks[0].status) == ("incomplete", "pass")
    assert verdict.problems == ("The run stopped at step 4 of 5.",)


def test_a_short_run_is_not_failed_for_what_it_had_no_time_to_log():
    checks = ['len(data["m"]) == 9', '"9" in data["m"]', 'max(data["m"]) > 5']
    verdict = check({"m": ones(range(1, 5))}, checks, max_steps=9)
    assert [result.status for result in verdict.checks] == ["incomplete"] * 3


@pytest.mark.parametrize("text", ['max(data["m"]) < 0.5', '2 <= min(data["m"])'])
def test_a_bound_that_is_already_broken_fails_a_short_run(text):
    assert check({"m": ones(range(1, 5))}, [text], max_steps=9).status == "fail"


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        (range(5, 101, 5), "pass"),
        (range(7, 101, 7), "pass"),
        ([*range(7, 101, 7), 100], "pass"),
        ([*range(4, 90, 5), 95, 100], "pass"),
        ([step for step in range(1, 101) if step != 40], "pass"),
        ([step for step in range(5, 101, 5) if step != 85], "incomplete"),
        (range(5, 100, 5), "incomplete"),
        ([100], "incomplete"),
        ([50, 100], "incomplete"),
        ([99, 100], "incomplete"),
    ],
)
def test_a_window_is_filled_at_the_logging_interval(steps, status):
    history = {"m": ones(steps), "loss": ones(range(1, 101))}
    assert check(history, ['mean(data["m"], last=20) > 0'], max_steps=100).status == status


@pytest.mark.parametrize("window", ["last=20", "first=20", "-20", "1, 21", "steps=[1, 20]"])
def test_a_window_longer_than_the_data_is_incomplete(window):
    history = {"m": ones(range(1, 11))}
    assert check(history, [f'mean(data["m"], {window}) > 0']).status == "incomplete"


def test_each_step_axis_has_its_own_final_step():
    history = {"rollout/r": ones(range(3)), "train/loss": ones(range(6))}
    options = {"first_step": 0, "progress": "rollout/r", "final_steps": {"train/": 5}}
    verdict = check(history, ['mean(data["train/loss"], last=2) > 0'], max_steps=3, **options)
    assert verdict.status == "pass"
    assert verdict.checks[0].readings[0].last_step == 5
    # Optimizer steps past MAX_STEPS do not stand in for rollouts.
    assert check(history, ['data["train/loss"][1] > 0'], max_steps=4, **options).problems


def test_division_by_a_logged_zero_fails():
    assert check({"a": 1, "b": 0}, ['not data["a"] / data["b"] < 1']).status == "fail"


def test_fail_outranks_incomplete():
    assert check({"a": 1}, ['data["b"] > 0', 'data["a"] > 2']).status == "fail"


def test_advisory_checks_are_shown_and_decide_nothing():
    verdict = check({"a": 1}, ['data["a"] > 0'], advisory=['data["a"] > 2', 'data["b"] > 2'])
    assert verdict.status == "pass"
    assert [result.status for result in verdict.checks] == ["pass", "fail", "incomplete"]
    assert check({"a": 1}, [], advisory=['data["a"] > 0']).status == "incomplete"
