"""What earlier releases stored still opens whole. The samples beside this file never change."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.runs.store import Store


def samples_with(part):
    found = sorted(path for path in Path(__file__).parent.glob("v*") if (path / part).exists())
    return pytest.mark.parametrize("sample", found, ids=lambda path: path.name)


def assert_store_holds(user, run_dir):
    (stored,) = user.json("history", "--metrics")
    written = json.loads((run_dir / "verdict.json").read_text())
    assert stored["metrics"] == json.loads((run_dir / "metrics.json").read_text())
    unlisted = {"format_version", "sketch", "checks", "own", "comparison", "verification"}
    for key in written.keys() - unlisted:
        assert stored[key] == written[key], key
    for now, then in zip(stored["checks"], written["checks"], strict=True):
        assert {key: now[key] for key in then} == then
    user.converge("report", "--out", "site")


@samples_with("run")
def test_run_folder(user, sample):
    user.converge("store", "load", sample / "run")
    assert_store_holds(user, sample / "run")


@samples_with("store.sql")
def test_store(user, sample):
    (user.root / ".converge").mkdir()
    with closing(sqlite3.connect(user.root / ".converge/store.sqlite")) as database:
        database.executescript((sample / "store.sql").read_text())
    assert_store_holds(user, sample / "run")


@samples_with("recipes")
def test_recipe_and_baseline(user, sample):
    shutil.copytree(sample / "recipes", user.root / "recipes", dirs_exist_ok=True)
    (run,) = user.json("run")
    assert run["checks"][1]["baseline"][0]["runs"] == 3


def test_block_means_explain_a_metric_that_no_check_reads(user):
    shutil.copytree(Path(__file__).parent / "v1-block-means", user.root, dirs_exist_ok=True)
    (run,) = user.json("run", exits=1, COLLAPSE_LAUNCH="0")
    departures = {one["metric"]: one["step"] for one in run["explanation"]["departures"]}
    assert departures == {"reward": 426, "loss": 426}


@samples_with("faults")
def test_faults_and_audit_result(user, sample):
    shutil.copytree(sample, user.root, dirs_exist_ok=True)
    (fault,) = user.json("audit", "--last")["faults"]
    assert (fault["fault"], fault["caught_by"]) == ("no-learning", ["mine"])
    assert user.json("audit", "--dry-run")["runs"] == 3


@samples_with("recipes/baselines/mine.accepted.json")
def test_accepted_commits(user, sample):
    shutil.copytree(sample / "recipes", user.root / "recipes", dirs_exist_ok=True)
    user.converge("accept", "mine", "--reason", "Again")
    accepted = json.loads((user.root / "recipes/baselines/mine.accepted.json").read_text())
    assert [one["reason"] for one in accepted["accepted"]] == ["The first baseline", "Again"]


def test_a_stored_night_keeps_its_plan(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.executescript((Path(__file__).parent / "v3-nights/store.sql").read_text())
    store = Store(tmp_path / "store.sqlite")
    ((night,), (run,)) = store.nights(), store.runs()
    assert (night.id, night.suite, night.planned) == (run.night, "nightly", {"mine": "cpu"})
