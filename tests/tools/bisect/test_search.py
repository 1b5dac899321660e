"""The statistics, on simulated scores."""

import math
from itertools import combinations

import numpy as np
import pytest

from check_metrics.statistics.posterior import first_bad
from check_metrics.statistics.ranks import rank_ratios
from harness.tools.bisect.search import (
    Axis,
    Conclusion,
    Observation,
    Search,
    Span,
    next_positions,
    shortest_span,
)


def searched(values_at, room=1, commits=32, names="s", jobs=None):
    search = Search(commits, [Axis(name, 1) for name in names])
    while not isinstance(step := search.step(room, jobs), Conclusion):
        search.observations += [Observation(position, values_at(position)) for position in step]
        assert len(search.observations) < 300
    return step, search


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5, 6, 7], [-math.inf, -math.inf, 0, 0, 0, 1, 1]])
def test_rank_evidence_is_a_fair_bet_where_nothing_differs(values):
    values = np.array(values, float)
    splits = [list(upper) for upper in combinations(range(7), 3)]
    ratios = [rank_ratios(values[upper], np.delete(values, upper)) for upper in splits]
    assert np.mean(ratios, axis=0) == pytest.approx(1)


def test_rank_evidence_stays_fair_from_one_run_to_the_next():
    upper, lower = np.array([7.0, 5, 2]), np.array([6.0, 3, 1, 4])
    after = [rank_ratios(np.append(upper, place + 0.5), lower) for place in range(8)]
    assert np.mean(after, axis=0) == pytest.approx(rank_ratios(upper, lower))


@pytest.mark.parametrize("room", [1, 16])
def test_three_deviations_among_32_commits_take_under_28_runs(room):
    rng, right, runs = np.random.default_rng(0), 0, 0
    for culprit in [*range(1, 33)] * 2:
        end, search = searched(lambda p, k=culprit: {"s": rng.normal() - 3 * (p >= k)}, room)
        right += end.ending == "culprit" and end.span.last == culprit
        runs += len(search.observations)
    assert right >= 0.95 * 64 and runs <= 28 * 64


def test_many_scores_do_not_add_false_alarms():
    rng, names, alarms = np.random.default_rng(0), "abcdef", 0
    for _ in range(40):
        search = Search(1, [Axis(name, 1) for name in names])
        while not isinstance(step := search.step(2), Conclusion):
            for position in step:
                values = [*rng.standard_cauchy(3), *rng.integers(0, 2, 3)]
                search.observations.append(
                    Observation(position, dict(zip(names, values, strict=True)))
                )
        alarms += step.ending == "culprit"
    assert alarms <= 1


def test_a_change_within_its_bound_gives_way_to_a_shift_from_the_baseline():
    rng = np.random.default_rng(0)
    search = Search(8, [Axis("memory", -1), Axis("reward", 1, has_bound=False)])
    while not isinstance(step := search.step(2), Conclusion):
        for at in step:
            values = {"memory": 40 + (at >= 2), "reward": rng.normal() - 2.5 * (at >= 6)}
            search.observations.append(Observation(at, values))
    assert [axis.name for axis in search.worse] == ["reward", "memory"]
    assert step.span.last == 6


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (lambda rng: 1.0, lambda rng: 0.999),
        (lambda rng: 0.0, lambda rng: -(10 ** rng.uniform(-3, 0))),
        (lambda rng: 1e300, lambda rng: -1e300),
        (lambda rng: rng.normal(0.96, 0.004), lambda rng: rng.normal(0.5, 0.15)),
        (lambda rng: rng.normal(), lambda rng: math.nan),
        (lambda rng: 0.0, lambda rng: math.inf),
    ],
    ids=["exact", "invariant", "huge", "unequal spreads", "NaN", "infinity"],
)
def test_scores_that_are_far_from_normal(good, bad):
    rng = np.random.default_rng(0)
    for culprit in (1, 11, 32):
        end, search = searched(lambda p, k=culprit: {"s": (bad if p >= k else good)(rng)})
        assert (end.ending, end.span.last) == ("culprit", culprit)
        assert len(search.observations) <= 22


def test_a_commit_far_worse_than_the_bad_end_counts_as_bad():
    positions = np.array([0] * 5 + [2] * 5 + [1])
    scores = np.array([1.0, 1.01, 0.99, 1.02, 0.98, 0.9, 0.91, 0.89, 0.92, 0.88, -1e6])
    assert first_bad(positions, scores, 2)[0] > 0.9


def test_a_long_broken_stretch_is_not_walked_through():
    end, search = searched(lambda p: {} if 20 <= p <= 70 else {"s": float(p < 90)}, commits=100)
    assert (end.ending, end.span.last) == ("culprit", 90)
    assert len(search.skipped()) <= 10


def test_a_crash_by_chance_does_not_hide_the_culprit():
    crashes = [4]

    def values_at(position):
        if position in crashes:
            crashes.clear()
            return {}
        return {"s": float(position < 5)}

    end, _ = searched(values_at, commits=8)
    assert not crashes and (end.ending, end.span.last) == ("culprit", 5)


def test_probes_spread_out_and_narrow_as_the_search_ends():
    assert next_positions(np.full(32, 1 / 32), 3, 0.99, [], []) == [8, 16, 24]
    assert len(next_positions(np.array([0.01, 0.98, 0.01]), 64, 0.99, [], [])) == 1


def test_a_range_is_the_shortest_that_is_likely_enough():
    span = shortest_span(np.array([0.02, 0.5, 0.01, 0.45, 0.02]), 0.95)
    assert span == Span(2, 4, pytest.approx(0.96))
