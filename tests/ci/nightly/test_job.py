import json
from pathlib import Path

from .workbench import IMPORT, TRAINER, converge

SECRET = "q7Zr2mXw9Lk4"
LEAKY = """
import os, pathlib, sys
for name in ("logs/12:30.log", "logs/12|30.log", "logs/\\udcff.log", "wandb/debug.log", "env.json"):
    path = pathlib.Path(sys.argv[1], name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("\\0 got " + os.environ["INNOCENT"])
"""


def test_an_upload_has_no_secret_and_no_name_that_github_refuses(repo):
    repo.write("train.py", LEAKY + TRAINER)
    repo.recipe("a", pass_env=["INNOCENT"])
    fails = "def fails(run): raise AssertionError(__import__('os').environ['INNOCENT'])\n"
    repo.write("suites/test_a.py", f'{IMPORT}{fails}test_a = recipe_tests("a", also=fails)')
    repo.commit()
    repo.plan()
    repo.run("--upload", upload := repo.scratch / "upload", INNOCENT=SECRET)
    files = [path for path in upload.rglob("*") if path.is_file()]
    assert not any(SECRET in path.read_text() for path in files)
    assert not set("".join(str(path.relative_to(upload)) for path in files)) & set(":|\udcff")
    logs = [path.read_text() for path in files if path.parent.name == "logs"]
    assert (logs, len(files)) == (["\0 got REDACTED"] * 3, 8)
    repo.results = upload
    assert repo.collect().code == 1 and "REDACTED" in repo.junit.read_text()


def test_one_command_runs_a_night_here_whatever_runners_the_site_has(repo):
    repo.site(runners=[{"label": "elsewhere", "launcher": "slurm"}])
    repo.recipe("a")
    repo.recipe("large", resources={"nodes": 2, "gpus": 8})
    repo.commit()
    result = converge("nightly", "here", "--junit", junit := repo.scratch / "junit.xml")
    runs = {run["recipe"]: run for run in repo.stored()}
    assert (result.code, runs["a"]["status"], runs["a"]["trigger"]) == (3, "pass", "nightly")
    assert "needs 2 nodes" in json.dumps(runs["large"]) and junit.exists()
    assert Path(runs["a"]["run_dir"]).is_relative_to(repo.root / ".converge")
    assert {path.name for path in repo.scratch.iterdir()} == {"junit.xml", "origin.git", "repo"}


def test_a_night_that_is_interrupted_is_stored_as_far_as_it_got(repo, monkeypatch):
    repo.recipe("a")
    repo.commit()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("harness.ci.nightly.job._python", interrupt)
    assert converge("nightly", "here").code == 130
    assert [run["status"] for run in repo.stored()] == ["incomplete"]
