import json
import shlex
import signal
import time
from pathlib import Path

import psutil
import pytest

LOG_STEPS = """
def log(steps, reward=0.95):
    rows = (json.dumps({"step": step, "reward": reward}) + "\\n" for step in range(1, steps + 1))
    (run_dir / "log.jsonl").write_text("".join(rows))
"""
# A daemon in a session of its own that ignores SIGTERM, and whose parent has gone.
LEAVE_A_DAEMON = """
import signal
if not os.fork():
    os.setsid()
    if not os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path("pid.part").write_text(str(os.getpid()))
        os.rename("pid.part", "daemon.pid")
        time.sleep(200)
    os._exit(0)
while not os.path.exists("daemon.pid"):
    time.sleep(0.01)
"""


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def daemon_is_gone(user):
    return not psutil.pid_exists(int((user.root / "daemon.pid").read_text()))


def test_a_run_leaves_its_folder_and_a_verdict(user):
    user.recipe()
    (printed,) = user.json("run", "mine", "--seed", 5, CONVERGE_HOME="elsewhere")
    run_dir = Path(printed["run_dir"])
    assert run_dir.is_relative_to(user.root / "elsewhere")
    assert (printed["recipe"], printed["status"]) == ("mine", "pass")
    verdict = json.loads((run_dir / "verdict.json").read_text())
    assert (verdict["format_version"], verdict["seed"]) == (1, 5)
    assert verdict["checks"] == printed["checks"]
    assert len(json.loads((run_dir / "metrics.json").read_text())["reward"]) == 20
    assert (run_dir / "run.log").read_text() == "trained\n"
    assert "{{" not in (run_dir / "recipe.yaml").read_text()


def test_a_red_run_prints_a_command_that_reproduces_it(user):
    user.recipe(params={"lr": 1e-3, "note": ""})
    first = user.converge(
        "run", "mine", "--set", "params.lr=0", "--set", "params.note=a b", exits=1
    )
    line = next(line for line in first.stdout.splitlines() if line.startswith("Reproduce:"))
    (again,) = user.json(*shlex.split(line)[2:], exits=1)
    assert f"(seed {again['seed']}," in first.stdout
    assert again["overrides"] == ["params.lr=0", "params.note=a b"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("log(20); sys.exit(7)", "status 7"),
        ("log(20); os.kill(os.getpid(), 9)", "signal 9"),
        ("log(19)", "step 19 of 20"),
        ("pass", "no log.jsonl"),
        (
            "(run_dir / 'log.jsonl').write_text('{\"step\": 1}\\nnot json\\n{\"step\": 2}\\n')",
            "log",
        ),
    ],
)
def test_a_run_that_did_not_end_well_is_incomplete(user, source, cause):
    user.script(f"{LOG_STEPS}print('famous last words')\n{source}")
    printed = user.converge("run", "mine", exits=3).stdout
    assert cause in printed
    assert "famous last words" in printed


def test_a_crash_does_not_fail_a_window_that_would_have_moved_on(user):
    user.script(f"{LOG_STEPS}log(8, reward=0.2); sys.exit(1)", max_steps=None)
    assert user.json("run", exits=3)[0]["checks"][0]["status"] == "incomplete"


def test_a_program_that_is_not_there_is_incomplete(user):
    user.recipe(command=["no-such-trainer"])
    assert "no-such-trainer" in user.converge("run", "mine", exits=3).stdout


def test_an_earlier_runs_metrics_are_never_read(user):
    user.script(f"{LOG_STEPS}if not os.path.exists('ran'): log(20)\nopen('ran', 'w')")
    user.converge("run", "mine", "--seed", 1)
    user.converge("run", "mine", "--seed", 1, exits=3)


def test_the_trainers_own_metrics_json_is_kept(user):
    user.script("(run_dir / 'metrics.json').write_text('{oops')", metrics="metrics.json")
    user.converge("run", "mine", exits=3)
    assert (user.run_dirs()[0] / "metrics.original.json").read_text() == "{oops"


def test_nothing_outlives_a_timeout(user):
    user.script(f"{LOG_STEPS}log(20){LEAVE_A_DAEMON}time.sleep(200)", timeout="5s")
    assert "timeout of 5s" in user.converge("run", "mine", exits=3).stdout
    assert daemon_is_gone(user)


def test_nothing_outlives_a_run_that_ends_well(user):
    user.script(f"{LOG_STEPS}log(20){LEAVE_A_DAEMON}")
    user.converge("run", "mine")
    assert daemon_is_gone(user)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_everything_and_is_recorded(user, stop):
    user.script(f"{LOG_STEPS}log(20){LEAVE_A_DAEMON}time.sleep(200)")
    with user.start("run", "mine") as process:
        wait_until((user.root / "daemon.pid").exists)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=90)[1]
    assert process.returncode == 130
    assert daemon_is_gone(user)
    assert json.loads((user.run_dirs()[0] / "verdict.json").read_text())["status"] == "incomplete"


def test_nothing_outlives_a_killed_harness(user):
    user.script(f"{LEAVE_A_DAEMON}time.sleep(200)")
    with user.start("run", "mine") as process:
        wait_until((user.root / "daemon.pid").exists)
        process.kill()
    wait_until(lambda: daemon_is_gone(user))


def test_progress_gives_the_step_and_the_checked_metric(user):
    user.script(f"{LOG_STEPS}log(7)\nwhile not os.path.exists('seen'): time.sleep(0.05)\nlog(20)")
    with user.start("run", "mine", "--json") as process:
        assert any("step 7/20, reward 0.95" in line for line in process.stderr)
        (user.root / "seen").touch()
        assert json.loads(process.communicate(timeout=90)[0])[0]["status"] == "pass"


def test_the_worst_recipe_decides_the_exit_status(user):
    user.recipe("good")
    user.recipe("needs-gpus", resources={"gpus": 64})
    user.recipe("stuck", params={"lr": 0})
    user.recipe("unchecked", checks=[])
    statuses = {run["recipe"]: run["status"] for run in user.json("run", "*", exits=1)}
    assert statuses == {
        "good": "pass",
        "needs-gpus": "incomplete",
        "stuck": "fail",
        "unchecked": "incomplete",
    }


def test_an_invalid_recipe_stops_the_call_before_any_launch(user):
    user.recipe("a-good")
    user.recipe("b-bad", checks=['data["reward"]["100"] > 0.9'])
    assert "Step 100 cannot exist" in user.converge("run", "*", exits=2).stderr
    assert user.run_dirs() == []


def test_list_and_dry_run_launch_nothing(user):
    user.recipe(suites=["smoke"])
    (listed,) = user.json("list", "--suite", "smoke")
    assert (listed["name"], listed["checks"]) == ("mine", ['mean(data["reward"], last=5) > 0.9'])
    assert " 1e-06 20" in user.converge("run", "--dry-run", "--set", "params.lr=1e-6").stdout
    assert user.run_dirs() == []
