import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from check_metrics import SourceError, check, load

LOGGED = {
    "train/reward": {"1": 1.0, "2": 2.0, "3": 3.0, "4": 4.0},
    "kl": {"1": "NaN", "2": "-Infinity"},
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if not (find_spec("mlflow") and find_spec("flask")):
        pytest.skip("mlflow-skinny and Flask are not installed")
    alone = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("a network namespace cannot be made here")
    folder = tmp_path_factory.mktemp("mlflow")
    env = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    env |= {
        "HOME": str(folder),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    session = [*alone, sys.executable, Path(__file__).with_name("mlflow_session.py")]
    done = subprocess.run(session, cwd=folder, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("way", ["by id", "by name", "files"])
def test_a_restarted_run_reads_the_same_from_a_real_server_and_a_real_file_store(answers, way):
    assert answers[way] == {"metrics": LOGGED, "problems": []}


def test_an_experiment_lists_its_runs_and_a_failed_one_says_so(answers):
    assert answers["listed"] == [
        [f"day{day}", "c" * 40, "main", 60, {"seed": str(day)}] for day in (2, 1, 0)
    ]
    assert "failed" in answers["failed"]["problems"][0]


def test_errors_name_the_cause_and_no_password(answers):
    assert "Set MLFLOW_TRACKING_URI" in answers["unset"]
    assert "holds several runs" in answers["all files"]
    assert "has no run 'day7'. Did you mean" in answers["misspelt"]
    assert "not found" in answers["absent"]
    assert "Check the address" in answers["down"]
    assert "hunter2" not in answers["down"]


def write_run(folder, lines, status=3, stage="active"):
    (folder / "metrics").mkdir(parents=True)
    meta = f"lifecycle_stage: {stage}\nrun_uuid: '123'\nstart_time: 1000\nstatus: {status}\n"
    (folder / "meta.yaml").write_text(meta)
    (folder / "metrics/loss").write_bytes(lines)
    return folder


def test_a_file_store_is_read_past_deleted_runs_line_endings_and_dataset_names(tmp_path):
    write_run(tmp_path / "0/gone", b"1 9 1\n", stage="deleted")
    write_run(tmp_path / "0/kept", b"1 0.5\r\n\r\n2 0.25 1 eval 1a2b\r\n")
    assert load(tmp_path)["loss"] == {0: 0.5, 1: 0.25}


def test_a_line_that_was_cut_off_is_no_point_and_a_killed_run_no_pass(tmp_path):
    history = load(write_run(tmp_path, b"1 0.5 100\n2 0.25 2", status=5))
    assert history["loss"] == {100: 0.5}
    assert check(history, ['min(data["loss"]) < 1']).status == "incomplete"


def test_a_damaged_line_is_named(tmp_path):
    with pytest.raises(SourceError, match="line 2: 'oops'"):
        load(write_run(tmp_path, b"1 0.5 1\noops\n"))


@pytest.mark.parametrize(
    ("logged", "stepped", "stepless"),
    [
        ("2@0 1.5@0 900@0 1@0", {1: 2, 2: 1.5, 3: 900, 4: 1}, None),
        ("2@0 900@1 1@2 0.5@0", {0: 2, 1: 900, 2: 1}, {1: 0.5}),
        ("900@1 1@2 7@0 1@3 8@0", {1: 900, 2: 1, 3: 1}, {1: 7, 2: 8}),
        ("9@0 9@1 9@2 2@0 1@1", {0: 2, 1: 1}, None),  # a real restart
    ],
)
def test_a_value_logged_with_no_step_replaces_nothing(tmp_path, logged, stepped, stepless):
    lines = (f"{time} {point.replace('@', ' ')}\n" for time, point in enumerate(logged.split()))
    history = load(write_run(tmp_path, "".join(lines).encode()))
    assert (history["loss"], history.get("loss (no step)")) == (stepped, stepless)


def test_only_its_steps_show_that_a_finished_run_is_whole(tmp_path):
    run, checks = write_run(tmp_path, b"1 0.5 1\n2 0.25 2\n"), ['max(data["loss"]) < 1']
    assert "uncaught exception. Give max_steps" in check(run, checks).problems[0]
    assert check(run, checks, max_steps=2)
    assert check(load(run, within=run), checks)  # The harness saw the trainer's exit status.
