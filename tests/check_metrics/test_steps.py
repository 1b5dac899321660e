"""Which gaps are holes, and whether a run got to its end."""

import random
from itertools import accumulate

import pytest

from check_metrics import check, load

LAST = 'mean(data["m"], last={}) > 0'


def ones(steps):
    return dict.fromkeys(steps, 1.0)


def episodes(seed, total=20_000):
    """The steps at which a learning agent's episodes end. They grow to a limit of 500."""
    rng, steps = random.Random(seed), [0]
    while (
        end := steps[-1] + min(500, 10 + int(rng.expovariate(1 / (20 + steps[-1] / 30))))
    ) < total:
        steps.append(end)
    return steps[1:]


def status(steps, text, max_steps, others=None):
    return check({"m": ones(steps), **(others or {})}, [text], max_steps=max_steps).status


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("text", [LAST.format(5000), 'mean(data["m"]) > 0', 'max(data["m"]) > 0'])
def test_episode_returns_are_whole_unless_they_stop_or_skip(seed, text):
    steps, loss = episodes(seed), {"loss": ones(range(500, 20_001, 500))}
    assert status(steps, text, 20_000, loss) == "pass"
    assert status(steps, text, 20_000) == "pass"
    for lost in (range(16_000, 20_000), range(15_500, 19_000)):
        assert status([s for s in steps if s not in lost], text, 20_000, loss) == "incomplete"


def test_a_steady_metric_shows_that_an_episodic_run_stopped_short():
    steps = episodes(0)
    assert status(steps, LAST.format(5000), 20_000, {"l": ones(range(128, 20_000, 128))}) == "pass"
    died = {"l": ones(range(10, steps[-1], 10))}
    assert status(steps, LAST.format(5000), 20_000, died) == "incomplete"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([*range(1, 31), *range(40, 101, 10)], "pass"),
        ([*range(1, 26), *range(30, 101, 10)], "pass"),
        ([*range(10, 71, 10), *range(71, 101)], "pass"),
        ([*range(1, 11), *range(15, 41, 5), *range(60, 101, 20)], "pass"),
        ([*range(1, 31), 40, 50, 60, 80, 90, 100], "incomplete"),
        ([*range(1, 31), *range(40, 91, 10)], "incomplete"),
        ([*range(1, 31), *range(60, 101, 10)], "incomplete"),
        ([*range(5, 81, 5), *range(81, 90), *range(93, 101)], "incomplete"),
        ([*range(1, 83), 98, 99, 100], "incomplete"),
        ([*range(1, 83), 100], "incomplete"),
    ],
)
def test_the_interval_may_change_but_a_hole_is_still_one(steps, expected):
    assert status(steps, 'mean(data["m"], range_start=10) > 0', 100) == expected


def test_an_on_policy_trainer_ends_on_the_rollout_that_passes_max_steps():
    history = {"m": {2048 * n: float(n) for n in range(1, 6)}}
    checks = ['data["m"][MAX_STEPS] == 5', 'mean(data["m"], last=2048) == 4.5']
    verdict = check(history, checks, max_steps=10_000)
    assert verdict.status == "pass"
    assert "end at step 10240" in verdict.notes[0]
    assert status([*range(1, 20), 137], 'data["m"][MAX_STEPS] > 0', 20) == "incomplete"


@pytest.mark.parametrize("also", [[], ['data["m vs samples"][32] > 0']])
def test_another_counter_does_not_finish_a_short_run(also):
    def megatron(last):
        return {"m": ones(range(1, last + 1)), "m vs samples": ones(range(32, 32 * last + 1, 32))}

    checks = ['data["m"][10] > 0', *also]
    assert check(megatron(50), checks, max_steps=50)
    [problem] = check(megatron(12), checks, max_steps=50).problems
    assert "'m' stops at step 12 of 50" in problem
    assert check(megatron(12), checks, max_steps=50, progress="m vs samples")


def test_a_sparse_metric_needs_a_witness_on_its_own_axis():
    sparse, text = range(10, 51, 10), 'data["m"][50] > 0'
    assert status(sparse, text, 55, {"loss": ones(range(1, 56))}) == "pass"
    died = {"loss": ones(range(1, 53)), "seconds": ones(range(9, 470, 9))}
    assert status(sparse, text, 55, died) == "incomplete"


@pytest.mark.parametrize(("trained", "expected"), [(20, "fail"), (10, "incomplete")])
def test_wandbs_count_of_log_calls_is_not_the_training_step(tmp_path, trained, expected):
    rows = []
    for step in range(1, trained + 1):
        rows += ['"sync": 1', '"sync": 2', f'"global_step": {step}, "m": {int(step < 15)}']
    path = tmp_path / "wandb-history.jsonl"
    path.write_text("".join(f'{{"_step": {n}, {row}}}\n' for n, row in enumerate(rows)))
    assert check(path, ['min(data["m"], last=6) > 0.5'], max_steps=20).status == expected
    assert check(path, ['data["m"][1] > 0'], max_steps=trained)
    assert check(load(path, step_key="_step"), ['data["m"][2] > 0'], max_steps=20)


def test_a_pause_where_episodes_grow_tenfold_is_no_hole_but_one_elsewhere_is():
    rng = random.Random(0)
    short = list(accumulate(rng.randint(20, 180) for _ in range(600)))
    long = list(accumulate((rng.randint(200, 1000) for _ in range(50)), initial=short[-1] + 6000))
    assert status(short + long, 'mean(data["m"]) > 0', long[-1]) == "pass"
    holed = [step for step in short if not 20_000 < step < 26_000]
    assert status(holed + long, 'mean(data["m"]) > 0', long[-1]) == "incomplete"
