import random

import pytest

from harness.judge.cost import MAX_PAIRS, MIN_PAIRS, judge_cost
from harness.reports.cost_wording import cost_rows
from harness.runs.comparison import Comparison
from harness.runs.usage import Memory, Usage

MB = 10**6


def usage(step=1.0, peak=1000, growth=0, jitter=0.0, draw=None, **more):
    draw = draw or random.Random(step)
    seconds = [step * draw.lognormvariate(0, jitter) for _ in range(9)]
    host = Memory(peak=peak * MB, by_step=[(500 + growth * n) * MB for n in range(10)])
    fields = {"steps": 12, "seconds": 5 + 12 * step, "step_seconds": seconds, "host": host}
    return Usage(**fields | more)


def judged(base, head, fresh=None, margin=0.1, max_steps=1000):
    """The cost, and how many fresh pairs it asked for. By default they repeat the first pair."""
    asked = []

    def pair(number):
        asked.append(number)
        return fresh(number) if fresh else (base, head)

    return judge_cost(base, head, margin, max_steps, pair), len(asked)


@pytest.mark.parametrize(
    ("head", "name", "status", "ratio"),
    [
        (usage(step=1.2), "step_time", "fail", 1.2),
        (usage(step=0.5), "step_time", "gain", 0.5),
        (usage(step_seconds=[1] * 8 + [5.5]), "step_time", "fail", 1.5),
        (usage(peak=1150), "peak_memory", "fail", 1.15),
        (usage(growth=40), "memory_growth", "fail", 20),
    ],
)
def test_a_real_difference_is_confirmed_by_fresh_runs(head, name, status, ratio):
    cost, pairs = judged(usage(), head)
    statuses = {key: found.status for key, found in cost.measured().items()}
    assert statuses == dict.fromkeys(statuses, "pass") | {name: status}
    assert getattr(cost, name).ratio == pytest.approx(ratio)
    assert (pairs, cost.fails) == (MIN_PAIRS, status == "fail")


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (usage(), usage(step=1.08, peak=1090)),
        (usage(step=1e-5, peak=12), usage(step=0.015, peak=60)),
        (usage(), usage(seconds=100)),
        (usage(growth=40), usage(growth=41)),
        (usage(), usage(host=Memory(peak=1000 * MB, by_step=[500 * MB] * 5 + [560 * MB] * 5))),
        (usage(step_seconds=[]), usage()),
    ],
    ids=["within the margin", "tiny", "start-up", "an old leak", "one jump", "a buffered base"],
)
def test_these_pass_with_no_further_launch(base, head):
    cost, pairs = judged(base, head)
    assert ({ratio.status for ratio in cost.measured().values()}, pairs) == ({"pass"}, 0)


def test_a_base_timed_on_a_faster_day_is_cleared():
    cost, pairs = judged(usage(), usage(step=1.5), lambda _: (usage(step=1.5), usage(step=1.5)))
    assert (cost.step_time.status, cost.step_time.ratio, pairs) == ("pass", 1, 2)


def test_a_machine_too_noisy_to_tell_is_not_red():
    cost, pairs = judged(usage(), usage(step=2), lambda n: (usage(), usage(step=0.8 + n % 2)))
    assert (cost.step_time.status, cost.fails, pairs) == ("noisy", False, MAX_PAIRS)
    assert cost.step_time.low < 1.1 < cost.step_time.high


def test_nothing_fails_without_fresh_runs():
    cost = judge_cost(usage(), usage(step=5), 0.1, 1000, None)
    assert (cost.step_time.status, cost.fails) == ("unconfirmed", False)


def test_steps_that_were_too_quick_to_see_can_still_get_slower():
    assert judged(usage(step=0, step_seconds=[]), usage(step=0.2))[0].step_time.status == "fail"
    assert judged(usage(step_seconds=[]), usage(step_seconds=[], seconds=99))[0].step_time is None


def test_the_margin_and_the_length_of_the_run_say_what_matters():
    assert not judged(usage(), usage(step=1.4), margin=0.5)[0].fails
    assert not judged(usage(), usage(growth=4), max_steps=20)[0].fails
    assert judged(usage(), usage(growth=4), max_steps=2000)[0].fails


def test_the_gpu_is_judged_apart_from_the_host():
    cost, _ = judged(usage(gpu=Memory(peak=20_000 * MB)), usage(gpu=Memory(peak=70_000 * MB)))
    assert (cost.peak_gpu_memory.status, cost.peak_memory.status) == ("fail", "pass")


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_alone_is_seldom_red(noise):
    draw = random.Random(1)

    def pair(_=None):
        return [usage(draw.lognormvariate(0, noise), jitter=noise, draw=draw) for _ in "ab"]

    assert sum(judged(*pair(), pair)[0].fails for _ in range(300)) <= 4


def test_the_table_says_what_a_small_figure_counts_as():
    cost, _ = judged(usage(step=-0.004, peak=15), usage(step=0, peak=495))
    time, memory, _ = cost_rows(Comparison.model_construct(cost=cost))
    assert (time[1:3], memory[1:4]) == (
        ["0 ms", "0 ms"],
        ["15 MB, counted as 100 MB", "495 MB", "4.95"],
    )
