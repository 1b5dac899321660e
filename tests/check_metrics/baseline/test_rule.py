import math

import numpy as np
import pytest

from check_metrics import CheckError, History, check

STEPS = np.arange(1, 41)
CURVE = 0.95 - 0.5 * np.exp(-STEPS / 8)
BELOW, ABOVE, NEAR = (f'{name}_baseline(data["m"])' for name in ("not_below", "not_above", "near"))


def run(values, first=1):
    return History({"m": dict(enumerate(np.asarray(values, float).tolist(), start=first))})


BASELINE = [run(CURVE + offset) for offset in (-0.01, -0.005, 0, 0.005, 0.01)]


def status(text, first, *reruns, baseline=BASELINE, **options):
    runs = [values if isinstance(values, History) else run(values) for values in (first, *reruns)]
    return check(runs[0], [text], baseline=baseline, reruns=runs[1:], **options).status


def night(rng, texts, shift=0.0, false_alarm=0.01):
    """The status after any reruns, and whether they were needed."""
    runs = [
        History(
            {name: run(CURVE + rng.normal(0, 0.01) - shift * (index >= 5))["m"] for name in "mn"}
        )
        for index in range(8)
    ]
    options = {"baseline": runs[:5], "false_alarm": false_alarm}
    verdict = check(runs[5], texts, **options)
    if verdict.status != "suspect":
        return verdict.status, False
    return check(runs[5], texts, reruns=runs[6:], **options).status, True


def test_one_bad_run_is_suspect_until_two_reruns_decide():
    bad = CURVE - 0.04
    assert status(BELOW, CURVE) == "pass"
    assert status(BELOW, bad) == "suspect"
    assert status(BELOW, bad, CURVE) == "suspect"
    assert status(BELOW, bad, CURVE, CURVE) == "pass"
    assert status(BELOW, bad, bad, bad) == "fail"


def test_an_improvement_fails_only_a_two_sided_check():
    better = [CURVE + 0.2] * 3
    assert [status(text, *better) for text in (BELOW, ABOVE, NEAR)] == ["pass", "fail", "fail"]
    assert status(ABOVE, *[CURVE - 0.2] * 3) == "pass"
    assert status(BELOW, CURVE, CURVE + 5, CURVE) == "pass"


def test_slower_learning_that_ends_level_is_caught_by_the_whole_curve():
    slow = [np.where(STEPS < 30, 0.95 - 0.5 * np.exp(-STEPS / 14), CURVE)] * 3
    assert status(BELOW, *slow) == "fail"
    assert status('not_below_baseline(data["m"], last=5)', *slow) == "pass"


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("spread", [1, 4])
def test_healthy_reruns_do_not_excuse_a_collapse(position, spread):
    baseline = [run(CURVE + spread * offset) for offset in (-0.01, -0.005, 0, 0.005, 0.01)]
    attempts = [CURVE] * 3
    attempts[position] = np.where(STEPS > 20, CURVE[0], CURVE)
    assert status(BELOW, *attempts, baseline=baseline) == "fail"


def test_runs_that_are_all_bad_cannot_hide_in_their_own_spread():
    assert status(BELOW, CURVE - 0.06, CURVE - 0.15, CURVE - 0.3) == "fail"


def test_a_tolerance_forgives_a_real_but_small_shift():
    text = 'not_below_baseline(data["m"], tolerance=0.05)'
    assert status(text, *[CURVE - 0.05] * 3) == "pass"
    assert status(text, *[CURVE - 0.1] * 3) == "fail"


def test_on_a_log_scale_the_tolerance_is_relative():
    text = 'not_above_baseline(data["m"], tolerance=0.2, log=True)'
    assert status(text, *[CURVE * 1.19] * 3) == "pass"
    assert status(text, *[CURVE * 1.4] * 3) == "fail"
    assert status(text, CURVE - 0.6) == "incomplete"
    assert status(text, CURVE, CURVE, CURVE, false_alarm=1e-300) == "pass"


def test_listed_steps_are_judged_one_by_one():
    baseline = [run([0.3 + shift, 0.6 - shift], 0) for shift in (-0.03, 0, 0, 0.03, 0)]
    options = {"baseline": baseline, "first_step": 0, "max_steps": 2}
    text = 'near_baseline(data["m"], steps=[0, 1])'
    assert status(text, run([0.33, 0.6], 0), **options) == "pass"
    assert status(text, *[run([0.6, 0.3], 0)] * 3, **options) == "fail"


def test_a_baseline_with_no_spread_allows_its_resolution_and_no_more():
    stuck = [run(np.ones(40))] * 5
    one_miss = np.where(STEPS == 39, 127 / 128, 1)
    assert status(BELOW, np.ones(40) - 1e-9, baseline=stuck) == "pass"
    assert status(BELOW, *[one_miss] * 3, baseline=stuck) == "pass"
    assert status(BELOW, *[np.full(40, 0.9)] * 3, baseline=stuck) == "fail"
    assert status(NEAR, np.zeros(40), baseline=[run(np.zeros(40))] * 5) == "pass"


def test_missing_evidence_on_either_side_is_incomplete():
    holed = History({"m": {step: 0.99 for step in STEPS.tolist() if step != 20}})
    for first in (run([]), run(CURVE[:30]), holed, run([*CURVE, 0.1, 0.1])):
        assert status(BELOW, first) == "incomplete"
    assert status(BELOW, CURVE, CURVE, CURVE[:30]) == "incomplete"
    for broken in (holed, run(CURVE * math.nan), History({})):
        assert status(BELOW, CURVE, baseline=[*BASELINE, broken]) == "incomplete"


def test_too_few_baseline_runs_names_the_command():
    verdict = check(run(CURVE), [BELOW], baseline=BASELINE[:2])
    assert verdict.status == "incomplete"
    assert "converge baseline record" in verdict.checks[0].message


def test_nan_in_any_attempt_fails():
    assert status(BELOW, CURVE, CURVE, np.where(STEPS == 2, math.nan, CURVE)) == "fail"


def test_a_fixed_bound_holds_every_attempt_to_it():
    assert status('data["m"][40] > 0.9', CURVE, CURVE, CURVE - 0.1) == "fail"


def test_the_result_gives_its_evidence():
    result = check(run(CURVE), ['not_below_baseline(data["m"], last=1)'], baseline=BASELINE).checks[
        0
    ]
    (look,) = result.baseline
    assert (result.value, look.low, look.high) == pytest.approx(CURVE[-1] + [0, -0.01, 0.01])
    assert look.p_value == pytest.approx(0.5)
    assert f"smallest detectable shift is {look.detectable_shift:.2g}" in result.message


def test_the_false_alarm_rate_is_the_verdicts_however_many_checks_share_it():
    rng = np.random.default_rng(0)
    texts = [f'near_baseline(data["{name}"], last=1)' for name in "mn"]
    nights = [night(rng, texts, false_alarm=0.05) for _ in range(1500)]
    assert 0.005 < np.mean([status == "fail" for status, _ in nights]) < 0.05
    assert np.mean([reran for _, reran in nights]) < 0.12


def test_the_detectable_shift_is_mostly_detected_and_half_of_it_is_not():
    text = 'not_below_baseline(data["m"], last=1)'
    true_spread = [run(CURVE + 0.01 * z) for z in (-1, -1, 0, 1, 1)]
    shift = check(run(CURVE), [text], baseline=true_spread).checks[0].baseline[0].detectable_shift
    rng = np.random.default_rng(1)
    caught = {
        size: np.mean([night(rng, [text], size * shift)[0] == "fail" for _ in range(300)])
        for size in (0.5, 1)
    }
    assert caught[1] > 0.7
    assert caught[0.5] < 0.4


@pytest.mark.parametrize("rate", [0, 1, -0.1, math.nan])
def test_a_senseless_rate_is_refused(rate):
    with pytest.raises(CheckError, match="false_alarm"):
        status(BELOW, CURVE, false_alarm=rate)
