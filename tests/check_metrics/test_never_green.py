"""Broken runs that must not pass, each beside its healthy twin."""

import json
import math

import pytest

from check_metrics import History, SourceError, check, load

FLOOR = 'min(data["reward"]) > 0.9'
ROWS = '{"step": 1, "reward": 0.9512}\n{"step": 2, "reward": 0.9567}\n'
TABLE = "step,reward\n1,0.9512\n2,0.9567\n"
VERL = "step:1 - a/reward:0.9512\nstep:2 - a/reward:0.9567\n"


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def run_folder(folder, verdict):
    saved(folder / "recipe.yaml", "format_version: 1\nseed: 1\n")
    saved(folder / "log.jsonl", ROWS)
    if verdict is not None:
        saved(folder / "metrics.json", '{"reward": {"1": 0.95, "2": 0.95}}')
        saved(folder / "verdict.json", verdict)
    return folder


def test_a_verdict_and_a_result_are_true_only_if_they_passed():
    verdict = check({"a": 1}, ['data["a"] > 0', 'data["a"] > 2', 'data["b"] > 0'])
    assert [bool(result) for result in verdict.checks] == [True, False, False]
    assert not verdict
    assert check({"a": 1}, ['data["a"] > 0'])
    assert not check({"a": {1: 1}}, ['data["a"][1] > 0'], max_steps=2)


CRASHED = json.dumps({"whole": False, "problems": ["The trainer exited with status 1."]})


@pytest.mark.parametrize(
    ("verdict", "part", "says"),
    [
        (CRASHED, "", "exited with status 1"),
        (CRASHED, "metrics.json", "exited with status 1"),
        (CRASHED, "log.jsonl", "exited with status 1"),
        (None, "", "still running, or was killed"),
        (None, "..", "still running, or was killed"),
        ('{"who', "", "is damaged"),
    ],
)
def test_the_folder_of_a_broken_run_is_incomplete(tmp_path, verdict, part, says):
    assert check(run_folder(tmp_path / "a" / "run", '{"whole": true}'), [FLOOR])
    judged = check(run_folder(tmp_path / "b" / "run", verdict) / part, [FLOOR])
    assert judged.status == "incomplete"
    assert says in judged.problems[0]


def test_a_broken_run_is_no_rerun_or_baseline_either(tmp_path):
    broken = run_folder(tmp_path, CRASHED)
    runs = [{"reward": {1: 0.95 + n / 1000, 2: 0.95 - n / 1000}} for n in range(-2, 3)]
    assert check(runs[2], [FLOOR], reruns=[broken]).status == "incomplete"
    against = ['not_below_baseline(data["reward"])']
    assert check(runs[2], against, baseline=runs)
    assert "Baseline run 6" in check(runs[2], against, baseline=[*runs, broken]).problems[0]


def test_a_live_run_may_check_its_own_log_and_its_harness_may_read_it(tmp_path):
    run_folder(tmp_path, None)
    assert check(tmp_path / "log.jsonl", [FLOOR])
    assert check(load(tmp_path, within=tmp_path), [FLOOR])


@pytest.mark.parametrize("target", ["old", "old/log.jsonl"])
def test_a_link_does_not_bring_in_another_run(tmp_path, target):
    saved(tmp_path / "old" / "log.jsonl", ROWS)
    (logs := tmp_path / "run" / "logs").mkdir(parents=True)
    (link := logs / target.rpartition("/")[2]).symlink_to(tmp_path / target)
    for history in load(logs), load(logs, within=logs.parent):
        assert not history
        assert "were not followed" in history.notes[-1]
    with pytest.raises(SourceError, match="links out of"):
        load(link, within=logs.parent)
    assert load(link)
    assert load(logs, within=tmp_path)


def test_wandbs_own_links_still_work(tmp_path):
    run = tmp_path / "wandb" / "run-1"
    saved(run / "wandb-history.jsonl", ROWS)
    (run / "debug-core.log").symlink_to(saved(tmp_path / "cache.log", ""))
    (run.parent / "latest-run").symlink_to("run-1")
    for source in run.parent, run.parent / "latest-run":
        verdict = check(source, [FLOOR])
        assert (verdict.status, verdict.notes) == ("pass", ())


@pytest.mark.parametrize("bad", ["NaN", "Infinity"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", ROWS + '{"step": 3, "reward": BAD}\n{"step": 3, "reward": 0.95}\n'),
        ("a.csv", TABLE + "3,BAD\n3,0.95\n4,0.95\n"),
        ("a.json", '{"reward": {"1": 0.95, "2": 0.95, "3": BAD, "3": 0.95}}'),
    ],
)
def test_a_nan_is_not_forgotten_when_its_step_is_logged_again(tmp_path, name, text, bad):
    assert check(saved(tmp_path / name, text.replace("BAD", "0.1")), [FLOOR])
    assert check(saved(tmp_path / name, text.replace("BAD", bad)), [FLOOR]).status == "fail"


def test_a_nan_that_a_restart_dropped_is_named(tmp_path):
    verdict = check(saved(tmp_path / "a.csv", TABLE + "3,nan\n2,0.95\n3,0.95\n"), [FLOOR])
    assert "Before a restart, 'reward' was NaN at step 3." in verdict.notes


def test_a_nan_that_no_check_reads_is_named():
    history = {"reward": {1: math.nan, 2: 1, 3: 1}, "grad_norm": {1: 1, 2: math.inf}}
    [note] = check(history, ['mean(data["reward"], last=2) > 0']).notes
    assert "'reward' is NaN at step 1, 'grad_norm' is Infinity at step 2" in note
    assert "reward" not in check(history, ['mean(data["reward"]) > 0']).notes[0]


def test_a_run_that_ignored_max_steps_is_told_how_far_it_went():
    history = {"reward": {step: float(step <= 20) for step in range(1, 138)}}
    checks = ['mean(data["reward"], last=5) > 0.9']
    assert "step 137" in check(history, checks, max_steps=20).notes[0]
    assert not check(history, checks, max_steps=137).notes


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("a.csv", TABLE + "3,0.2", "incomplete"),
        ("a.csv", TABLE + "3,0.", "incomplete"),
        ("a.csv", TABLE + "3", "incomplete"),
        ("a.csv", TABLE + "3,0.95", "pass"),
        ("a.jsonl", ROWS + '{"step": 3, "reward": 0.2', "incomplete"),
        ("a.jsonl", ROWS + '{"step": 3, "rew', "incomplete"),
        ("a.jsonl", ROWS + '{"step": 3, "reward": 0.95, "lo', "pass"),
        ("a.log", VERL + "step:3 - a/reward:0.2", "incomplete"),
        ("a.log", VERL + "step:3 - a/reward:0.95", "pass"),
    ],
)
def test_a_cut_off_record_that_could_change_the_verdict_is_incomplete(tmp_path, name, text, status):
    path = saved(tmp_path / name, text)
    metric = "a/reward" if name == "a.log" else "reward"
    verdict = check(path, [FLOOR.replace("reward", metric), f'data["{metric}"][2] > 0.9'])
    assert [result.status for result in verdict.checks] == [status, "pass"]
    assert "cut-off" in verdict.notes[0]


def test_a_cut_off_record_does_not_fail_a_run_either(tmp_path):
    path = saved(tmp_path / "a.csv", TABLE + "3,1.0")
    assert check(path, ['max(data["reward"]) > 0.99']).status == "incomplete"
    assert check(path, ['max(data["reward"]) > 2']).status == "fail"


def test_a_history_as_a_frame():
    frame = History({"b": {2: 0.5}, "a": {1: 1, 2: 2}, "score": 0.8}).to_frame()
    assert frame.fillna(-1).to_dict("index") == {1: {"b": -1, "a": 1}, 2: {"b": 0.5, "a": 2}}
    assert (frame.index.name, frame.attrs) == ("step", {"score": 0.8})
    assert History({}).to_frame().empty
