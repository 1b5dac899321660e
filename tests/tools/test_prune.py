# ruff: noqa: F811  (fixtures are imported)
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from harness.launchers.locks import hold_shared
from harness.recipe.project import Project
from harness.runs.folder import save_record

from ..reports.conftest import converge, nights, project, recipe  # noqa: F401

SIZE = 100_000


class Past:
    """Runs of the recipe `mine`, one a day up to yesterday, each with a folder and a checkpoint."""

    def __init__(self, root, nights):
        self._root, self._nights, self.store = root, nights, nights.store
        self._fingerprint = Project(root).catalog.one("mine").fingerprint

    def folder(self, days_ago, seed, suffix=""):
        started = datetime.now(UTC) - timedelta(days=days_ago, minutes=1)
        path = self._root / f".converge/runs/mine/{started:%Y%m%d-%H%M%S}-seed{seed}-abc{suffix}"
        path.mkdir(parents=True)
        (path / "recipe.yaml").write_text("{}")
        (path / "model.pt").write_bytes(bytes(SIZE))
        for each in (*path.iterdir(), path):
            os.utime(each, (started.timestamp(),) * 2)
        return path, started

    def story(self, outcomes):
        paths = []
        for number, outcome in enumerate(words := outcomes.split()):
            path, started = self.folder(len(words) - number, number)
            fields = {"run_dir": str(path), "started": started, "fingerprint": self._fingerprint}
            save_record(self._nights.add("mine", number, outcome, seed=number, **fields))
            paths.append(path)
        return paths


@pytest.fixture
def past(project, recipe, nights):
    return Past(project, nights)


@pytest.fixture
def prune(converge):
    return lambda options: converge("prune", *options.split())


def left(paths):
    return [number for number, path in enumerate(paths) if path.exists()]


def test_old_folders_go_after_a_dry_run_that_removes_nothing(past, prune):
    paths = past.story("pass fail pass pass pass")
    planned = json.loads(prune("--older-than 3d --dry-run --json").out)
    assert [entry["path"] for entry in planned["folders"]] == [str(path) for path in paths[:3]]
    assert len(left(paths)) == 5
    assert "Removed 3 run folders" in prune("--older-than 3d").out
    assert (left(paths), len(past.store.runs())) == ([3, 4], 5)


def test_by_size_the_oldest_go_but_not_an_open_failure_its_last_pass_or_its_control(past, prune):
    paths = past.story("pass pass pass fail lost crash")
    controls = [past.folder(6 - seed, seed, "-control-x")[0] for seed in (0, 3)]
    prune(f"--max-size {6.5 * SIZE / 1000}kB")
    assert (left(paths), left(controls)) == ([1, 2, 3, 4, 5], [1])
    assert "does not fit" in prune("--max-size 0").out
    assert (left(paths), left(controls)) == ([2, 3, 4, 5], [1])


def test_the_store_keeps_a_rolling_baseline_and_the_open_failure(past, prune, recipe):
    recipe.write_text(recipe.read_text() + "baseline: {nights: 12}\n")
    past.story("pass " * 14 + "fail fail")
    assert "2 stored runs" in prune("--older-than 0s --store").out
    assert sorted(run.seed for run in past.store.runs()) == list(range(2, 16))


def test_runs_in_progress_runs_not_stored_and_what_is_not_ours_stay(past, prune, project):
    unstored, *_ = paths = past.story("pass pass")
    past.store.delete([past.store.runs()[-1].id])
    queued, starting, dead = (past.folder(days, 10 + days)[0] for days in (30, 0, 31))
    (entry := project / f".converge/jobs/call/{queued.name}.json").parent.mkdir(parents=True)
    about = {"key": "k", "recipe": "mine", "seed": 40, "run_dir": str(queued)}
    entry.write_text(json.dumps(about | {"format_version": 1}))
    (notes := queued.with_name("notes")).mkdir()
    (paths[1] / "data").symlink_to(project / "recipes")
    assert "converge store load" in prune("--max-size 0").out
    assert left([unstored, queued, starting, notes, dead, paths[1]]) == [0, 1, 2, 3]
    assert (project / "recipes/mine.yaml").exists()


def test_a_branch_that_edits_the_recipe_leaves_mains_rolling_baseline(past, prune, recipe):
    past.story("pass " * 8)
    recipe.write_text(recipe.read_text().replace("top: 0.9", "top: 0.95"))
    prune("--older-than 0s --store")
    assert len(past.store.runs()) == 8


@pytest.mark.parametrize("trigger", ["nightly", "compare"])
def test_a_recipe_that_keeps_its_checkpoints_keeps_its_folders(past, prune, trigger):
    paths = past.story("pass pass")
    save_record(
        past.store.records([past.store.runs()[-1].id])[0].model_copy(update={"trigger": trigger})
    )
    (paths[0] / "recipe.yaml").write_text("keep_checkpoints: true")
    assert "Kept 1 folder: the recipe has keep_checkpoints" in prune("--max-size 0").out
    assert left(paths) == [0]


def test_what_comparisons_left_goes_unless_it_is_in_use(past, prune, project):
    home, (base,) = project / ".converge", past.story("pass")
    (record,) = past.store.records(run.id for run in past.store.runs())
    save_record(record.model_copy(update={"trigger": "compare", "id": "b" * 32}))
    names = ["trees/old", "compare/old", "environments/old", "trees/held", "environments/used"]
    for folder in (folders := [home / name for name in names]):
        folder.mkdir(parents=True)
        (folder / "data").symlink_to(project / "recipes")
        (folder / "train.py").write_text("pass")
    for name in ("environments/old.ready", "environments/used.ready"):
        (home / name).touch()
    for name in ("environments/old.ready", "environments/old"):
        os.utime(home / name, (0, 0))
    pointers = [home / "cache-index/key.json", home / "kept/key.json"]
    for pointer in pointers:
        pointer.parent.mkdir()
        pointer.write_text(json.dumps({"run_dir": str(base)}))
    held = hold_shared(home / "trees/held.lock")
    assert "1 run folder and 3 trees" in prune("--max-size 0").out
    os.close(held)
    assert (left(folders), left([base, *pointers])) == ([3, 4], [])
    prune("--max-size 0")
    assert left(folders) == []
    assert (project / "recipes/mine.yaml").exists()


def test_of_a_night_on_this_machine_only_what_is_needed_stays(past, nights, prune, project):
    def leave(night, name, outcome="pass", recipe="{}"):
        home = project / ".converge/nights" / night / name
        (run := home / f"runs/{name}/20260301-020000-seed1-abc").mkdir(parents=True)
        (home / "environments/built").mkdir(parents=True)
        (home.parent / "plan.json").write_text(json.dumps({"id": night}))
        (run / "recipe.yaml").write_text(recipe)
        if night != "uncollected":
            save_record(nights.add(name, 0, outcome, night=night, run_dir=str(run)))
        return run

    stay = [
        leave("mixed", "red", "fail"),
        leave("mixed", "kept", recipe="keep_checkpoints: true"),
        leave("uncollected", "a"),
    ]
    go = [leave("green", "b").parents[3], leave("mixed", "c").parents[2]]
    go += [run.parents[2] / "environments/built" for run in stay[:2]]
    prune("--max-size 0")
    assert (left(stay), left(go)) == ([0, 1, 2], [])


@pytest.mark.parametrize(
    "options",
    ["", "--older-than 30", "--older-than 6m", "--max-size 50", "--max-size 1GB --store"],
)
def test_a_call_that_might_not_mean_what_it_says_is_refused(past, prune, options):
    paths = past.story("pass")
    assert (prune(options).status, left(paths)) == (2, [0])
