"""Made-up runs against a baseline in the form that its file keeps."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import History
from check_metrics.baseline.blocks import summary_to_store
from check_metrics.baseline.compare import SCREEN
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.judge.departures import find_departures
from harness.reports.wording import line_of, rows_of

pytestmark = pytest.mark.filterwarnings("error")

STEPS = 200
SCHEDULE = Schedule(STEPS)


def healthy(seed, steps=STEPS):
    """An array for each metric, from step 1."""
    rng, step = np.random.default_rng(seed), np.arange(1, steps + 1)
    reward = 0.95 - 0.45 * np.exp(-6 * step / steps) + rng.normal(0, 0.004)
    return {
        "reward": reward + rng.normal(0, 0.015, steps),
        "gap": rng.uniform(5e-8, 2e-7, steps),
        "kl": (step - 1) * 1e-3 * rng.lognormal(0, 0.3, steps),
        "lr": 1e-6 * np.minimum(step / 10, 1),
        "grad_norm": rng.lognormal(0, 0.3, steps),
        "groups": np.full(steps, 16.0),
        "aborted_share": np.zeros(steps),
        "wrong_share": rng.binomial(8, 0.003, steps) / 8,
        "time/step": rng.uniform(1, 1.2, steps),
    }


def history(run):
    return History(
        {
            metric: dict(enumerate(values.tolist(), 1))
            if isinstance(values, np.ndarray)
            else values
            for metric, values in run.items()
        }
    )


def as_filed(runs, schedule):
    return Judge(schedule, [History({})] * len(runs), summary=summary_to_store(runs, whole=()))


def explained(*runs, make=healthy, seeds=5, schedule=SCHEDULE, checks=()):
    baseline, attempts = [history(make(seed)) for seed in range(seeds)], [*map(history, runs)]
    checks = Judge(schedule, baseline).verdict(attempts, checks).checks
    return find_departures(attempts, as_filed(baseline, schedule), checks)


def seen(*runs, **options):
    return [(d.metric, d.step, d.direction) for d in explained(*runs, **options).departures]


def changed(metric, first, last, change, seed=99):
    run = healthy(seed)
    run[metric][first - 1 : last] = change(run[metric][first - 1 : last])
    return run


def test_a_metric_that_crosses_its_range_is_dated_from_where_it_first_left():
    run = changed("reward", 41, STEPS, lambda reward: reward - 0.2)
    run["reward"][9:40] += 0.2
    assert seen(run) == [("reward", 10, "below")]


@pytest.mark.parametrize("seeds", [3, 5])
def test_departures_come_in_the_order_they_began(seeds):
    run = changed("gap", 12, STEPS, lambda gap: gap + 0.01)
    run["reward"][79:] -= 0.2
    run["time/step"] *= 3
    explanation = explained(run, seeds=seeds)
    assert line_of(explanation) == "gap left its range at step 12, reward at step 80."
    assert [(one.metric, one.step) for one in explanation.timings] == [("time/step", 1)]
    reward = explanation.departures[1]
    assert reward.direction == "below" and reward.low - reward.value == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("metric", "first", "last", "change", "direction"),
    [
        ("lr", 137, STEPS, lambda lr: lr * 1.02, "above"),
        ("lr", 1, 9, lambda lr: lr * 0, "below"),
        ("gap", 131, 131, lambda gap: gap + 1e-2, "above"),
        ("groups", 57, STEPS, lambda count: count - 1, "below"),
        ("aborted_share", 90, STEPS, lambda share: share + 0.125, "above"),
        ("wrong_share", 90, STEPS, lambda share: share + 0.5, "above"),
        ("grad_norm", 45, STEPS, lambda norm: norm * 8, "above"),
        ("reward", 20, 29, lambda reward: reward * 0, "below"),
        ("reward", 101, STEPS, lambda reward: reward * math.nan, "not finite"),
        ("grad_norm", 7, 7, lambda norm: norm * math.inf, "not finite"),
        ("grad_norm", 150, STEPS, lambda norm: norm * 1e300, "above"),
    ],
)
def test_each_kind_of_metric_is_dated_to_the_step(metric, first, last, change, direction):
    assert seen(changed(metric, first, last, change)) == [(metric, first, direction)]


@pytest.mark.parametrize(
    ("metric", "first", "last", "change"),
    [
        ("gap", 1, STEPS, lambda gap: gap * 3),
        ("kl", 1, 1, lambda kl: kl + 1e-9),
        ("aborted_share", 90, 90, lambda share: share + 0.125),
        ("wrong_share", 5, 5, lambda share: share + 0.25),
        ("groups", 57, 57, lambda count: count - 1),
        ("grad_norm", 9, 9, lambda norm: norm * 6),
        ("reward", 9, 9, lambda reward: reward - 0.12),
        ("time/step", 1, STEPS, lambda seconds: seconds * 5),
    ],
)
def test_rounding_rare_events_and_load_are_no_departure(metric, first, last, change):
    assert seen(changed(metric, first, last, change)) == []


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.parametrize("shift", [0, 0.01, 0.015, 0.02, 0.05, -0.2])
@pytest.mark.parametrize("ignore", ["", ', ignore=["reward"]'])
def test_the_departures_are_the_metrics_that_the_check_found_fault_with(attempts, shift, ignore):
    runs = [changed("reward", 50, STEPS, lambda r: r - shift, 90 + n) for n in range(attempts)]
    judge = Judge(SCHEDULE, [history(healthy(seed)) for seed in range(5)])
    histories = [*map(history, runs)]
    (check,) = judge.verdict(histories, [f"matches_baseline(data{ignore})"]).checks
    departures = find_departures(histories, judge, [check]).departures
    blamed = set() if check else {reading.metric for reading in check.readings}
    assert {one.metric for one in departures} == blamed
    assert ("reward" in blamed) == (shift == 0.05 and not ignore) or 0 < shift < 0.05
    assert all(one.checked for one in departures)


def test_one_collapsed_attempt_is_named():
    collapsed = changed("reward", 100, STEPS, lambda reward: reward - 0.45)
    explanation = explained(healthy(97), collapsed, healthy(98))
    assert line_of(explanation) == "reward left its range at step 100 in rerun 1."


def test_a_metric_that_fails_its_baseline_check_is_dated_however_slight_the_shift():
    runs = [changed("reward", 1, STEPS, lambda r: r - 0.02, seed) for seed in (97, 98, 99)]
    (departure,) = explained(*runs, checks=['not_below_baseline(data["reward"])']).departures
    assert (departure.metric, departure.direction, departure.checked) == ("reward", "below", True)
    assert departure.step <= 20


@pytest.mark.parametrize("last", [1, 30, 163, 199])
def test_a_run_that_died_mid_step_is_compared_as_far_as_it_got(last):
    run = {metric: values[: last - (metric == "kl")] for metric, values in healthy(99).items()}
    assert seen(run) == []
    run["gap"][last // 2 :] = 0.5
    run["reward"][-1] = math.nan
    assert set(seen(run)) == {("gap", last // 2 + 1, "above"), ("reward", last, "not finite")}


def test_metrics_that_vanish_are_told_from_those_that_left():
    run = changed("gap", 150, STEPS, lambda gap: gap + 1)
    run["kl"] = run["kl"][:119]
    del run["groups"]
    assert seen(run) == [("kl", 120, "stopped"), ("gap", 150, "above"), ("groups", 1, "absent")]


def test_gaps_and_nans_that_healthy_runs_have_too_are_no_departure():
    def make(seed):
        rng, run = np.random.default_rng(seed), healthy(seed)
        run["grad_norm"][rng.integers(STEPS, size=5)] = math.nan
        return run | {"rare": {int(s): rng.normal() for s in rng.integers(1, STEPS, size=40)}}

    assert seen(make(99), make=make) == []
    run = make(99)
    del run["rare"]
    assert [(metric, direction) for metric, _, direction in seen(run, make=make)] == [
        ("rare", "absent")
    ]


def test_sparse_evaluations_and_lone_numbers_are_compared():
    def make(seed, late=0.9):
        noise = np.random.default_rng(seed).normal(0, 0.005, 4)
        evaluated = {0: 0.5 + noise[0], 100: 0.8 + noise[1], 200: late + noise[2]}
        return healthy(seed) | {"eval": evaluated, "score": late + noise[3]}

    assert seen(make(99), make=make) == []
    assert sorted(seen(make(99, late=0.5), make=make)) == [
        ("eval", 200, "below"),
        ("score", 200, "below"),
    ]


def test_two_step_axes_are_ranked_by_how_far_the_run_had_got():
    def make(seed):
        return {"reward": healthy(seed, 50)["reward"], "train/gap": healthy(seed)["gap"]}

    run = make(99)
    run["reward"][29:] -= 0.3
    run["train/gap"][59:] = 0.01
    schedule = Schedule(50, progress="reward", final_steps={"train/": STEPS})
    assert seen(run, make=make, schedule=schedule) == [
        ("train/gap", 60, "above"),
        ("reward", 30, "below"),
    ]


def test_wide_blocks_are_dated_by_the_runs_own_points():
    def make(seed):
        return {metric: healthy(seed, 5000)[metric] for metric in ("reward", "gap", "lr")}

    run = make(99)
    run["lr"][3332:] *= 0.5
    run["gap"][3777:] = 0.01
    run["reward"][4100:] -= 0.2
    found = seen(run, make=make, seeds=3, schedule=Schedule(5000))
    assert [(metric, step) for metric, step, _ in found] == [
        ("lr", 3333),
        ("gap", 3778),
        ("reward", 4101),
    ]


def test_chance_findings_stay_under_the_stated_rate_among_many_heavy_tailed_metrics():
    rng, found, draws = np.random.default_rng(0), 0, 40
    for _ in range(draws // 10):
        between = rng.choice([0, 0.3, 1, 3], (100, 1))
        values = rng.standard_t(5, (15, 100, 60)) + between * rng.normal(size=(15, 100, 1)) + 30
        runs = [history({f"m{m}": curve for m, curve in enumerate(run)}) for run in values]
        baseline = as_filed(runs[:5], Schedule(60))
        found += sum(bool(find_departures([run], baseline).departures) for run in runs[5:])
    assert found <= SCREEN * draws


VALUES = st.sampled_from([0.0, 1.0, 0.125, 1e-7, -3.0, 5e-324]) | st.floats()
LOGGED = VALUES | st.dictionaries(st.integers(-1, 12), VALUES, max_size=14)
RUNS = st.dictionaries(st.sampled_from(["a", "lr"]), LOGGED, min_size=1)


@given(st.lists(RUNS, min_size=1, max_size=2), st.lists(RUNS, min_size=1, max_size=3))
def test_any_histories_can_be_compared_and_put_in_words(kinds, attempts):
    explanation = explained(
        *attempts, make=lambda seed: kinds[seed % len(kinds)], seeds=3, schedule=Schedule(10)
    )
    assert line_of(explanation).endswith(".")
    assert len(rows_of(explanation)) == len({one.metric for one in explanation.departures})
