import json
import re
import shutil
from importlib.util import find_spec

import pytest

from harness.ci.nightly.store_branch import with_store
from harness.recipe.catalog import bundled_folder
from harness.recipe.project import Project
from harness.reports import publishing
from harness.runs.store import open_store

from ..nightly.workbench import AGAINST_BASELINE, FLOOR, IMPORT, converge, git, rewrite_records
from .fake_github import Fault

RUN_LINK = "[workflow run](https://github.invalid/acme/rl/actions/runs/900)"
WANDB = "https://wandb.invalid/acme/rl/runs/abc"


def job(conclusion, minutes, name="test 1: a"):
    return {
        "name": name,
        "conclusion": conclusion,
        "runner_name": "box",
        "started_at": "2027-01-01T00:00:00Z",
        "completed_at": f"2027-01-01T00:{minutes:02}:00Z",
    }


def pin_baseline(repo, rewards):
    paths = [repo.scratch / f"healthy{index}.json" for index in range(len(rewards))]
    for path, reward in zip(paths, rewards, strict=True):
        path.write_text(json.dumps({"reward": dict.fromkeys(range(1, 11), reward)}))
    pinned = converge("baseline", "pin", "a", *paths, "--reason", "test")
    assert pinned.code == 0, pinned.err


@pytest.mark.skipif(find_spec("torch") is None, reason="The miniature needs the trainer extra.")
def test_from_a_comment_through_a_real_miniature_to_the_reply(flow, repo, github, monkeypatch):
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "converge-store")
    shutil.copy(bundled_folder() / "vlm" / "clevr-cpu.yaml", repo.root / "recipes" / "_clevr.yaml")
    gap = 'max(data["train/logprob_gap"]) < 1e-4'
    short = {"extends": "_clevr.yaml", "max_steps": 5, "checks": [gap]}
    short["params"] = {"model": {"warm_start_steps": 5}}
    repo.write("recipes/clevr.yaml", json.dumps(short))
    repo.write("suites/test_vlm.py", IMPORT + 'test_clevr = recipe_tests("clevr")')
    head = flow.open_pull()
    github.jobs = [job("success", 1, name) for name in ("start", "test 1: clevr", "reply")]
    github.faults = [
        Fault("permission", 429, {"retry-after": 2}),
        Fault("jobs", 502),
        Fault("POST .*/comments$", 502, lands=True),
    ]

    reply = flow.rerun("suites/test_vlm.py", PYTEST_ADDOPTS="--recipe-seed=1")

    headline = r"✅ suites/test_vlm\.py passed on stage-c-8-gpu-h200 in [\dms.]+ — "
    assert re.fullmatch(headline + re.escape(RUN_LINK), reply.splitlines()[0]), reply
    folded = reply.partition("<details>")[2]
    assert re.search(rf"\| ✅ \| `{re.escape(gap)}` \| [\d.e-]+ \| \+[\d.e-]+ \|", folded)
    assert head in reply and "This pull request" not in reply
    assert flow.replies == [reply] and flow.replied.code == 0 and github.faults == []
    assert git(repo.origin, "ls-tree", "--name-only", "converge-store") == "store.sqlite.000"


def test_rerunning_until_green_does_not_work_but_a_new_commit_starts_afresh(flow):
    flow.open_pull()
    assert flow.rerun(REWARD=0.5).startswith("❌ a failed on stage-c-8-gpu-h200 in ")
    second = flow.rerun()
    assert second.startswith("❌ a failed") and flow.replied.code == 1
    assert "1 earlier attempt" in second
    assert f"Reproduce: `converge run a --seed {flow.repo.stored()[0]['seed']}`" in second
    assert re.search(r"\| First \|.*\| fail \| 0\.5 \|", second)
    assert re.search(r"\| Rerun 1 \(this run\) \|.*\| pass \| 0\.95 \|", second)
    flow.push()
    assert flow.rerun().startswith("✅ a passed")


def test_suspect_attempts_add_up_and_a_confirmed_failure_cannot_be_diluted(flow, repo):
    repo.site(runners=[{"label": "box"}], max_reruns=0)
    repo.recipe("a", checks=[AGAINST_BASELINE])
    pin_baseline(repo, [0.94, 0.945, 0.95, 0.955, 0.96])
    flow.open_pull()
    icons = [flow.rerun(REWARD=reward)[0] for reward in (0.92, 0.92, 0.92, 0.99, 0.99)]
    assert icons == ["❓", "❓", "❌", "❌", "❌"]


def test_a_suspect_run_starts_its_own_reruns_and_all_three_decide(flow, repo, monkeypatch):
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "converge-store")
    repo.recipe("a", checks=[AGAINST_BASELINE])
    repo.write("suites/test_a.py", IMPORT + 'test_a = recipe_tests("a")')
    pin_baseline(repo, [0.94, 0.945, 0.95, 0.955, 0.96])
    flow.open_pull()

    reply = flow.rerun("suites/test_a.py", REWARD=0.92)

    assert reply.startswith("❌ suites/test_a.py failed") and flow.replied.code == 1
    rows = re.findall(r"^\| (First|Rerun \d) \| [^|]+ \| (\d+) \|", reply, re.MULTILINE)
    assert [label for label, _ in rows] == ["First", "Rerun 1", "Rerun 2"]
    runs = with_store(Project(), lambda kept: list(open_store(kept).runs("a")))
    assert {(run.trigger, run.status) for run in runs} == {("pr", "fail")}
    assert len(runs) == 3 and {str(run.seed) for run in runs} == {seed for _, seed in rows}


def test_a_failing_assertion_counts_even_if_an_archive_would_leave_it_out(flow, repo):
    fails = 'def fails(run): assert False\ntest_a = recipe_tests("a", also=fails)'
    repo.write("suites/test_a.py", IMPORT + fails)
    flow.open_pull(lambda: repo.write(".gitattributes", "/suites export-ignore"))
    assert flow.rerun().startswith("❌ a failed")


@pytest.mark.skipif(find_spec("wandb") is None, reason="It needs the wandb extra.")
@pytest.mark.parametrize("is_up", [True, False])
def test_wandb_is_told_what_the_plan_says_and_not_what_an_upload_claims(flow, monkeypatch, is_up):
    requests = []

    def client(request):
        requests.append(request["init"])
        if not is_up:
            raise publishing.PublishError("W&B is down.")
        return {"url": WANDB}

    monkeypatch.setattr(publishing, "_ask_client", client)
    head = flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    flow.test(REWARD=0.5)
    rewrite_records(flow.results, id="a" * 32, trigger="nightly", branch="main", status="pass")
    next(flow.results.rglob("recipe.yaml")).write_text("max_steps: 999")

    reply = flow.reply("--wandb", "acme/rl")

    ((sent,), (stored,)) = requests, flow.repo.stored()
    assert (sent["id"], sent["job_type"], sent["tags"]) == (stored["id"], "pr", ["fail"])
    assert sent["id"].endswith(flow.plan["id"]) and sent["config"]["max_steps"] == 10
    assert sent["config"]["converge"].items() >= {"branch": "feature", "commit": head}.items()
    assert reply.startswith("❌") and (WANDB in reply) == (WANDB in str(stored)) == is_up


def test_a_crash_stands_for_its_commit(flow):
    flow.open_pull()
    first = flow.rerun(EXIT=1, STEPS=3)
    assert first.startswith("⚠️ a is incomplete") and "exit status 1" in first
    assert flow.rerun().startswith("⚠️ a is incomplete")


def test_a_skipped_test_is_not_passed_even_after_an_earlier_pass(flow, repo):
    skip = "pytest.mark.skipif(__import__('os').environ.get('SKIP') == '1', reason='not today')"
    repo.write("suites/test_a.py", f'{IMPORT}pytestmark = {skip}\ntest_a = recipe_tests("a")')
    flow.open_pull()
    assert flow.rerun().startswith("✅")
    reply = flow.rerun(SKIP=1)
    assert reply.startswith("⚠️ a is incomplete") and "was skipped. not today" in reply


@pytest.mark.parametrize(
    ("ended", "headline"),
    [
        (job("cancelled", 3), "🚫 a was cancelled on"),
        (job("cancelled", 33), "⏱️ a timed out on"),
        (job("cancelled", 59) | {"runner_name": None}, "🚫 a was cancelled on"),
        (job("timed_out", 3), "⏱️ a timed out on"),
        (job("failure", 3), "⚠️ a is incomplete on"),
    ],
)
def test_a_job_that_left_nothing_gets_the_reply_for_how_it_ended(flow, github, ended, headline):
    flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    github.jobs = [job("success", 1, "start"), job("cancelled", 59, "test 10: b"), ended]
    assert flow.reply().startswith(headline)
    assert flow.replied.code == 3
    cause = "timeout" if "timed out" in headline else "never reported"
    assert flow.repo.stored()[0]["cause"] == cause


def test_the_recipes_own_timeout_is_a_timeout(flow, repo):
    repo.recipe("a", timeout="0.2s")
    flow.open_pull()
    assert flow.rerun(HANG=repo.scratch / "started").startswith("⏱️ a timed out")


@pytest.mark.parametrize(("reward", "icon"), [("0.95", "✅"), ("nan", "❌")])
def test_a_cancelled_attempt_is_set_aside_unless_it_had_failed(flow, repo, github, reward, icon):
    repo.recipe("a", checks=['min(data["reward"], first=2) > 0.9'])
    flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    flow.test(STEPS=3, REWARD=reward)
    rewrite_records(flow.results, cause="cancelled")
    github.jobs = [job("cancelled", 1)]
    flow.reply()
    github.jobs = []
    reply = flow.rerun()
    assert reply.startswith(icon) and "| Set aside |" in reply


def test_the_reply_says_what_the_pull_request_edits(flow, repo):
    repo.recipe("a", checks=[FLOOR, AGAINST_BASELINE])
    pin_baseline(repo, [0.94, 0.95, 0.96])
    lower = FLOOR.replace("0.9", "0.1")

    def lower_the_bar():
        repo.recipe("a", checks=[lower, AGAINST_BASELINE])
        pin_baseline(repo, [0.2, 0.21, 0.22])

    flow.open_pull(lower_the_bar)
    above_the_fold = flow.rerun(REWARD=0.22).partition("<details>")[0]
    assert above_the_fold.startswith("✅")
    assert f"edits the checks of a: drops `{FLOOR}`; adds `{lower}`." in above_the_fold
    assert "edits the baseline of a." in above_the_fold


def test_edits_through_a_parent_or_a_suite_file_count_and_those_on_main_do_not(flow, repo):
    repo.write("recipes/_base.yaml", "false_alarm: 0.01")
    repo.recipe("a", extends="_base.yaml")
    repo.write("suites/test_a.py", IMPORT + 'test_a = recipe_tests("a", also=print)')

    def edit():
        repo.write("recipes/_base.yaml", "false_alarm: 1e-9")
        repo.write("suites/test_a.py", "")

    flow.open_pull(edit)
    repo.recipe("a", extends="_base.yaml", checks=['data["x"] > 0'])
    repo.commit()
    flow.comment("/rerun-test a")
    assert flow.start()["warnings"] == [
        "This pull request edits the checks of a: `false_alarm was 0.01 and is 1e-09`.",
        "This pull request edits the suite file suites/test_a.py.",
    ]


def test_a_comparison_that_fails_is_not_silence(flow, github):
    flow.open_pull()
    github.faults = [Fault("compare", 404)]
    assert "may edit the test's checks or baseline" in flow.rerun()


def test_a_push_after_the_comment_changes_neither_the_code_nor_the_checks(flow, repo):
    pinned = flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    flow.push(lambda: repo.recipe("a", checks=['min(data["reward"]) > 0']))
    flow.test(REWARD=0.5)
    reply = flow.reply()
    assert reply.startswith("❌") and f"Commit {pinned}. The pull request has moved on" in reply


def test_an_upload_can_neither_pose_as_a_night_nor_overwrite_a_run(flow, repo):
    head = flow.open_pull()
    repo.night()
    (night,) = repo.stored()
    flow.comment("/rerun-test a")
    flow.start()
    flow.test(REWARD=0.5)
    claims = {key: night[key] for key in ("id", "trigger", "commit", "branch", "status", "checks")}
    rewrite_records(flow.results, **claims, started="2999-01-01T00:00:00Z", reproduce="rm -r .")
    assert flow.reply().startswith("❌") and "rm -r" not in flow.replies[0]
    same_night, run = repo.stored()
    assert same_night == night
    assert (run["trigger"], run["commit"], run["branch"]) == ("pr", head, "feature")
    assert run["started"] < "2999"

    shutil.rmtree(flow.results)
    flow.test()
    rewrite_records(flow.results, id=night["id"])
    assert flow.reply().startswith("❌")
    assert repo.stored() == [night, run] and len(flow.replies) == 1


def test_an_uploads_text_stays_text_and_the_reply_fits(flow, github):
    flow.open_pull()
    flow.comment("/rerun-test a")
    github.add_comment(8, f"<!-- converge reply to {flow.comment_id} -->")
    flow.start()
    flow.test()
    links = {"wandb": WANDB, "a": "javascript:x", "b": "https://x.invalid/) @all", "](": WANDB}
    rewrite_records(flow.results, links=links, own={"notes": ["</details>\n# @acme/all"]})
    reply = flow.reply()
    assert re.findall(r"\[\w+\]\([^)]*\)", reply) == [f"[wandb]({WANDB})"]
    assert "- `</details> # @acme/all`" in reply
    flow.test()
    checks = [
        {"check": f"{n}" + "é" * 900, "status": "fail", "message": "x" * 900} for n in range(90)
    ]
    rewrite_records(flow.results, checks=checks)
    assert flow.reply().startswith("❌")
    assert len(flow.replies) == 1 and "does not fit" in flow.replies[0]


def test_without_the_store_there_is_no_verdict_until_the_job_is_run_again(flow, repo, monkeypatch):
    monkeypatch.setenv("CONVERGE_STORE_BRANCH", "converge-store")
    flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    flow.test()
    away = repo.origin.rename(repo.scratch / "away")
    assert flow.reply().startswith("⚠️ The run could not be judged") and flow.replied.code == 3
    away.rename(repo.origin)
    assert flow.reply().startswith("✅") and len(flow.replies) == 1


def test_a_reply_that_was_lost_is_posted_again(flow, github):
    flow.open_pull()
    github.faults = [Fault("POST .*/comments$", 500), Fault("POST .*/comments$", None)]
    flow.rerun()
    assert len(flow.replies) == 1 and flow.waits == [1, 2]


def test_even_an_unforeseen_error_gets_a_reply(flow, monkeypatch):
    flow.open_pull()
    flow.comment("/rerun-test a")
    flow.start()
    monkeypatch.setattr("harness.ci.github.bot.collect", lambda *_: 1 / 0)
    flow.reply()
    assert flow.replied.code != 0 and "ZeroDivisionError" in flow.replied.err
    assert flow.replies[0].startswith("⚠️ The run could not be judged")


def test_a_red_reply_says_what_left_its_range_outside_the_fold(flow, repo):
    pin_baseline(repo, [0.94, 0.95, 0.96])
    flow.open_pull()
    shown, _, folded = flow.rerun(REWARD=0.1).partition("<details>")
    assert "\n  - `reward` left its range at step 1.\n" in shown
    assert "| 1 | `reward` | below | 0.1 | 0.94 to 0.96 |" in folded
