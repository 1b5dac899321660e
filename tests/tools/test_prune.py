# ruff: noqa: F811  (fixtures are imported)
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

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


@pytest.mark.parametrize(
    "options",
    ["", "--older-than 30", "--older-than 6m", "--max-size 50", "--max-size 1GB --store"],
)
def test_a_call_that_might_not_mean_what_it_says_is_refused(past, prune, options):
    paths = past.story("pass")
    assert (prune(options).status, left(paths)) == (2, [0])
