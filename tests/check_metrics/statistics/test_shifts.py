"""Steps and slides in plain arrays, where higher is worse unless a test says otherwise."""

import numpy as np
import pytest
from scipy import stats

from check_metrics.statistics.shift_scan import MIN_NIGHTS, first_alarm, rank_scores
from check_metrics.statistics.shifts import SLIDE_NIGHTS, STEP_NIGHTS, find_shifts, sensitivity

NIGHTS = np.arange(60)


def ramp(start, nights=1):
    return np.clip((NIGHTS - start + 1) / nights, 0, 1)


@pytest.fixture
def noise():
    """Bounded and free of runs, so that no test rests on the luck of a seed."""
    return ((NIGHTS * (5**0.5 - 1) / 2) % 1 - 0.5) * 12**0.5


def test_scores_are_those_of_the_mann_whitney_test():
    values = np.random.default_rng(0).normal(size=30)
    for seen, split in ((30, 12), (21, 16)):
        after, before = values[split:seen], values[:split]
        test = stats.mannwhitneyu(
            after, before, alternative="greater", method="asymptotic", use_continuity=False
        )
        z = stats.norm.isf(test.pvalue)
        expected = np.sign(z) * np.sqrt(-(seen - 2.5) * np.log1p(-(z**2) / (seen - 1)))
        assert rank_scores(values)[seen - 1, split - 1] == pytest.approx(expected)


@pytest.mark.parametrize("worse", [1, 0])
def test_few_healthy_series_raise_an_alarm_on_any_morning_whatever_their_tails(worse):
    series = np.random.default_rng(0).standard_cauchy((2000, 60))
    alarms = [first_alarm(values, worse) for values in series]
    assert np.mean([bool(alarm) and alarm.direction * worse >= 0 for alarm in alarms]) < 0.05


@pytest.mark.parametrize("memory", [0, 0.5])
def test_few_recipes_have_a_finding_however_alike_their_nights_are(memory):
    series = np.random.default_rng(0).normal(size=(1000, 60))
    for night in NIGHTS[1:]:
        series[:, night] += memory * series[:, night - 1]
    found = np.array([bool(find_shifts(values, 1, among=5)) for values in series])
    assert found.reshape(-1, 5).any(axis=1).mean() < 0.06


def test_two_deviations_are_mostly_found_in_fifteen_nights_and_their_start_is_in_the_range():
    series = np.random.default_rng(0).normal(size=(100, 45)) + 2 * ramp(30)[:45]
    found = [shifts[-1] for values in series if (shifts := find_shifts(values, 1))]
    assert len(found) >= 80
    assert np.mean([shift.earliest <= 30 <= shift.latest for shift in found]) >= 0.9


@pytest.mark.parametrize(("before", "after"), [(10, 0), (0, 20), (0, 0)])
def test_a_slide_of_ten_deviations_is_found_with_few_nights_before_it(before, after):
    count = before + 20 + after
    series = np.random.default_rng(0).normal(size=(40, count)) + 10 * ramp(before, 20)[:count]
    assert np.mean([bool(find_shifts(values, 1, among=5)) for values in series]) >= 0.95


def test_a_series_that_does_nothing_but_slide_is_a_finding(noise):
    (shift,) = find_shifts(0.972 - 0.018 * ramp(0, 20)[:20] + 0.0009 * noise[:20], -1, among=5)
    assert shift.is_slide and shift.size == pytest.approx(-0.017, abs=0.003)


@pytest.mark.parametrize("memory", [0, 0.5])
def test_the_stated_sensitivity_is_true_and_not_far_too_modest(memory):
    series = np.random.default_rng(0).normal(size=(20, 60))
    for night in NIGHTS[1:]:
        series[:, night] += memory * series[:, night - 1]

    def found(share):
        for values in series:
            step, slide = sensitivity(values[:20])
            for harm, nights in (
                (step * ramp(20), STEP_NIGHTS),
                (slide * ramp(20, SLIDE_NIGHTS), SLIDE_NIGHTS),
            ):
                yield bool(find_shifts((values + share * harm)[: 20 + nights], 1, among=5))

    assert np.mean(list(found(1))) >= 0.95
    assert np.mean(list(found(1 / 4))) < 0.5


def test_a_step(noise):
    (shift,) = find_shifts(noise + 8 * ramp(35), 1)
    assert (shift.is_slide, shift.earliest, shift.latest, shift.undone) == (False, 35, 35, None)
    assert shift.size == pytest.approx(8, abs=0.5)


def test_a_long_slide_is_one_finding(noise):
    (shift,) = find_shifts(noise + 15 * ramp(20, 30), 1)
    assert shift.is_slide and shift.earliest <= 20 <= shift.latest
    assert (shift.end, shift.size) == (pytest.approx(49, abs=3), pytest.approx(15, abs=1))


def test_two_steps_are_two_findings(noise):
    first, second = find_shifts(noise + 8 * ramp(20) + 8 * ramp(40), 1)
    assert (first.start, second.start, first.now) == (20, 40, second.after)


def test_an_improvement_is_no_finding_but_losing_it_is(noise):
    assert find_shifts(noise - 8 * ramp(20), 1) == []
    assert find_shifts(noise + 8 * ramp(20), -1) == []
    assert [shift.start for shift in find_shifts(noise - 8 * ramp(20), 0)] == [20]
    assert [shift.start for shift in find_shifts(noise - 8 * ramp(20) + 8 * ramp(40), 1)] == [40]


@pytest.mark.parametrize("worse", [1, 0])
@pytest.mark.parametrize("back", [36, 45, 57])
def test_a_shift_that_was_undone_says_when(noise, worse, back):
    (shift,) = find_shifts(noise + 8 * ramp(30) - 8 * ramp(back), worse)
    assert (shift.start, shift.undone) == (30, back)


def test_a_shift_that_was_half_undone_still_stands(noise):
    (shift,) = find_shifts(noise + 12 * ramp(20) - 6 * ramp(40), 1)
    assert (shift.undone, shift.now) == (None, pytest.approx(6, abs=0.5))


def test_wild_nights_neither_make_a_finding_nor_move_one(noise):
    noise[[10, 58, 59]] = 1e90
    assert find_shifts(noise, 1) == []
    (shift,) = find_shifts(noise + 8 * ramp(35), 1)
    assert (shift.start, shift.size) == (35, pytest.approx(8, abs=1))


def test_flat_series():
    assert find_shifts(np.ones(60), 0) == []
    assert find_shifts(ramp(58), 0) == []
    assert find_shifts(1e-7 * ramp(30), 0, least=1e-5) == []
    (shift,) = find_shifts(ramp(30), 0)
    assert (shift.earliest, shift.latest, shift.size) == (30, 30, pytest.approx(1))


def test_a_short_series_has_no_finding():
    assert find_shifts(ramp(8)[: MIN_NIGHTS - 1], 1) == []
    assert find_shifts(ramp(8)[:MIN_NIGHTS], 1)


@pytest.mark.filterwarnings("error")
def test_any_series_gives_indices_in_order():
    chance, found = np.random.default_rng(0), 0
    for _ in range(40):
        jumps = chance.standard_cauchy(60) * (chance.random(60) < chance.choice([0.05, 0.2, 1]))
        values = jumps.cumsum().round(chance.choice([0, 9])) * 10.0 ** chance.integers(-3, 90)
        for s in find_shifts(values, 0):
            found += 1
            assert 0 <= s.since < s.earliest <= s.start <= min(s.latest, s.end)
            assert max(s.latest, s.end) <= s.until < (s.undone or 60)
    assert found > 40
