"""Bisecting by comparison, and what is left to seeds."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.execution.session import Session
from harness.recipe.project import Project
from harness.tools.bisect.changes import changing_commits
from tests.wheels import UV, install, wheel

OK, WORSE, CRASH = {"loss": 1.0}, {"loss": 1.0, "reward": 0.5}, {"crash": True}
HARMLESS = {"loss": 1.2}


def short_and_full(found):
    short = sum(probe["outcome"] == "compared" for probe in found.probes)
    return short, found.runs - short


@pytest.mark.parametrize(("culprit", "short"), [(1, 8), (13, 8), (32, 9)])
def test_one_change_among_32_commits_takes_few_short_runs(repo, bisect, culprit, short):
    shas = repo.history({})
    for number in range(1, 33):
        levels = json.dumps({"reward": 0.95 if number < culprit else 0.94999})
        shas.append(repo.commit(**{"levels.json": levels, "notes.py": f"# {number}"}))
    repo.recipe()
    found = bisect("--max-runs", short, steps=12, exits=3)
    assert (found.culprit, short_and_full(found)) == (None, (short, 0))
    assert [(one["commit"], one["first_step"]) for one in found.changes] == [(shas[culprit], 1)]


def test_a_lone_change_that_shows_no_harm_is_told_but_is_no_culprit(repo, bisect, launcher):
    exact = OK | {"noise": 0}
    shas = repo.history(exact, exact, exact | HARMLESS, exact | HARMLESS)
    repo.recipe()
    found = bisect(steps=12, exits=1)
    assert (found.culprit, found.ending, short_and_full(found)[1]) == (None, "same", 10)
    assert found.message.startswith(
        f"{shas[2][:10]} (Change 2 [bold]) changes training from step 1, in the loss stage. "
        "No harm was shown"
    )
    assert bisect(steps=12, exits=1).runs == len(launcher.jobs) == found.runs


def test_short_runs_soon_give_up_where_every_commit_changes_the_numbers(repo, bisect):
    repo.history(*({"noise": 0, "loss": 1 + number / 100} for number in range(33)))
    repo.recipe()
    found = bisect(steps=12, exits=1)
    assert (short_and_full(found), found.changes) == ((6, 10), [])
    assert found.message.startswith("The ends train differently from step 1, in the loss stage. No")


def test_a_commit_that_changes_only_the_recipe_is_found(repo, bisect, monkeypatch):
    scaled = repo.trainer.replace("value * wobble", 'value * wobble * float(os.environ["SCALE"])')
    monkeypatch.setattr(repo, "trainer", scaled)
    shas = repo.history(OK)  # It has no recipe yet, and takes the bad end's.
    for scale in (1, 1, 0.5, 0.5):
        repo.recipe(env={"SCALE": scale})
        repo.git("add", "recipes")
        shas.append(repo.commit())
    repo.git("tag", "--force", "good", shas[1])
    repo.recipe(env={"SCALE": 2})
    found = bisect(steps=12)
    assert [found.culprit] == [one["commit"] for one in found.changes] == [shas[3]]
    assert "yours differs from the bad end's" in found.stderr
    assert "train alike" in bisect("--good", shas[0], "--max-runs", 2, steps=12, exits=3).stderr


def test_the_users_build_goes_to_every_commit_or_to_none(repo, bisect, monkeypatch):
    built = repo.trainer.replace("value * wobble", 'value * wobble + os.path.exists("fast.so")')
    monkeypatch.setattr(repo, "trainer", built)
    repo.commit(**{"kernel.cu": "one", ".gitignore": "*.so"})
    repo.history(OK)
    for text in ("two", "one"):
        repo.commit(**{"kernel.cu": text})
    repo.commit(**{"levels.json": json.dumps({"reward": 0.5, "loss": 1.0})})
    (repo.root / "fast.so").touch()
    repo.recipe()

    def best_reward(*arguments):
        found = bisect(*arguments, "--max-runs", 2, exits=3)
        return max(round(*run["values"].values()) for run in found.probes)

    assert (best_reward(), best_reward("--good", "HEAD^")) == (1, 2)


def test_each_commit_has_its_own_packages_and_the_bump_that_matters_is_named(
    repo, bisect, tmp_path_factory, monkeypatch
):
    outside = tmp_path_factory.mktemp("outside")
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, outside / "venv"], check=True)
    monkeypatch.setenv("PATH", f"{Path(UV).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_CACHE_DIR", str(outside / "uv"))
    python, wheels = outside / "venv/bin/python", outside / "wheels"
    for name in ("idle", "scale"):
        install(python, wheel(wheels, name, "1", "FACTOR = 1"))
        wheel(wheels, name, "2", "FACTOR = 0.5")
    scaled = repo.trainer.replace("value * wobble", "value * wobble * __import__('scale').FACTOR")
    monkeypatch.setattr(repo, "trainer", scaled)
    repo.history(OK)
    pins = f"--no-index\n--find-links {wheels}\nidle=={{0}}\nscale=={{0}}\n"
    shas = [repo.commit(**{"requirements.txt": pins.format(pin)}) for pin in (1, 9, 2)]
    repo.recipe(command=[str(python), "train.py", "{{ run_dir }}"])
    found = bisect("--good", shas[0], "--max-runs", 8, steps=12, exits=3)
    (change,) = found.changes
    assert (change["commit"], change["untried"]) == (shas[2], [shas[1]])  # There is no version 9.
    assert found.notes == [f"In {shas[2][:10]}, these packages change training: scale 1 to 2."]


def test_the_nightly_lists_the_changes_by_the_same_search(repo, launcher):
    shas = repo.history(OK, OK, HARMLESS, WORSE)
    repo.recipe()
    project = Project(repo.root)
    session = Session(project, launcher, trigger="compare")
    changes = changing_commits(session, project.catalog.one("mine"), ("good", "HEAD"))
    assert [change.commit for change in changes] == shas[2:]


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
    assert (found.culprit, found.runs) == (shas[5], len(launcher.jobs))
    assert short_and_full(found)[0] == 5
