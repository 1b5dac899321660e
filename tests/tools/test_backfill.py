# ruff: noqa: F811  (fixtures are imported)
import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from ..check_metrics.readers.services.fake_wandb import FakeWandb
from ..ci.nightly.workbench import git
from ..reports.conftest import converge, nights, project, recipe  # noqa: F401

AGAINST_BASELINE = '  - not_below_baseline(data["reward"])\n'


@pytest.fixture
def backfill(converge, recipe):
    def call(*words, status=0):
        done = converge("backfill", *words, "--json")
        assert done.status == status, done.err
        return json.loads(done.out) | {"said": done.err}

    return call


@pytest.fixture
def store(nights):
    return nights.store


def rows(seed, top=0.9, steps=20):
    noise = random.Random(seed)
    return [
        {"step": step, "reward": top * min(step / 10, 1) + noise.gauss(0, 0.01)}
        for step in range(1, steps + 1)
    ]


def write_run(folder, logged, **files):
    folder.mkdir(parents=True)
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in logged))
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def test_folders_become_judged_nights_and_a_rolling_baseline_once(
    backfill, converge, project, recipe, store
):
    recipe.write_text(recipe.read_text() + AGAINST_BASELINE + "baseline: {nights: 5}\n")
    shapes = [{}, {}, {}, {}, {"top": 0.5}, {"steps": 12}, {}]
    for day, shape in enumerate(shapes, 1):
        about = {"config_yaml": f"trainer: {{seed: {day}}}", "commit_txt": f"{day}" * 40 + "\n"}
        write_run(project / f"old/mine/2026-03-0{day}", rows(day, **shape), **about)
    (project / "old/mine/latest").symlink_to("2026-03-07")
    write_run(project / "old/theirs/2026-03-01", rows(0))
    assert (len(backfill("old", "--dry-run")["added"]), store.runs()) == (7, [])

    first = backfill("old")
    statuses = ["incomplete"] * 3 + ["pass", "fail", "incomplete", "pass"]
    assert [(run.started.day, run.seed, run.commit, run.status) for run in store.runs()[::-1]] == [
        (day, day, f"{day}" * 40, status) for day, status in enumerate(statuses, 1)
    ]
    assert [one["source"] for one in first["skipped"]] == ["old/theirs/2026-03-01"]

    shutil.move("old", "moved")
    assert (backfill("moved")["added"], len(store.runs())) == ([], 7)
    assert converge("run", "mine", "--seed", "99").status == 0
    assert converge("report", "--out", "page").status == 0


def test_pin_gives_a_recipe_its_first_baseline(backfill, converge, project, recipe):
    recipe.write_text(recipe.read_text() + AGAINST_BASELINE)
    for number in range(5):
        write_run(project / f"old/run{number}", rows(number))
        os.utime(project / f"old/run{number}/log.jsonl", (1.8e9 + number * 86400,) * 2)
    first = backfill("old", "--recipe", "mine")
    assert [run["status"] for run in first["added"][3:]] == ["pass", "pass"]
    assert "converge baseline pin mine --nights 5" in first["said"]
    backfill("old", "--recipe", "mine", "--pin")
    assert converge("run", "mine", "--seed", "99").status == 0


@pytest.mark.parametrize("known_by", ["its settings", "its log", "its verdict"])
def test_runs_at_another_rate_are_not_pinned(backfill, project, recipe, known_by):
    recipe.write_text(recipe.read_text() + AGAINST_BASELINE)
    for day in range(1, 5):
        is_odd = day > (2 if known_by == "its settings" else 3)
        logged = rows(day, top=0.85 if is_odd and known_by == "its verdict" else 0.9)
        if known_by == "its log":
            logged = [row | {"lr": 0.1 if is_odd else 0.01} for row in logged]
        top = 0.91 if is_odd and known_by == "its settings" else 0.9
        write_run(project / f"old/2026-03-0{day}", logged, config_yaml=f"model: {{top: {top}}}")
    done = backfill("old", "--recipe", "mine", "--pin", status=3)
    assert not (project / "recipes/baselines").exists()
    said = {"its settings": "it has 2", "its log": "another 'lr'", "its verdict": "is unlike"}
    assert said[known_by] in done["said"]


@pytest.mark.parametrize("name", ["2026-03-01", "undated"])
def test_a_log_that_is_still_growing_stays_one_run(backfill, project, store, name):
    for steps, added in ((12, 1), (20, 1), (20, 0)):
        shutil.rmtree(project / "old", ignore_errors=True)
        write_run(project / "old" / name, rows(1, steps=steps))
        assert len(backfill("old", "--recipe", "mine")["added"]) == added
    assert [(run.status, run.whole) for run in store.runs()] == [("pass", True)]
    write_run(project / "more" / name, rows(2))
    assert len(backfill("more", "--recipe", "mine")["added"]) == 1 and len(store.runs()) == 2


def test_a_side_branch_and_a_damaged_run_stay_out(backfill, project):
    commits = []
    git(project, "init", "--quiet", "--initial-branch", "main")
    for branch in ("main", "idea"):
        git(project, "checkout", "--quiet", "-B", branch)
        identity = ("-c", "user.name=A", "-c", "user.email=a@invalid")
        git(project, *identity, "commit", "--quiet", "--allow-empty", "-m", branch)
        commits.append(git(project, "rev-parse", "HEAD"))
        write_run(project / f"old/20260301-{commits[-1][:8]}", rows(len(commits)))
    write_run(project / "old/damaged", [], log_jsonl='{"step": "x", "reward": 1}\n')
    done = backfill("old", "--recipe", "mine", status=3)
    assert [(run["commit"], run["branch"]) for run in done["added"]] == [(commits[0], "main")]
    assert "another branch" in done["said"] and "old/damaged" in done["said"]


def test_an_mlflow_file_store_gives_dates_commits_seeds_and_endings(backfill, project):
    for day, status in enumerate([3, 4, 1]):
        start = 1_800_000_000_000 + day * 86_400_000
        files = {
            "meta.yaml": f"run_id: r{day}\nstart_time: {start}\nend_time: null\nstatus: {status}\n",
            "metrics/reward": "".join(f"1 {r['reward']} {r['step']}\n" for r in rows(day)),
            "params/seed": str(day),
            "tags/mlflow.runName": "Mine_nightly",
            "tags/mlflow.source.git.commit": "c" * 40,
        }
        for name, text in files.items():
            (path := project / f"mlruns/1/r{day}/{name}").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    added = backfill("mlruns")["added"]
    assert [(run["seed"], run["started"][:10], run["status"]) for run in added] == [
        (0, "2027-01-15", "pass"),
        (1, "2027-01-16", "incomplete"),
        (2, "2027-01-17", "pass"),
    ]
    assert {run["commit"] for run in added} == {"c" * 40}


def test_a_wandb_project_is_read_through_the_real_client(project, recipe, store):
    pytest.importorskip("wandb")
    server = FakeWandb()
    for day, (group, state, steps) in enumerate(
        [
            ("mine", "finished", 20),
            ("mine", "finished", 20),
            ("mine", "crashed", 20),
            ("other", "finished", 20),
            ("mine", "crashed", 15),
            ("mine", "running", 15),
        ],
        1,
    ):
        logged = [{"_step": row["step"], "reward": row["reward"]} for row in rows(day, steps=steps)]
        about = {"group": group, "state": state, "createdAt": f"2026-03-0{day}T02:00:00Z"}
        server.add(f"r{day}", logged, config={"seed": day}, commit=f"{day}" * 40, **about)
    words = ["-m", "harness", "backfill", "wandb://team/nightly", "--since", "2026-03-02"]
    env = {k: v for k, v in os.environ.items() if not k.startswith("WANDB_")}
    subprocess.run([sys.executable, *words], env=env | server.environment(project), check=True)
    server.close()
    runs = store.runs()[::-1]
    assert [(run.seed, run.commit[0], run.status, run.whole) for run in runs] == [
        (2, "2", "pass", True),
        (3, "3", "pass", True),
        (5, "5", "incomplete", False),
    ]
    assert store.records([runs[0].id])[0].links == {"wandb": f"{server.url}/team/nightly/runs/r2"}


@pytest.mark.parametrize(("source", "advice"), [("absent", "does not exist"), ("old", "--recipe")])
def test_a_source_that_gives_nothing_is_an_error(converge, project, recipe, source, advice):
    write_run(project / "old/unnamed", rows(1))
    done = converge("backfill", source)
    assert (done.status, advice in done.err) == (2, True)
