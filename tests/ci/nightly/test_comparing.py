"""A recipe that is compared with its accepted commit every night."""

import json
import shutil
import venv

import pytest

from tests.wheels import install, wheel

from .workbench import TRAINER, converge, git


@pytest.fixture
def accepted(repo):
    repo.recipe("a", compare={"nightly": True})
    repo.commit()
    assert converge("accept", "a", "--reason", "The start").code == 0
    repo.commit()
    return repo


def change_training(repo):
    repo.write("train.py", (repo.root / "train.py").read_text().replace("0.95", "0.96"))
    return repo.commit()


def test_a_commit_that_changes_training_is_red_and_named_until_it_is_accepted(accepted):
    repo = accepted
    assert repo.night().code == 0
    assert json.loads((repo.plan_folder / "matrix.json").read_text())[0]["depth"] == 0
    culprit = change_training(repo)
    repo.commit()
    red = repo.night()
    assert red.code == 1 and "changed at step 1" in red.out
    assert "`training changed`" in repo.summary.read_text()
    assert "Reproduce: `converge run" not in repo.summary.read_text()
    assert not list(repo.results.glob("*/trees/*/"))
    comparison = repo.stored()[-1]["comparison"]
    assert [change["commit"] for change in comparison["commits"]] == [culprit]
    assert f"{culprit[:10]} changed it" in repo.summary.read_text()
    assert converge("accept", "a", "--reason", "Meant").code == 0
    git(repo.root, "checkout", "--quiet", "-b", "proposal")
    repo.commit()
    assert "is not committed on main" in converge("report").out
    assert "Nobody is told of 1 red recipe" in converge("notify").out
    git(repo.root, "checkout", "--quiet", "-B", "main")
    assert "Nothing to do" in converge("report").out
    assert "nothing new" in converge("notify").out
    assert repo.night().code == 0


def test_a_squashed_acceptance_stands_for_the_commit_that_it_became(accepted):
    repo = accepted
    git(repo.root, "checkout", "--quiet", "-b", "feature")
    change_training(repo)
    converge("accept", "a", "--reason", "Meant")
    repo.commit()
    git(repo.root, "checkout", "--quiet", "main")
    git(repo.root, "merge", "--squash", "feature")
    squashed = repo.commit()
    (result,) = json.loads(converge("compare", "a", "--accepted", "--json").out)
    assert (result["same_sides"], result["base"]["commit"]) == (True, squashed)


def test_a_comparison_that_is_due_and_missing_is_no_pass(repo):
    repo.recipe("a", compare={"nightly": True})
    repo.commit()
    assert repo.night().code == 3
    assert "no accepted commit" in repo.summary.read_text()
    repo.plan()
    repo.run()
    for report in list(repo.results.glob("*/test.json")):
        if json.loads(report.read_text())["comparison"]:
            shutil.rmtree(report.parent)
    assert repo.collect().code == 3
    assert "The comparison never reported" in repo.summary.read_text()


def test_a_package_that_changes_training_is_red_on_a_night_with_no_new_commit(repo, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"

    def upgrade(version, reward):
        for old in tmp_path.glob("venv/lib/*/site-packages/scale*"):
            shutil.rmtree(old)
        install(python, wheel(tmp_path, "scale", version, f"REWARD = {reward}"))

    upgrade("1", 0.95)
    repo.write("train.py", "import scale\n" + TRAINER.replace("0.95", "scale.REWARD"))
    repo.recipe("a", compare={"nightly": True}, command=[str(python), "train.py", "{{ run_dir }}"])
    repo.commit()
    assert converge("accept", "a", "--reason", "The start").code == 0
    repo.commit()
    assert repo.night().code == 0
    upgrade("2", 0.95)
    assert repo.night().code == 0
    upgrade("3", 0.97)
    assert repo.night().code == 1
    assert converge("report", "--out", tmp_path / "site").code == 0
    said = "same code; scale 1 to 3; changed at step 1"
    assert said in repo.summary.read_text() and said in (tmp_path / "site/index.html").read_text()
    assert converge("accept", "a", "--reason", "Meant").code == 0
    repo.commit()
    assert repo.night().code == 0
