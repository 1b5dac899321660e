import math

import numpy as np
import pytest

from check_metrics import History
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from check_metrics.statistics.paired import judge_pairs

STEPS = np.arange(1, 31)
CURVE = 0.9 - 0.5 * np.exp(-STEPS / 8)
SEED_SPREAD = 0.02


def history(**curves):
    return History({m: dict(zip(STEPS.tolist(), c, strict=False)) for m, c in curves.items()})


def pairs_of(rng, shift=0.0, paired=True, count=10):
    def run(offset):
        return history(
            reward=CURVE + offset + rng.normal(0, 0.005, 30), entropy=rng.normal(1, 0.1, 30)
        )

    seeds = rng.normal(0, SEED_SPREAD, (count, 2))
    return [(run(own), run(shift + (own if paired else other))) for own, other in seeds]


def decide(pairs, **options):
    for count in range(1, len(pairs) + 1):
        decision = judge_pairs(pairs[:count], max_pairs=len(pairs), **options)
        if decision.outcome != "undecided" or decision.lack:
            break
    return decision


def test_pairs_see_a_shift_as_small_as_the_spread_between_seeds():
    decision = decide(pairs_of(np.random.default_rng(0), -SEED_SPREAD))
    first = decision.differences[0]
    assert (decision.outcome, first.metric) == ("worse", "reward")
    assert decision.pairs <= 4
    assert first.low < -SEED_SPREAD < first.high < 0


def test_an_improvement_is_no_worse_but_different():
    pairs = pairs_of(np.random.default_rng(0), 0.05)
    assert decide(pairs).outcome == "no worse"
    assert "margin" in decide(pairs).message
    assert decide(pairs, two_sided=True).outcome == "different"


def test_the_rates_hold_when_it_is_read_after_every_pair():
    rng = np.random.default_rng(1)
    options = {"false_alarm": 0.05, "margin": 0.04}
    healthy = [decide(pairs_of(rng, 0, False, 8), **options).outcome for _ in range(100)]
    at_margin = [decide(pairs_of(rng, -0.04, False, 8), **options).outcome for _ in range(100)]
    assert healthy.count("worse") <= 5
    assert healthy.count("no worse") > 50
    assert at_margin.count("no worse") <= 5


def test_noise_that_hides_the_margin_is_undecided():
    pairs = pairs_of(np.random.default_rng(2), 0, paired=False, count=4)
    assert decide(pairs, margin=0.001).outcome == "undecided"


def test_a_head_that_collapses_at_some_seeds_does_not_pass():
    pairs = pairs_of(np.random.default_rng(3), count=6)
    pairs[1] = (pairs[1][0], history(reward=np.full(30, 0.4)))
    assert decide(pairs).outcome == "undecided"


def test_a_two_sided_test_watches_metrics_that_have_no_good_direction():
    pairs = [
        (base, History({**head, "entropy": {s: v + 0.3 for s, v in head["entropy"].items()}}))
        for base, head in pairs_of(np.random.default_rng(4))
    ]
    assert decide(pairs).outcome == "no worse"
    assert decide(pairs, two_sided=True).differences[0].metric == "entropy"
    assert decide(pairs, two_sided=True).outcome == "different"
    assert decide(pairs_of(np.random.default_rng(4)), two_sided=True).outcome == "same"


@pytest.mark.parametrize(
    "head",
    [
        history(entropy=CURVE),
        history(reward=CURVE[:-1]),
        History({"reward": {step: 0.9 for step in STEPS.tolist() if step != 20}}),
    ],
)
def test_missing_evidence_is_never_a_pass(head):
    pairs = pairs_of(np.random.default_rng(5), count=5)
    pairs[2] = (pairs[2][0], head)
    decision = decide(pairs)
    assert (decision.outcome, "'reward'" in decision.lack) == ("undecided", True)


def test_nan_in_the_head_is_worse_at_once():
    decision = decide([(history(reward=CURVE), history(reward=CURVE * math.nan))] * 3)
    assert (decision.outcome, decision.pairs) == ("worse", 1)


def test_a_trainer_that_ignores_its_seed_proves_nothing():
    decision = decide([(history(reward=CURVE), history(reward=CURVE - 1e-4))] * 5)
    assert "ignores its seed" in decision.lack


def test_checks_give_the_direction_and_the_tolerance_of_any_metric():
    pairs = [
        tuple(History({"zork": run["reward"]}) for run in pair)
        for pair in pairs_of(np.random.default_rng(6), -0.05)
    ]

    def outcome(text):
        return decide(pairs, checks=[parse(text, Schedule(30))], schedule=Schedule(30)).outcome

    assert "Add a check" in decide(pairs).lack
    assert outcome('mean(data["zork"], last=5) > 0.5') == "worse"
    assert outcome('mean(data["zork"], last=5) < 5') == "no worse"
    assert outcome('not_below_baseline(data["zork"], last=5, tolerance=0.06)') == "no worse"


def test_runs_may_log_at_different_steps():
    rng = np.random.default_rng(7)

    def run(level):
        steps = np.cumsum(rng.integers(20, 60, 400))
        steps = steps[steps <= 8000]
        return History({"return": dict(zip(steps, rng.normal(level, 5, len(steps)), strict=True))})

    assert decide([(run(100), run(90)) for _ in range(10)]).outcome == "worse"
    assert decide([(run(100), run(100)) for _ in range(10)]).outcome == "no worse"
