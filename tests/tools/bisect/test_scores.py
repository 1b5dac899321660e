"""From checks to scores."""

from types import SimpleNamespace

import pytest

from check_metrics import History
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.bisect.scores import read_scores, scores_of

HISTORY = History({"a": {1: 1.0, 2: 2.0, 3: 3.0, 4: 4.0}, "b": {2: 1.0, 4: 100.0}, "n": 7.0})


def scored(user, check, metric=None, history=HISTORY, cause=None):
    user.recipe(max_steps=4, checks=[check])
    project = Project(user.root)
    plan = plan_run(project.catalog.one("mine"), project)
    scores = scores_of(plan, None, metric)
    values = read_scores(
        scores, SimpleNamespace(cause=cause, whole=not cause), history, plan.schedule
    )
    return [(values.get(score.name), *score.directions) for score in scores]


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ('0.9 < mean(data["a"])', [(2.5, 1)]),
        ('0 < data["n"] < 9', [(7, 1), (7, -1)]),
        ('data["n"] == 7', [(7, 1, -1)]),
        ('not (max(data["a"]) > 9 or data["n"] < 1)', [(4, -1), (7, 1)]),
        ('max(data["a"]) >= min(data["a"])', [(3, 1)]),
        ('"3" in data["b"]', [(0, 1)]),
        ('not_below_baseline(data["a"])', [(4, 1), (3, 1), (1.5, 1)]),
        ('not_above_baseline(data["b"], steps=[2, 4], log=True)', [(10, -1)]),
    ],
)
def test_each_comparison_is_a_score_with_its_direction(user, check, expected):
    assert scored(user, check) == expected


def test_a_metric_keeps_the_direction_that_a_check_gives_it(user):
    check = 'max(data["a"]) < 9 and data["n"] > 1'
    assert scored(user, check, metric="a") == [(4, -1)]
    assert scored(user, check, metric="b")[0] == (100, 1, -1)


def test_a_crashed_run_has_no_score(user):
    assert scored(user, 'max(data["a"]) < 9', cause="crashed") == [(None, -1)]


def test_rounding_error_is_no_difference(user):
    history = History({"a": HISTORY["a"], "n": 0.1 + 0.2})
    assert scored(user, 'data["n"] > 0', history=history) == [(0.3, 1)]
