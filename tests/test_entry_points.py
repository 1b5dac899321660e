"""The same broken runs get the same answer from `converge run`, Python, pytest and the nightly."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from xml.etree import ElementTree

import pytest

from harness import api

from . import forked
from .ci.nightly.workbench import FLOOR, IMPORT, converge

HELD = {"reason": "flaky", "until": "2999-01-01"}
CASES = {
    "healthy": ({}, "pass"),
    "worse": ({"env": {"REWARD": 0.5}}, "fail"),
    "nan": ({"env": {"REWARD": "nan"}}, "fail"),
    "silent": ({"env": {"STEPS": 0}}, "incomplete"),
    "short": ({"env": {"STEPS": 6, "REWARD": 0.5}}, "incomplete"),
    "crash-at-the-end": ({"env": {"EXIT": 1}}, "incomplete"),
    "crash-with-no-max-steps": (
        {"max_steps": None, "env": {"STEPS": 6, "REWARD": 0.5, "EXIT": 1}},
        "incomplete",
    ),
    "crash-after-a-sure-failure": (
        {"checks": ['min(data["reward"]) > 0.9'], "env": {"STEPS": 6, "REWARD": 0.5, "EXIT": 1}},
        "fail",
    ),
    "no-program": ({"command": ["no-such-program"]}, "incomplete"),
    "only-advice": ({"checks": [{"check": FLOOR, "advisory": True}]}, "incomplete"),
}


def run_pytest(repo, *options):
    repo.write("suites/test_all.py", IMPORT + 'test_all = recipe_tests("*")')
    return forked.run("pytest", ["suites", "--junitxml=out.xml", *options])


def test_every_entry_point_gives_each_run_the_same_status(repo):
    for name, (keys, _) in CASES.items():
        repo.recipe(name, **keys)
    expected = {name: status for name, (_, status) in CASES.items()}

    by_command = converge("run", "--json")
    assert {run["recipe"]: run["status"] for run in json.loads(by_command.out)} == expected
    assert {result.recipe: result.status for result in api.run()} == expected
    assert by_command.code == repo.night().code == 1
    nightly = [run for run in repo.stored() if run["trigger"] == "nightly"]
    assert {run["recipe"]: run["status"] for run in nightly} == expected

    assert run_pytest(repo).returncode == 1
    assert {
        case.get("name")[len("test_all[") : -1]: found.get("value")
        for case in ElementTree.parse("out.xml").iter("testcase")
        for found in case.iter("property")
        if found.get("name") == "status"
    } == expected


@pytest.mark.parametrize(("beside", "code"), [(None, 1), ({}, 0), ({"resources": {"gpus": 64}}, 1)])
def test_quarantine_excuses_a_recipe_only_beside_one_that_ran(repo, beside, code):
    repo.recipe("held", env={"REWARD": 0.5}, quarantine=HELD)
    if beside is not None:
        repo.recipe("other", **beside)
    assert bool(converge("run").code) == bool(code)
    repo.plan()
    job = repo.run()
    assert bool(repo.collect().code) == bool(code)
    assert beside or job.code == code
    assert run_pytest(repo).returncode == code


def test_a_member_of_the_suite_with_no_test_is_red_unless_left_out_on_purpose(repo):
    repo.recipe("a")
    repo.recipe("b")
    repo.write("suites/test_a.py", IMPORT + 'test_a = recipe_tests("a")')
    repo.write(
        "suites/test_b.py", IMPORT + 'pytest.importorskip("absent")\ntest_b = recipe_tests("b")'
    )

    def call(path):
        return forked.run("pytest", [path, "--suite", "nightly"])

    whole = call("suites")
    assert whole.returncode == 1 and "b is in the suite nightly, and no test" in whole.stdout
    assert call("suites/test_a.py").returncode == 0


def test_pytest_keeps_to_the_suites_budget(repo):
    repo.recipe("big", resources={"gpus": 8}, timeout="10h")
    repo.site(suites={"nightly": {"gpu_hours": 1}})
    done = run_pytest(repo, "--suite", "nightly")
    assert done.returncode == 1 and "over the budget of 1" in done.stdout


@pytest.mark.parametrize("moved", ["upload", "run"])
def test_an_earlier_nights_results_are_refused_under_any_name(repo, moved):
    repo.recipe("a")
    assert repo.night().code == 0
    (old,) = repo.results.iterdir()
    old = old.rename(repo.scratch / "old")
    plan = repo.plan()
    if moved == "upload":
        repo.results.mkdir()
        old.rename(repo.results / f"{plan['id']}-0-renamed")
    else:
        repo.run(STEPS=0)
        (new,) = repo.results.iterdir()
        (new / "runs").rename(repo.scratch / "dropped")
        (old / "runs").rename(new / "runs")
    assert repo.collect().code == 3
    assert "this plan did not start" in repo.summary.read_text()


def test_the_next_call_stores_the_run_of_a_killed_one(repo):
    repo.recipe("a")
    started = repo.scratch / "started"
    env = os.environ | {"HANG": str(started), "STEPS": "4"}
    with subprocess.Popen([sys.executable, "-m", "harness", "run"], env=env) as call:
        while not started.exists() and call.poll() is None:
            time.sleep(0.05)
        assert repo.stored() == []
        call.kill()
    (record,) = repo.stored()
    assert (record["status"], record["cause"]) == ("incomplete", "interrupted")
    (again,) = json.loads(converge("history", "--json", "--metrics").out)
    assert len(again["metrics"]["reward"]) == 4


def test_a_pass_takes_one_line_unless_more_is_asked_for(repo):
    repo.recipe("a")
    (line,) = converge("run").out.splitlines()
    assert line.split()[:5] == ["PASS", "a", "1", "check", "held"]
    assert FLOOR in converge("run", "-v").out


def test_the_api_works_from_any_folder_and_thread_and_leaves_no_trace(repo, monkeypatch, capfd):
    repo.recipe("a", params={"reward": 0.95}, env={"REWARD": "{{ params.reward }}"})
    monkeypatch.chdir(repo.scratch)
    before = dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    (good,) = api.run("a", seed=7, root=repo.root)
    assert good and (good.seed, good.history["reward"][10]) == (7, 0.95)

    results = []
    call = {"overrides": {"params.reward": 0.5}, "root": str(repo.root)}
    thread = threading.Thread(target=lambda: results.extend(api.run(["a"], **call)))
    thread.start()
    thread.join()
    assert [(bool(result), result.status) for result in results] == [(False, "fail")]
    after = dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    assert after == before and capfd.readouterr() == ("", "")
    assert not (repo.scratch / ".converge").exists()
    with pytest.raises(api.ConvergeError, match="Did you mean"):
        api.run("aa", root=repo.root)
