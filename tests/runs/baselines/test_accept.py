"""The commands run in this process, and the trainer is a few lines that use their seed."""

import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from check_metrics import ConvergeError
from harness.cli.app import app
from harness.recipe.project import Project
from harness.runs import plan
from harness.runs.baselines.accepted import read_accepted

BELOW = 'not_below_baseline(data["reward"])'
TRAINER = """
import math, os, sys
PACE = 3
offset = 0.002 * (int(os.environ["CONVERGE_SEED"]) % 5 - 2)
with open("launches", "a+") as launches:
    launches.write("x")
    if str(launches.tell()) == os.environ.get("CRASH_AT"):
        sys.exit(1)
with open(sys.argv[1] + "/log.jsonl", "w") as log:
    for step in range(1, 41):
        reward = 0.96 - 0.5 * math.exp(-step / PACE) + offset
        print('{"step": %d, "reward": %r}' % (step, reward), file=log)
"""


class Repository:
    def __init__(self, user):
        self.root, self.user = user.root, user
        (self.root / "train.py").write_text(TRAINER)
        (self.root / ".gitignore").write_text(".converge\nlaunches\n")
        self.git("init", "-b", "main")
        self.git("config", "user.name", "Ada")
        self.git("config", "user.email", "ada@example.com")

    def git(self, *words):
        done = subprocess.run(["git", *words], cwd=self.root, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def recipe(self, name="mine", **keys):
        command = [sys.executable, "-S", "train.py", "{{ run_dir }}"]
        self.user.recipe(name, **{"checks": [BELOW], "max_steps": 40, "command": command} | keys)

    def commit(self, pace=None):
        if pace:
            (self.root / "train.py").write_text(TRAINER.replace("PACE = 3", f"PACE = {pace}"))
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "A change")
        return self.git("rev-parse", "HEAD")

    def converge(self, *words, exits=0):
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == exits, done.output
        return done.stdout + done.stderr * ("--json" not in words)

    def json(self, *words, exits=0):
        return json.loads(self.converge(*words, "--json", exits=exits))

    @property
    def launches(self):
        return len((self.root / "launches").read_text())

    def accepted(self, name="mine"):
        project = Project(self.root)
        return read_accepted(project.catalog.one(name), project)


@pytest.fixture
def repo(user, monkeypatch):
    monkeypatch.chdir(user.root)
    for name in [name for name in os.environ if name.startswith(("CONVERGE_", "GITHUB_ACTOR"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(plan, "fresh_seed", iter(range(1000)).__next__)
    return Repository(user)


@pytest.fixture
def red(repo):
    """Learning got slower and ends at the same level. A night has run three seeds of that."""
    repo.recipe()
    repo.commit()
    repo.converge("baseline", "record", "mine")
    repo.commit()
    repo.converge("run", "--trigger", "nightly")
    repo.commit(pace=6)
    (repo.night,) = repo.json("run", "--trigger", "nightly", exits=1)
    return repo


def test_accepting_reuses_the_red_nights_runs_and_reports_the_verdicts_deviations(red):
    before = red.launches
    preview = red.converge("accept", "--dry-run")
    furthest = min(look["deviations"] for look in red.night["checks"][0]["baseline"])
    assert f"| 1 to 16 | 0.8814 | 0.8017 | {furthest:+.1f} |" in preview
    assert "Cost: 2 runs" in preview
    assert (red.launches, red.git("status", "--porcelain")) == (before, "")
    with pytest.raises(ConvergeError, match="--reason"):
        red.converge("accept")

    summary = red.converge("accept", "m*", "--reason", "slower warm-up @everyone")
    assert "`slower warm-up @everyone`" in summary
    assert red.launches == before + 2
    (acceptance,) = red.accepted()
    assert (acceptance.commit, acceptance.author) == (red.git("rev-parse", "HEAD"), "Ada")
    assert "deviations) at steps 1 to 16" in red.converge("baseline", "show", "mine")
    red.converge("accept", "--reason", "again")
    assert (red.launches, len(red.accepted())) == (before + 2, 1)
    red.converge("run")


def test_runs_of_other_code_are_reused_only_when_asked_and_finished_seeds_always(red, monkeypatch):
    change = red.git("rev-parse", "HEAD")
    (red.root / "notes.txt").write_text("unrelated")
    red.commit()
    assert "Not reused: 3 red runs" in red.converge("accept", "--dry-run")
    assert red.json("accept", "--dry-run", "--since", change)[0]["reused"] == 3
    monkeypatch.setenv("CRASH_AT", str(red.launches + 3))
    assert "Not accepted" in red.converge("accept", "--reason", "r", "--jobs", 1, exits=3)
    assert red.git("status", "--porcelain") == ""
    (resumed,) = red.json("accept", "--reason", "r")
    assert (resumed["reused"], resumed["fresh"]) == (2, 3)


def test_a_suite_keeps_baselines_that_hold_and_records_the_commit_for_all(repo):
    repo.recipe("green", suites=["s"])
    repo.recipe("plain", suites=["s"], checks=['data["reward"][40] > 0.9'])
    repo.commit()
    repo.converge("baseline", "record", "--suite", "s", "--seeds", 3)
    assert repo.launches == 3
    (repo.root / "notes.txt").write_text("unrelated")
    head = repo.commit()
    repo.converge("run", "green")
    changes = repo.json("accept", "--suite", "s", "--reason", "r")
    assert [(c["action"], c["fresh"]) for c in changes] == [("keep", 0), ("commit", 0)]
    assert repo.accepted("plain")[0].commit == repo.accepted("green")[0].commit == head


def test_uncommitted_code_gets_a_baseline_and_later_its_commit(repo):
    repo.recipe()
    repo.commit()
    (repo.root / "train.py").write_text(TRAINER + "# edited\n")
    assert "uncommitted" in repo.converge("accept", "--reason", "r", "--seeds", 3)
    head = repo.commit()
    repo.converge("accept", "--reason", "r")
    assert ([one.commit for one in repo.accepted()], repo.launches) == ([None, head], 3)


def test_a_rolling_baseline_takes_only_its_own_branch_and_starts_afresh(repo):
    repo.recipe(baseline={"nights": 3})
    repo.commit()
    for _ in range(3):
        repo.converge("run", "--trigger", "nightly", exits=3)
    repo.git("switch", "-c", "experiment")
    repo.commit(pace=1)
    for _ in range(2):
        repo.converge("run", "--trigger", "nightly")
    repo.git("switch", "main")
    early = repo.json("run")[0]["checks"][0]["baseline"][2]
    assert early["high"] - early["low"] < 0.01
    repo.commit(pace=9)
    repo.converge("run", "--trigger", "nightly", exits=1)
    (change,) = repo.json("accept", "--reason", "slower")
    assert (change["action"], change["reused"], change["fresh"]) == ("restart", 3, 0)
    assert change["moves"][0]["deviations"] < -10
    repo.converge("run", "--trigger", "nightly")


@pytest.mark.parametrize("is_still_there", [True, False])
def test_runs_made_with_an_untracked_config_file_are_not_pinned(repo, is_still_there):
    local = 'PACE = int(open("local.yaml").read()) if os.path.exists("local.yaml") else 3'
    (repo.root / "train.py").write_text(TRAINER.replace("PACE = 3", local))
    repo.recipe()
    repo.commit()
    repo.converge("baseline", "record", "mine", "--seeds", 3)
    repo.commit()
    (repo.root / "local.yaml").write_text("9")
    assert repo.json("run", exits=1)[0]["untracked"] == ["local.yaml"]
    if is_still_there:
        assert "does not track local.yaml" in repo.converge("accept", "--reason", "r", exits=3)
        assert repo.git("status", "--porcelain") == "?? local.yaml"
    else:
        (repo.root / "local.yaml").unlink()
        assert repo.json("accept", "--dry-run")[0]["reused"] == 0


def test_a_rolling_baseline_accepted_on_another_store_serves_the_next_night(repo):
    repo.recipe(baseline={"nights": 5}, checks=["matches_baseline(data)"])
    repo.commit()
    repo.converge("accept", "--reason", "r", "--seeds", 3)
    assert {run["status"] for run in repo.json("history")} == {"pass"}
    repo.commit()
    (repo.root / ".converge/store.sqlite").unlink()
    repo.converge("run", "--trigger", "nightly")


@pytest.mark.parametrize("earlier", [["run"], ["baseline", "record", "mine", "--seeds", 3]])
def test_with_no_max_steps_a_run_must_be_as_long_as_earlier_ones(repo, earlier):
    repo.recipe(max_steps=None, checks=['min(data["reward"]) > 0.1'])
    repo.converge(*earlier)
    repo.converge("run")
    (repo.root / "train.py").write_text(TRAINER.replace("range(1, 41)", "range(1, 4)"))
    for _ in range(2):
        (run,) = repo.json("run", exits=3)
        assert "step 3, and earlier runs of the recipe reached step 40" in run["problems"][0]
        assert not run["whole"]
    assert "no-max-steps" in repo.converge("lint", exits=1)


def test_pin_refuses_runs_that_cannot_stand_for_the_recipe(repo, monkeypatch):
    for name in ("mine", "other"):
        repo.recipe(name)

    def folder(*words):
        return repo.json("run", *words, exits=3)[0]["run_dir"]

    good = [folder("mine", "--seed", seed) for seed in (1, 2)]
    monkeypatch.setenv("CRASH_AT", "3")
    for fault, words in {
        "did not finish": ["mine"],
        "a run of other": ["other"],
        "--set params.lr=0": ["mine", "--set", "params.lr=0"],
        "same seed": ["mine", "--seed", 1],
    }.items():
        with pytest.raises(ConvergeError, match=fault):
            repo.converge("baseline", "pin", "mine", *good, folder(*words) + "/log.jsonl")
    good.append(folder("mine", "--seed", 3))
    repo.converge("baseline", "pin", "mine", *good)
    repo.recipe(params={"lr": 5})
    with pytest.raises(ConvergeError, match="before the recipe changed"):
        repo.converge("baseline", "pin", "mine", *good, "--reason", "r")


def test_record_refuses_a_trainer_that_ignores_its_seed(repo):
    (repo.root / "train.py").write_text(TRAINER.replace("+ offset", ""))
    repo.recipe(checks=["matches_baseline(data)"])
    assert "use its seed" in repo.converge("baseline", "record", "mine", "--seeds", 3, exits=3)
    assert not (repo.root / "recipes/baselines").exists()


def test_a_missing_or_outdated_baseline_is_said_before_any_launch(repo):
    repo.recipe(checks=["matches_baseline(data)"])
    assert "There is no baseline" in repo.converge("lint", exits=1)
    assert "There is no baseline" in repo.converge("run", "--dry-run")
    repo.converge("baseline", "record", "mine", "--seeds", 3)
    repo.converge("lint")
    repo.converge("baseline", "suggest", "mine")
    repo.recipe(checks=["matches_baseline(data)"], params={"lr": 5})
    assert "params.lr was 0.001 and is 5" in repo.converge("lint", exits=1)
    assert "params.lr was" in repo.json("run", "--dry-run")[0]["baseline"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_was_told_to_pass_over_is_an_edit(repo, flag):
    repo.recipe(checks=['mean(data["reward"], last=5) > 0.95'])
    repo.commit(pace=20)
    repo.git("update-index", flag, "train.py")
    assert repo.json("run", "--trigger", "nightly", exits=1)[0]["edits"] is None
    repo.commit()
    (repo.root / "train.py").write_text(TRAINER)
    repo.converge("run", "--trigger", "nightly")
    assert "1 of 1 recipe needs attention" in repo.converge("report")
    assert repo.json("accept", "--reason", "r")[0]["commit"] is None


def test_code_that_fails_a_check_of_its_own_is_not_accepted(repo):
    floor = 'mean(data["reward"], last=5) > 0.95'
    repo.recipe(checks=[floor])
    repo.recipe("based", checks=[floor, BELOW])
    repo.commit(pace=20)
    repo.converge("run", "--max-reruns", 0, exits=1)
    assert "not accepted if most of its runs do" in repo.converge("accept", "based", "--dry-run")
    assert "Did not accept" in repo.converge("accept", "mine", "--reason", "r", exits=1)
    assert repo.accepted() == []
