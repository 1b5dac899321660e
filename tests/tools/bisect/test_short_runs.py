"""Bisecting by comparison, and what is left to seeds."""

import pytest

OK, WORSE, CRASH = {"loss": 1.0}, {"loss": 1.0, "reward": 0.5}, {"crash": True}
HARMLESS = {"loss": 1.2}


def short_and_full(found):
    short = sum(probe["outcome"] == "compared" for probe in found.probes)
    return short, found.runs - short


@pytest.mark.parametrize("culprit", [1, 13, 32])
def test_one_change_among_32_commits_takes_no_seeds(repo, bisect, launcher, culprit):
    # Far too small for seeds to see.
    shas = repo.history(*[OK] * culprit, *[OK | {"reward": 0.94999}] * (33 - culprit))
    repo.recipe()
    found = bisect(steps=12)
    assert found.culprit == shas[culprit] and short_and_full(found) == (7, 0)
    assert [(one["first_step"], one["stage"]) for one in found.changes] == [(1, "reward")]
    assert "no seeds were run" in found.notes[0]
    assert bisect(steps=12).runs == len(launcher.jobs) == 7


def test_of_several_changes_seeds_name_the_one_that_did_harm(repo, bisect):
    shas = repo.history(*[OK] * 3, *[HARMLESS] * 7, *[WORSE | HARMLESS] * 3, *[WORSE] * 3)
    repo.recipe()
    found = bisect(steps=12)
    assert [one["commit"] for one in found.changes] == [shas[3], shas[10], shas[13]]
    assert found.culprit == shas[10] and found.probability >= 0.99


def test_a_change_for_the_better_is_not_a_culprit(repo, bisect):
    repo.history(WORSE, WORSE, OK)
    repo.recipe()
    found = bisect(steps=12, exits=1)
    assert (found.culprit, found.ending, len(found.changes)) == (None, "better", 1)


def test_a_commit_that_does_not_run_leaves_the_change_to_seeds(repo, bisect):
    shas = repo.history(OK, OK, CRASH, WORSE, WORSE)
    repo.recipe()
    found = bisect(steps=12, exits=3)
    assert (found.ending, found.changes[0]["untried"]) == ("hidden", [shas[2]])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("value * wobble", "(value if step > 3 else 1) * wobble", "train alike"),
        ("value * wobble", "value * wobble + os.getpid() % 97 / 1e4", "differs from itself"),
    ],
)
def test_seeds_search_where_short_runs_cannot(repo, bisect, monkeypatch, old, new, said):
    monkeypatch.setattr(repo, "trainer", repo.trainer.replace(old, new))
    shas = repo.history(OK, OK, WORSE, WORSE)
    repo.recipe(checks=['mean(data["reward"], last=2) > 0.9'])
    found = bisect(steps=3)
    assert (found.culprit, found.changes) == (shas[2], []) and said in found.stderr
    assert short_and_full(found)[0] <= 4


def test_short_runs_keep_to_the_budget_and_are_taken_up_again(repo, bisect, launcher):
    shas = repo.history(*[OK] * 5, *[WORSE] * 4)
    repo.recipe()
    assert bisect("--max-runs", 3, steps=12, exits=3).runs == 3
    found = bisect(steps=12)
    assert (found.culprit, found.runs) == (shas[5], len(launcher.jobs)) == (shas[5], 5)
