import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from harness.ci.nightly import uploads

from .workbench import AGAINST_BASELINE, FLOOR, IMPORT, converge, rewrite_records


def junit_endings(repo):
    cases = ElementTree.parse(repo.junit).iter("testcase")
    return {case.get("name"): [e.tag for e in case if e.tag != "system-out"] for case in cases}


def test_a_night_stores_every_planned_recipe_and_reports_each(repo):
    repo.recipe("good")
    repo.recipe("bad", env={"REWARD": "0.5"})
    repo.recipe("crash", env={"EXIT": "1"})
    repo.recipe("lost")
    commit = repo.commit()
    plan = repo.plan()
    for job in plan["jobs"]:
        if plan["entries"][job["entries"][0]]["recipe"] != "lost":
            repo.run("--job", job["number"])
    assert repo.stored() == []
    assert repo.collect().code == 1

    stored = {record["recipe"]: record for record in repo.stored()}
    statuses = {"good": "pass", "bad": "fail", "crash": "incomplete", "lost": "incomplete"}
    assert {name: record["status"] for name, record in stored.items()} == statuses
    assert stored["lost"]["cause"] == "never reported"
    assert "exit status 1" in stored["crash"]["problems"][0]
    assert {(r["trigger"], r["commit"], r["branch"]) for r in stored.values()} == {
        ("nightly", commit, "main")
    }
    endings = {"good": [], "bad": ["failure"], "crash": ["error"], "lost": ["error"]}
    assert junit_endings(repo) == endings
    suite = ElementTree.parse(repo.junit).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    summary = repo.summary.read_text()
    assert summary.startswith(f"## ❌ nightly at {commit[:9]}: fail")
    assert "Newly red" in summary and "`never reported`: lost" in summary
    assert f"| ❌ | `{FLOOR}` | 0.5 | -0.4 |" in summary

    before = repo.stored()
    assert repo.collect().code == 1
    assert repo.stored() == before and repo.summary.read_text() == summary


def test_skips_and_python_assertions_are_red(repo):
    for name in ("marked", "asserted", "gone", "fine"):
        repo.recipe(name)
    repo.write(
        "suites/test_a.py",
        IMPORT + "def never(run):\n    assert run.seed < 0, 'no such seed'\n"
        'test_marked = pytest.mark.skip("later")(recipe_tests("marked"))\n'
        'test_asserted = recipe_tests("asserted", also=never)\n'
        'test_fine = recipe_tests("fine", also=print)\n',
    )
    repo.write(
        "suites/test_b.py",
        IMPORT + 'pytest.importorskip("no_such_module")\ntest_gone = recipe_tests("gone")\n',
    )
    repo.plan()
    assert repo.run().code == 1
    assert repo.collect().code == 1
    stored = {record["recipe"]: record for record in repo.stored()}
    assert stored["fine"]["status"] == "pass"
    assert stored["asserted"]["status"] == "fail"
    assert "no such seed" in stored["asserted"]["checks"][-1]["message"]
    for name in ("marked", "gone"):
        assert (stored[name]["status"], stored[name]["cause"]) == ("incomplete", "never reported")
    assert stored["marked"]["problems"] == ["suites/test_a.py::test_marked was skipped. later"]


def test_a_runner_without_the_gpus_is_red(repo):
    repo.site(runners=[{"label": "gpu", "gpus": 8}])
    repo.recipe("a", resources={"gpus": 8})
    assert repo.night(CUDA_VISIBLE_DEVICES="").code == 3
    assert "needs 8 GPUs" in repo.summary.read_text()


def test_a_passing_run_whose_test_did_not_finish_is_no_pass(repo):
    repo.recipe("a")
    repo.plan()
    repo.run()
    (report,) = repo.results.glob("*/test.json")
    report.write_text(json.dumps({"test": "a", "outcome": "cut short"}))
    assert repo.collect().code == 3


def test_the_last_nights_results_do_not_count_for_this_one(repo):
    repo.recipe("a")
    assert repo.night().code == 0
    assert converge("nightly", "plan", "--suite", "nightly", "--out", repo.plan_folder).code == 0
    assert repo.collect().code == 3


def test_running_a_failed_job_again_does_not_turn_the_night_green(repo):
    repo.recipe("a")
    assert repo.night(REWARD=0.5).code == 1
    shutil.rmtree(repo.results)
    assert repo.run().code == 0
    assert repo.collect().code == 1
    assert [(r["status"], r["attempt"]) for r in repo.stored()] == [("fail", 0), ("fail", 1)]


def test_a_job_that_reports_late_clears_its_absence(repo):
    repo.recipe("a")
    repo.plan()
    assert repo.collect().code == 3
    repo.run()
    assert repo.collect().code == 0
    assert [record["status"] for record in repo.stored()] == ["incomplete", "pass"]


def test_quarantine_keeps_its_status_and_does_not_gate(repo):
    repo.recipe("good")
    held = {"reason": "known", "until": "2999-01-01"}
    repo.recipe("held", env={"REWARD": "0.1"}, quarantine=held)
    assert repo.night().code == 0
    assert junit_endings(repo) == {"good": [], "held": ["skipped"]}
    assert {r["recipe"]: r["status"] for r in repo.stored()} == {"good": "pass", "held": "fail"}


def test_runners_judge_against_stored_nights_without_the_store(repo):
    repo.recipe("a", checks=[AGAINST_BASELINE], baseline={"nights": 5})
    for reward in (0.95, 0.96, 0.94):
        assert repo.night(REWARD=reward).code == 3
    assert repo.night(REWARD=0.95).code == 0
    repo.plan()
    assert repo.run(REWARD=0.2, CONVERGE_STORE="no://store/here").code == 1
    assert repo.collect().code == 1
    assert [(r["status"], r["attempt"]) for r in repo.stored()[4:]] == [
        ("fail", attempt) for attempt in range(3)
    ]


def test_reruns_that_the_budget_cannot_pay_for_are_not_made(repo):
    repo.site(runners=[{"label": "gpu", "gpus": 1}])
    repo.recipe(
        "a", checks=[AGAINST_BASELINE], baseline={"nights": 5}, resources={"gpus": 1}, hardware="x"
    )
    for reward in (0.95, 0.96, 0.94):
        repo.night(REWARD=reward, CUDA_VISIBLE_DEVICES=0)
    cost = repo.plan()["entries"][0]["gpu_hours"]
    repo.site(runners=[{"label": "gpu", "gpus": 1}], suites={"nightly": {"gpu_hours": 2 * cost}})
    assert repo.night(REWARD=0.2, CUDA_VISIBLE_DEVICES=0).code == 4
    assert len(repo.stored()) == 4


def test_an_attempt_lost_to_the_cluster_is_kept_and_does_not_count(repo):
    repo.recipe("a", checks=['mean(data["reward"], first=8) > 0.9'])
    repo.plan()
    repo.run(STEPS=7, REWARD=0.1, EXIT=1)
    rewrite_records(repo.results, cause="preempted", infrastructure=True)
    repo.run()
    assert repo.collect().code == 0
    assert [record["status"] for record in repo.stored()] == ["incomplete", "pass"]
    assert "### Cleared by reruns (1)" in repo.summary.read_text()


def test_a_claimed_pass_is_judged_again_from_its_metrics(repo):
    repo.recipe("a")
    repo.plan()
    repo.run(REWARD=0.5)
    rewrite_records(repo.results, status="pass", checks=[])
    assert repo.collect().code == 1


def link_elsewhere(run_dir):
    (run_dir / "metrics.json").rename(run_dir.parent / "moved.json")
    (run_dir / "metrics.json").symlink_to(run_dir.parent / "moved.json")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda run: (run / "verdict.json").write_text("{"), "not valid JSON"),
        (lambda run: (run / "verdict.json").write_text(" " * 1_000_001), "over the limit"),
        (lambda run: (run / "metrics.json").unlink(), "is missing"),
        (link_elsewhere, "not a plain file"),
        (lambda run: rewrite_records(run, recipe="b"), "other than the planned"),
        (lambda run: rewrite_records(run, overrides=["max_steps=1"]), "other than the planned"),
        (lambda run: (run.parents[2] / "test.json").write_text("[]"), "not a test's report"),
    ],
)
def test_a_bad_upload_is_refused_and_red(repo, spoil, complaint):
    repo.recipe("a")
    repo.plan()
    repo.run()
    spoil(next(repo.results.rglob("verdict.json")).parent)
    assert repo.collect().code == 3
    assert complaint in " ".join(repo.stored()[0]["problems"])


def test_a_flood_of_runs_is_refused(repo, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_RUNS", 1)
    repo.recipe("a")
    repo.plan()
    repo.run()
    repo.run()
    assert repo.collect().code == 3
    assert "more than 1 runs" in repo.summary.read_text()


def test_names_and_logs_stay_text_in_the_xml(repo):
    name = "<b>&]]>"
    repo.recipe("odd", name=name)
    repo.plan()
    repo.run(EXIT=1)
    rewrite_records(repo.results, log_tail=["\x1b[0m\x00\uffff</testcase>"])
    repo.collect()
    assert junit_endings(repo) == {name: ["error"]}


def test_a_cancelled_job_leaves_its_run_behind(repo):
    repo.recipe("a")
    repo.write("suites/test_a.py", IMPORT + 'test_a = recipe_tests("a")')
    repo.plan()
    started = repo.scratch / "started"
    words = ["nightly", "run", repo.plan_folder, "--out", repo.results]
    job = subprocess.Popen(
        [sys.executable, "-m", "harness", *words],
        env=os.environ | {"HANG": str(started), "STEPS": "4"},
    )
    try:
        while not started.exists() and job.poll() is None:
            time.sleep(0.05)
        job.send_signal(signal.SIGTERM)
        assert job.wait(timeout=120) != 0
    finally:
        job.kill()
    assert repo.collect().code == 3
    (record,) = repo.stored()
    assert record["run_dir"] and not record["whole"]
    assert record["cause"] == "interrupted"


@pytest.mark.parametrize(("seconds", "cause"), [(5, "interrupted"), (60, "timeout")])
def test_a_hang_that_meets_the_jobs_limit_is_the_commits_fault(repo, seconds, cause):
    repo.recipe("a")
    repo.plan()
    repo.run(STEPS=4)
    rewrite_records(repo.results, cause="interrupted", infrastructure=True, seconds=seconds)
    assert repo.collect().code == 3
    (record,) = repo.stored()
    assert (record["cause"], record["infrastructure"]) == (cause, cause == "interrupted")
    assert ("Infrastructure" in repo.summary.read_text()) == (cause == "interrupted")
