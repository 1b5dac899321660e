import io
import math

import pytest
from rich.console import Console

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.reports.terminal.failed_curves import print_failed_curves
from harness.runs.curves.marks import sketch_of
from harness.runs.curves.sketch import MAX_POINTS, Band, Curve, reward_pairs

RAMP = History({"r": {step: step / 10 for step in range(1, 11)}})


def marks(check, history=RAMP, baseline=()):
    judge = Judge(Schedule(10), baseline)
    return sketch_of(history, judge, judge.verdict([history], [check]).checks).marks[check]


@pytest.mark.parametrize(
    ("check", "window", "level", "thresholds"),
    [
        ('mean(data["r"], last=3) > 0.5', (8, 10), 0.9, [0.5]),
        ('0.5 < data["r"][MAX_STEPS]', (10, 10), 1.0, [0.5]),
        ('mean(data["r"], last=3) - mean(data["r"], first=3) > 0.5', (8, 10), 0.9, [0.7]),
        ('data["r"][10] < 2 * data["r"][2]', (10, 10), 1.0, [0.4]),
        ('abs(max(data["r"]) - 1) < 0.25', (1, 10), 1.0, [0.75, 1.25]),
        ('1 - min(data["r"]) < 0.25', (1, 10), 0.1, [0.75]),
        ('2 / data["r"][5] > 8', (5, 5), 0.5, [0.25]),
        ('-100 * data["r"][5] > 8 or "r" in data', (5, 5), 0.5, [-0.08]),
        ('ratio_above(data["r"], 0.3) > 0.5', (1, 10), None, [0.3]),
        ('len(data["r"]) > 5', (1, 10), None, []),
    ],
)
def test_a_threshold_is_put_in_the_units_of_the_curve(check, window, level, thresholds):
    mark = marks(check)[0]
    assert (mark.first, mark.last) == window
    assert (mark.level, mark.thresholds) == (pytest.approx(level), pytest.approx(thresholds))


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("function", ["not_below_baseline", "not_above_baseline", "near_baseline"])
def test_a_baseline_threshold_is_where_a_lone_run_turns_suspect(function, log):
    def flat(level):
        return History({"r": {step: level + step * 1e-6 for step in range(1, 11)}})

    baseline = [flat(level) for level in (0.96, 0.99, 1.0, 1.02, 1.03)]
    check = f'{function}(data["r"], last=5, log={log})'
    (threshold,) = marks(check, flat(0.3), baseline)[0].thresholds
    judge = Judge(Schedule(10), baseline)
    either_side = {judge.verdict([flat(threshold + d)], [check]).status for d in (-1e-3, 1e-3)}
    assert either_side == {"pass", "suspect"}


def test_a_run_that_never_reached_the_window_keeps_its_threshold():
    (mark,) = marks('mean(data["r"], last=3) > 0.5', History({"r": {1: 0.1, 2: 0.2}}))
    assert mark.first > mark.last
    assert mark.thresholds == [0.5]


def test_thinning_keeps_the_ends_a_spike_a_dip_and_nan():
    series = dict.fromkeys(range(1, 50_001), 1.0) | {777: 9.0, 778: -9.0, 31_000: math.nan}
    points = dict(Curve.of(series).points())
    assert len(points) <= MAX_POINTS + 3
    assert [points[step] for step in (1, 777, 778, 50_000)] == [1, 9, -9, 1]
    assert math.isnan(points[31_000])


@pytest.mark.parametrize("steps", [[5], [0, 10], [0, 10, 20], [1, 2, 2**40]])
def test_steps_and_values_survive_packing(steps):
    series = {step: index / 4 for index, step in enumerate(steps)}
    assert dict(Curve.of(series).points()) == series


def test_a_band_spans_its_runs():
    band = Band.of([{1: 1.0, 2: 4.0}, {1: 2.0, 2: 3.0}, {1: math.nan}])
    assert band.points() == [(1, 1, 2), (2, 3, 4)]


def test_filtered_reward_is_paired_with_its_raw_one():
    names = ["a/raw_reward", "a/raw_reward_filtered", "t/reward", "t/filtered_reward", "n_filtered"]
    assert reward_pairs(names) == [tuple(names[:2]), tuple(names[2:4])]


def test_the_terminal_draws_a_failed_check_and_no_other(recipe, converge):
    assert "threshold" not in converge("run", "mine").out
    lines = converge("run", "mine", "--set", "params.top=0.4").out.splitlines()
    plot = [line for line in lines if "│" in line]
    assert plot[0].split() == ["0.8", "│" + "┄" * 60]
    drawn = [any("⠀" < character <= "⣿" for character in line) for line in plot]
    assert drawn[-3:] == [True] * 3 and not any(drawn[:2])
    assert any(line.endswith("─" + "━" * 13) for line in lines)


def test_the_terminal_curve_fits_a_narrow_ascii_terminal_and_shows_nan(nights):
    check, history = 'max(data["r"]) < 1', History({"r": {1: 1e300, 2: 0.0, 3: math.nan}})
    judge = Judge(Schedule(3))
    sketch = sketch_of(history, judge, judge.verdict([history], [check]).checks)
    record = nights.add("a", 0, history=history, checks=[check], sketch=sketch)
    screen = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_failed_curves(Console(file=screen, width=40), [record])
    screen.seek(0)
    *plot, key = screen.read().splitlines()
    assert max(map(len, plot)) <= 40
    assert "*" in plot[2] and plot[-2].endswith("!") and "not finite" in key
