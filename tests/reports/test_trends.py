"""A red night's pages draw the metric and the steps that decided it."""

import json
import math
import random

import pytest

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.reports.pages import write_report
from harness.reports.trends import NOT_FINITE, trends_of
from harness.runs.curves.figures import figure_of
from harness.runs.curves.marks import sketch_of

EVERY = "matches_baseline(data)"
NAMED = 'not_below_baseline(data["reward"])'
STEPS = range(1, 21)


def run(seed, dip=0.0, norm=1.0, nan_from=math.inf):
    noise = random.Random(seed)
    reward = {s: 0.9 - dip * (10 <= s <= 17) + noise.gauss(0, 0.01) for s in STEPS}
    norms = {s: norm + noise.gauss(0, 0.01) for s in STEPS}
    return History(
        {"reward": reward | {s: math.nan for s in STEPS if s >= nan_from}, "grad_norm": norms}
    )


JUDGE = Judge(Schedule(20), [run(seed) for seed in range(100, 108)])


def judged(nights, night, check, attempts):
    verdict = JUDGE.verdict(attempts, [check])
    record = nights.add("mine", night, history=attempts[0]).model_copy(
        update={
            "status": verdict.status,
            "checks": list(verdict.checks),
            "notes": list(verdict.notes),
            "sketch": sketch_of(attempts[0], JUDGE, verdict.checks),
        }
    )
    nights.store.save(record, attempts[0])
    return nights.store.records([record.id])[0]


def story(nights, check, **fault):
    """A green night and a red one, as trends."""
    red = [run(seed, **fault) for seed in range(3)]
    records = [judged(nights, 0, check, [run(100)]), judged(nights, 1, check, red)]
    assert [record.status for record in records] == ["pass", "fail"]
    return trends_of(check, records, nights.store.history, set()), records[1]


def signs(trend):
    return [point.get("gap") or point["sign"] for point in trend.points]


@pytest.mark.parametrize("check", [EVERY, NAMED])
def test_a_red_night_is_red_in_the_trend_of_the_steps_that_decided(nights, check):
    (body, end), record = story(nights, check, dip=0.2)
    assert body.subject == "reward, mean of steps 6 to 20"
    assert end.subject == "reward, mean of steps 19 to 20"
    assert (signs(body), signs(end)) == (["pass", "fail"], ["pass", "elsewhere"])
    red = body.points[1]
    assert red["value"] == record.checks[0].value < red["band"][0]
    figure = figure_of(record.checks[0], record.sketch)
    (mark,) = figure.marks
    assert (mark.first, mark.last, mark.level) == (6, 20, red["value"])
    assert list(figure.healthy) == red["band"]


def test_a_metric_that_decided_gets_a_trend_though_green_nights_kept_no_value_of_it(nights):
    (norm, reward), record = story(nights, EVERY, norm=2.0)
    assert norm.subject.startswith("grad_norm, ") and reward.subject.startswith("reward, ")
    assert (signs(norm), signs(reward)) == (["pass", "fail"], ["pass", "elsewhere"])
    assert [point["value"] for point in norm.points] == pytest.approx([1, 2], abs=0.02)
    assert norm.points[0]["band"] == pytest.approx([1, 1], abs=0.02)
    figure = figure_of(record.checks[0], record.sketch)
    assert (figure.metrics, figure.marks[0].level) == (["grad_norm"], norm.points[1]["value"])


def test_the_part_of_a_check_that_failed_gets_a_trend(nights):
    check = 'mean(data["reward"]) > 0.5 and max(data["grad_norm"]) < 1.5'
    (norm, reward), _ = story(nights, check, norm=2.0)
    assert (signs(norm), signs(reward)) == (["pass", "fail"], ["pass", "elsewhere"])
    assert norm.subject == "grad_norm, steps 1 to 20"
    assert norm.points[1]["value"] > norm.points[1]["thresholds"][0] == 1.5


def test_a_rerun_that_failed_is_drawn_with_its_own_value(nights):
    check = '0.8 < min(data["reward"])'
    record = judged(nights, 0, check, [run(0), run(1, dip=0.3)])
    (trend,) = trends_of(check, [record], nights.store.history, set())
    assert trend.points[0]["value"] == pytest.approx(0.6, abs=0.05)


def test_attempts_that_fail_together_inside_the_range_of_single_runs_show_their_limit(nights):
    levels = [0.8, *(0.9 + 0.001 * n for n in range(30))]
    judge = Judge(Schedule(20), [History({"reward": dict.fromkeys(STEPS, x)}) for x in levels])
    check = 'not_below_baseline(data["reward"], last=5)'
    (result,) = judge.verdict([History({"reward": dict.fromkeys(STEPS, 0.82)})] * 3, [check]).checks
    record = nights.add("mine", 0).model_copy(update={"checks": [result]})
    (point,) = trends_of(check, [record], nights.store.history, set())[0].points
    assert point["sign"] == "fail"
    assert point["band"][0] < point["value"] < point["thresholds"][0] < 0.9


@pytest.mark.parametrize(
    "check",
    [EVERY, NAMED, "all_finite(data)", 'max(data["grad_norm"]) < 2 and min(data["reward"]) > 0'],
)
def test_a_nan_is_drawn_and_is_not_said_to_be_unread(nights, check):
    (trend,), record = story(nights, check, nan_from=7)
    assert signs(trend) == ["pass", NOT_FINITE]
    assert "reward" in figure_of(record.checks[0], record.sketch).metrics
    assert record.notes == []


@pytest.mark.parametrize("function", ["matches_baseline", "all_finite"])
def test_a_check_of_every_metric_has_read_the_nans_that_it_does_not_list(function):
    def many(value):
        return History({name: dict.fromkeys(STEPS, value) for name in "abcdefg"})

    judge = Judge(Schedule(20), [many(1.0)] * 3)
    verdict = judge.verdict([many(math.nan)], [f'{function}(data, ignore=["g"])'])
    assert verdict.checks[0].message.endswith("The same goes for 2 more.")
    assert verdict.notes == ("Outside what the checks read, 'g' is NaN at step 1.",)


def test_a_run_with_no_duration_is_not_drawn_at_zero(nights, project):
    for night, seconds in enumerate([0.0, 600.0]):
        nights.add("mine", night, seconds=seconds)
    write_report(nights.store, project / "site", 90)
    (page,) = (project / "site/recipes").iterdir()
    data = json.loads(page.read_text().partition('id="data">')[2].partition("</script>")[0])
    assert [point["value"] for point in data["trends"][-1]["points"]] == [10]
    assert ">0s<" not in page.read_text()
