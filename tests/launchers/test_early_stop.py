import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from harness.judge.certainty import fails_for_good

NAN = math.nan
CASES = [
    # The check, the values of steps 1 to 4, and whether it is lost with and without MAX_STEPS=8.
    ("max(S) < 2", [1, 3, 1, 1], True, True),
    ("2 > max(S)", [1, 1, 1, 3], True, True),
    ("0 < min(S) < 9", [1, -1, 1, 1], True, True),
    ("mean(S) > 0 and max(S) < 2", [1, 3, 1, 1], True, True),
    ("mean(S) > 0", [1, NAN, 1, 1], True, True),
    ("mean(S) > 0 or max(S) < 2", [1, 1, 1, math.inf], True, True),
    ("S[2] < 2", [1, 3, 1, 1], True, True),
    ("mean(S, first=3) > 2", [1, 1, 1, 1], True, True),
    ("max(S, last=6) < 2", [1, 1, 3, 1], True, False),
    ("not_below_baseline(S)", [1, NAN, 1, 1], True, False),
    ("not_below_baseline(S)", [-9, -9, -9, -9], False, False),
    ("mean(S) > 2", [1, 1, 1, 1], False, False),
    ("max(S) > 2", [1, 1, 1, 1], False, False),
    ("min(S) < 0", [1, 1, 1, 1], False, False),
    ("max(S) < 2 or mean(S) > 2", [1, 3, 1, 1], False, False),
    ("max(S) < 2 * mean(S)", [1, 9, 1, 1], False, False),
    ("max(S, range_start=-2) < 2", [1, 1, 1, 3], False, False),
    ("mean(S, range_start=-2) > 0", [1, 1, 1, NAN], False, False),
    ("mean(S, last=2) > 0", [1, 1, 1, NAN], False, False),
    ("len(S) == 8", [1, NAN, 1, 1], False, False),
    ('"6" in S', [1, 1, 1, 1], False, False),
    ("1 / mean(S) > 0", [0, 0, 0, 0], False, False),
    ("S[4] < 2", [1, 1, 1, 3], False, False),
]


def history(values):
    return History({"m": dict(enumerate(values, start=1))})


def is_lost(check, values, schedule):
    return fails_for_good(parse(check, schedule), history(values), schedule)


@pytest.mark.parametrize(("check", "values", "with_length", "without_length"), CASES)
def test_what_counts_as_failed_for_good(check, values, with_length, without_length):
    check = check.replace("S", 'data["m"]')
    assert is_lost(check, values, Schedule(8)) == with_length
    assert is_lost(check, values, Schedule()) == without_length


@given(st.lists(st.sampled_from([1, 1, 1, 1, 0, -1, 3, 9, NAN]), min_size=8, max_size=8))
def test_a_run_that_is_stopped_would_have_failed(values):
    for check in {case[0].replace("S", 'data["m"]') for case in CASES}:
        for schedule in (Schedule(8), Schedule()):
            if any(is_lost(check, values[:seen], schedule) for seen in range(9)):
                assert Judge(schedule).verdict([history(values)], [check]).status == "fail", check


def test_lost_and_stalled_runs_are_stopped_and_others_left_alone(lab):
    hang = "await_file('never')"
    lab.recipe("ceiling", {2: "loss = 5", 3: hang})
    # Its other metric ticks on, as a GPU monitor's does.
    tick = "for n in range(9999): log.open('a').write(json.dumps(dict(step=n + 3, gpu=n)) + chr(10)); time.sleep(0.1)"  # noqa: E501
    lab.recipe("stalled", {2: tick}, stall_timeout="2s", progress="reward")
    checks = ['mean(data["reward"]) > 0.5', {"check": 'max(data["loss"]) < 2', "advisory": True}]
    dip = {1: "reward = -1; loss = 5", 2: "await_file('go'); reward = 2"}
    lab.recipe("recovers", dip, checks=checks)
    call = lab.start("run", "--json", "--jobs", 3)
    lab.wait_until(lambda: len(lab.stored()) == 2)
    lab.open_gate("go")
    runs = lab.records(call, exits=1)
    assert {name: (run["status"], run["cause"]) for name, run in runs.items()} == {
        "ceiling": ("fail", "stopped early"),
        "stalled": ("incomplete", "stalled"),
        "recovers": ("pass", None),
    }
    assert 'failed for good: max(data["loss"]) < 2' in runs["ceiling"]["problems"][0]
    assert lab.trainers() == []
