"""`converge bisect` on scratch repositories."""

import json
import math
import signal
import sys
import time
from pathlib import Path

import pytest

from harness.runs.store import Store

OK, WORSE, CRASH = {}, {"reward": 0.5}, {"crash": True}
ON_GPUS = {"resources": {"gpus": 2}, "timeout": "1h"}


def files_of(root):
    """Everything of the user's, the git folder included."""
    paths = (path for path in root.rglob("*") if ".converge" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_killed_call_resumes_and_leaves_the_checkout_as_it_was(user, repo):
    shas = repo.history(OK, OK, OK, WORSE, WORSE)
    repo.recipe()
    hook = repo.root / ".git" / "hooks" / "post-checkout"
    hook.write_text(f"#!/bin/sh\ntouch {repo.root}/hook-ran\n")
    hook.chmod(0o755)
    repo.git("config", "core.hooksPath", hook.parent)
    (repo.root / "levels.json").write_text("an uncommitted edit")
    before = files_of(repo.root)
    call = ("bisect", "mine", "--good", "good", "--bad", "main", "--steps", 0)

    with user.start(*call, "--jobs", 1) as first:
        while len(list(repo.root.glob(".converge/runs/mine/*/recipe.yaml"))) < 4:
            assert first.poll() is None, first.communicate()
            time.sleep(0.02)
        first.send_signal(signal.SIGKILL)
        first.communicate()
    done = user.converge(*call, "--json")

    found = json.loads(done.stdout)
    assert (found["culprit"], found["subject"]) == (shas[3], "Change 3 [bold]")
    assert found["probability"] >= 0.99
    assert "It resumes after" in done.stderr
    # The kill may have left one more folder, of a run that was never started.
    assert found["runs"] <= len(user.run_dirs()) <= found["runs"] + 1 < 23
    assert files_of(repo.root) == before
    stored = Store(repo.root / ".converge" / "store.sqlite").runs()
    assert {run.trigger for run in stored} == {"bisect"} and len(stored) == found["runs"]


def test_of_a_dozen_checks_it_follows_the_one_that_broke(repo, bisect):
    steady = {f"m{number}": 1.0 for number in range(9)} | {"gap": 1e-7, "memory": 40}
    # A harmless change comes first. The invariant's jumps then differ tenfold.
    harmless = steady | {"memory": 45}
    shas = repo.history(
        steady, harmless, harmless, harmless | {"gap": 1e-3}, harmless | {"gap": 1e-2}
    )
    checks = [f'mean(data["m{number}"]) > 0.5' for number in range(9)]
    checks += ['max(data["memory"]) < 80', 'max(data["gap"]) < 1e-4']
    repo.recipe(checks=[*checks, 'not_below_baseline(data["reward"])'])
    found = bisect()
    assert (found.culprit, found.score) == (shas[3], 'max(data["gap"]) < 1e-4')
    assert 'max(data["memory"]) < 80' in found.also_moved
    assert "no baseline" not in found.stderr


@pytest.mark.parametrize(
    ("bad", "check"),
    [
        ({"reward": 0.92}, 'mean(data["reward"], last=5) > 0.9'),
        ({"reward": 0.92}, 'not_below_baseline(data["reward"])'),
        ({"reward": math.nan, "steps": 2}, 'mean(data["reward"], last=2) > 0.9'),
        ({"sharding": 1.01}, 'matches_control(data["reward"], "sharded")'),
    ],
    ids=["within its bound", "baseline", "NaN and a short run", "control"],
)
def test_each_kind_of_regression_is_found(repo, bisect, bad, check):
    shas = repo.history(OK, bad, bad)
    repo.recipe(checks=[check], controls={"sharded": {"set": {"env.SHARDED": 1}}})
    assert bisect().culprit == shas[1]


def test_controls_stop_once_another_score_is_chosen(repo, bisect, launcher):
    repo.history(OK, WORSE, WORSE)
    checks = ['min(data["reward"]) > 0.9', 'matches_control(data["reward"], "again")']
    repo.recipe(checks=checks, controls={"again": {}})
    found = bisect()
    assert len(launcher.jobs) == found.runs + 10 > 20


def test_ends_that_are_alike_and_a_better_bad_end_name_no_culprit(repo, bisect):
    exact = {"noise": 0, "loss": 1.0}
    repo.history(exact, exact, exact | {"loss": 0.5})
    repo.recipe(checks=['mean(data["reward"]) > 0.9', 'max(data["loss"]) < 2'])
    alike = bisect("--check", 1, exits=1)
    assert (alike.culprit, alike.ending, alike.runs) == (None, "same", 10)
    better = bisect(exits=1)
    assert (better.culprit, better.ending) == (None, "better")
    assert "1 at the good end, 0.5 at the bad end" in better.message


def test_commits_that_do_not_run_are_skipped_and_may_hide_the_culprit(repo, bisect):
    shas = repo.history(OK, OK, CRASH, CRASH, WORSE, WORSE)
    repo.recipe()
    found = bisect(exits=3)
    assert (found.culprit, found.ending, found.skipped) == (None, "hidden", shas[2:4])
    assert (found.range["first"], found.range["last"]) == (shas[2], shas[4])
    assert found.range["probability"] >= 0.99
    assert "half a refactoring" in found.stderr
    page = bisect(exits=3, as_json=False).stdout
    assert "Change 2 [bold]" in page and "skipped" in page and "one of the 3 from" in page


def test_set_up_runs_once_a_commit_and_its_failure_skips_it(repo, bisect):
    shas = repo.history(OK, OK, {"unbuildable": 1}, OK, WORSE)
    # The commit has no such file until the set-up makes it.
    repo.recipe(script="built.py")
    script = "echo building; ! grep -q unbuildable levels.json && cp train.py built.py"
    found = bisect("--setup", f"sh -c '{script}'", "--jobs", 1)
    assert (found.culprit, found.skipped) == (shas[4], [shas[2]])
    logs = list(repo.root.glob(".converge/setup/*.log"))
    assert len(logs) >= 4 and {log.read_text() for log in logs} == {"building\n"}


def test_an_end_that_does_not_run_is_tried_again_by_the_next_call(repo, bisect):
    repo.history(OK, WORSE)
    (repo.root / "wrapper.py").touch()
    repo.recipe(script="wrapper.py")
    found = bisect(exits=3)
    assert (found.culprit, found.ending, found.runs) == (None, "broken end", 4)
    assert "wrapper.py is in your checkout, but not in this commit" in found.message
    assert "give --setup COMMAND" in found.message
    assert bisect(exits=3).runs == 8


def test_the_code_comes_from_the_commit_when_called_in_a_subfolder(repo, bisect, monkeypatch):
    shas = repo.history(OK, WORSE, WORSE, folder="rl/")
    repo.recipe("rl", script="{{ recipe_dir }}/../train.py")
    monkeypatch.chdir(repo.root / "rl")
    assert bisect().culprit == shas[1]


def test_the_repository_is_that_of_the_stacks_checkout(repo, make_repo, bisect, monkeypatch):
    stack = make_repo(repo.root / "elsewhere")
    shas = [stack.commit(**{"nemo_rl/__init__.py": ""}), stack.commit()]
    stack.git("tag", "good", shas[0])
    monkeypatch.setenv("NEMO_RL_DIR", str(stack.root))
    params = {"entrypoint": "run.py", "config": "grpo.yaml"}
    repo.recipe(stack="nemo-rl", command=[], metrics=None, params=params)
    quote = bisect("--dry-run")
    assert [quote.good, quote.bad] == shas


def test_a_budget_is_quoted_kept_and_can_be_raised(repo, bisect, launcher):
    shas = repo.history(*[OK] * 5, *[WORSE] * 4)
    repo.recipe(**ON_GPUS)
    quote = bisect("--dry-run")
    assert quote.expected_gpu_hours == 2 * quote.expected_runs
    assert f"{quote.expected_gpu_hours:.1f} GPU-hours" in quote.stderr
    assert not launcher.jobs and not (repo.root / ".converge" / "bisect").exists()

    early = bisect("--max-runs", 3, exits=3)
    assert (early.ending, early.runs, early.range) == ("budget", 3, None)
    short = bisect("--max-gpu-hours", 23, exits=3)
    assert (short.culprit, short.runs, short.gpu_hours) == (None, 11, 22)
    assert shas.index(short.range["first"]) <= 5 <= shas.index(short.range["last"])
    found = bisect()
    assert (found.culprit, found.runs) == (shas[5], len(launcher.jobs))
    assert bisect().runs == len(launcher.jobs) == found.runs


def test_only_the_same_question_resumes(repo, bisect, launcher):
    repo.history(OK, OK, WORSE)
    repo.recipe(params={"lr": 1})
    folder = Path(bisect("--max-runs", 1, exits=3).folder)
    assert bisect("--dry-run").runs == 1
    for change in (["--bad", "HEAD^"], ["--set", "params.lr=2"], ["--setup", "true"], ["--fresh"]):
        assert bisect("--dry-run", *change).runs == 0
    (folder / "state.json").write_text('{"format_version": 2}')
    assert "has format version 2" in bisect(exits=2).stderr
    (folder / "state.json").write_text("{")
    assert "Start again with --fresh" in bisect(exits=2).stderr
    assert bisect("--fresh", "--max-runs", 2, exits=3).runs == 2
    assert len(launcher.jobs) == 3


def test_runs_lost_to_the_cluster_are_retried_and_paid_for(repo, bisect, launcher):
    shas = repo.history(OK, OK, WORSE)
    repo.recipe(**ON_GPUS)
    # The middle commit loses its run, and both of the retries that the site allows.
    launcher.loses = lambda number: number in (11, 12, 13)
    found = bisect("--jobs", 1)
    assert (found.culprit, found.skipped, found.runs) == (shas[2], [], len(launcher.jobs))
    assert found.gpu_hours == 2 * found.runs - 3


def test_a_cluster_that_loses_everything_stops_the_call(repo, bisect, launcher):
    repo.history(OK, WORSE)
    repo.recipe()
    (repo.root / "converge.yaml").write_text("max_retries: 0")
    launcher.loses = lambda number: True
    found = bisect(exits=3)
    assert (found.ending, found.runs) == ("lost", 6)


def test_ctrl_c_keeps_what_has_ended(repo, bisect, launcher):
    shas = repo.history(OK, WORSE)
    repo.recipe()
    poll = launcher.poll

    def interrupted(handles):
        if len(launcher.jobs) == 4:
            raise KeyboardInterrupt
        return poll(handles)

    launcher.poll = interrupted
    assert "Repeat the call" in bisect("--jobs", 1, exits=130).stderr
    launcher.poll = poll
    found = bisect()
    assert (found.culprit, found.runs, len(launcher.jobs)) == (shas[1], 11, 11)


def test_bad_calls_name_their_fix(repo, bisect, launcher):
    repo.history(OK, WORSE)
    repo.recipe(resources={"gpus": 1}, timeout=None)
    for arguments, fix in [
        (["--check", 2], "numbered from 1"),
        (["--check", "reward"], "--check takes a check's number, or a whole check"),
        (["--check", 1, "--metric", "reward"], "not both"),
        (["--setup", "make && make install"], "sh -c"),
        (["--setup", "'open"], "Mend its quotes"),
        (["--setup", sys.executable, "--setup-timeout", "soon"], "like 90s"),
        (["--confidence", 95], "such as 0.95"),
        (["--max-gpu-hours", "nan"], "from 0 up"),
        (["--max-gpu-hours", 5], "Give it a timeout"),
    ]:
        assert fix in bisect(*arguments, exits=2).stderr
    assert not launcher.jobs
    assert "Did you mean 'reward'?" in bisect("--metric", "rewrad", exits=3).message


def test_runs_are_made_again_once_the_data_has_changed(repo, bisect, launcher):
    repo.history(OK, WORSE)
    repo.recipe()
    (repo.root / ".gitignore").write_text("data.bin")
    (repo.root / "data.bin").write_text("old")
    bisect("--max-runs", 4, exits=3)
    (repo.root / "data.bin").write_text("newer")
    found = bisect()
    assert "goes on without 4 earlier runs" in found.stderr
    assert [run["outcome"] for run in found.probes] == ["lost"] * 4 + ["scored"] * 10
    assert found.runs == len(launcher.jobs) == 14


def test_a_resumed_call_builds_no_commit_again(repo, bisect, tmp_path_factory):
    repo.history(*[OK] * 9, *[WORSE] * 8)
    repo.recipe()
    built = tmp_path_factory.mktemp("outside") / "built"
    call = "--jobs", 1, "--setup", f"sh -c 'echo $CONVERGE_COMMIT >> {built}'"
    bisect(*call, "--max-runs", 13, exits=3)
    assert len(built.read_text().split()) > 4
    bisect(*call)
    assert len(set(commits := built.read_text().split())) == len(commits)


def test_a_commit_that_lacks_a_control_takes_todays(repo, bisect):
    repo.history(OK)
    repo.recipe()
    repo.git("add", "recipes")
    repo.git("tag", "--force", "good", repo.commit("A recipe with no control"))
    sharding = repo.commit(**{"levels.json": json.dumps({"reward": 0.95, "sharding": 1.01})})
    check = 'matches_control(data["reward"], "sharded")'
    repo.recipe(checks=[check], controls={"sharded": {"set": {"env.SHARDED": 1}}})
    assert bisect().culprit == sharding


def test_a_commit_is_scored_on_its_own_steps_by_the_checks_that_fit_them(repo, bisect):
    late = 'mean(data["reward"], steps=[4, 5]) > 0.9'
    repo.history(OK)
    repo.recipe(max_steps=3)
    repo.git("add", "recipes")
    short = repo.commit(**{"levels.json": json.dumps({"reward": 0.95, "steps": 3})})
    repo.git("tag", "--force", "good", short)
    repo.recipe(checks=['mean(data["reward"], last=2) > 0.9', late])
    repo.git("add", "recipes")
    worse = repo.commit(**{"levels.json": json.dumps(WORSE)})
    found = bisect()
    assert found.culprit == worse and f"{late} was not compared" in found.notes[0]
    assert "does not fit its recipe" in bisect("--check", 2, exits=3).message
