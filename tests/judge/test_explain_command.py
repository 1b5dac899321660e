"""A red run's explanation, wherever a user meets it."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from check_metrics import History
from harness.judge import explaining
from harness.recipe.project import Project
from harness.runs.baselines import pinned
from harness.runs.store import open_store

from ..ci.nightly.workbench import AGAINST_BASELINE, Repo, converge, isolate, rewrite_records

ODD_NAME = "<i>@team</i>|`[red]\x1b\n\ud800"
# Its noise follows the count of launches, so that nothing depends on the fresh seeds.
TRAINER = f"""\
import json, os, random, sys, tempfile
tempfile.mkstemp(dir=os.environ["LAUNCHES"])
noise = random.Random(len(os.listdir(os.environ["LAUNCHES"])))
bug = os.environ.get("BUG") or sys.argv[2]
with open(sys.argv[1] + "/log.jsonl", "w") as log:
    for step in range(1, 31):
        row = dict(step=step, reward=noise.gauss(0.95, 0.005), gap=noise.uniform(1e-7, 2e-7))
        row[{ODD_NAME!r}] = 0.5 + (bug == "odd")
        row["gap"] += 0.01 * (bug == "stale" and step >= 12)
        row["lr"] = 5e-4 if bug == "slow" else 1e-3
        row["reward"] -= 0.3 * (bug != "none" and step >= 20)
        if bug == "renamed":
            row["gap2"] = row.pop("gap")
        print(json.dumps(row), file=log)
"""
LINE = "gap left its range at step 12, reward at step 20."
STALE = ("--set", "params.bug=stale")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    isolate(monkeypatch)
    repo = Repo(tmp_path)
    monkeypatch.chdir(repo.root)
    (tmp_path / "launches").mkdir()
    monkeypatch.setenv("LAUNCHES", str(tmp_path / "launches"))
    # Too small a file would hold every metric whole.
    monkeypatch.setattr(pinned, "SMALL_ENOUGH_POINTS", 0)
    repo.write("train.py", TRAINER)
    write_recipe(repo)
    return repo


def write_recipe(repo, **keys):
    command = ["{{ python }}", "-S", "train.py", "{{ run_dir }}", "{{ params.bug }}"]
    repo.recipe("mine", max_steps=30, params={"bug": "none"}, command=command, **keys)


def printed(*words, code=0):
    result = converge(*words)
    assert result.code == code, result.out + result.err
    return result.out + result.err * (code == 2)


def record_baseline():
    return printed("baseline", "record", "mine", "--jobs", 1)


def explained(*words):
    return json.loads(printed("explain", *words, "--json"))


def test_a_red_run_is_explained_in_the_terminal_the_command_and_the_report(repo):
    assert "1 metric step by step, and 3 more as block means" in record_baseline()
    assert json.loads(printed("run", "--json"))[0]["explanation"] is None
    assert LINE in printed("run", *STALE, code=1)
    latest = explained()
    assert (latest["line"], latest["compared"], latest["baseline_runs"]) == (LINE, 4, 5)
    assert explained(latest["id"][:8]) == explained(latest["run_dir"]) == latest
    assert explained("--again") == latest
    assert "0.01" in printed("explain").partition("Baseline")[2]
    printed("report", "--out", "site")
    assert LINE in Path(f"site/runs/{latest['id']}.html").read_text()


def test_a_failed_control_check_says_what_parted_and_needs_no_baseline(repo):
    check = 'matches_control(data["lr"], "slow")'
    write_recipe(repo, controls={"slow": {"set": {"params.bug": "slow"}}}, checks=[check])
    said = printed("run", code=1)
    assert "lr parted from a control run at step 1." in said and "baseline" not in said
    record_baseline()
    again = explained()
    assert again["line"].startswith("No metric left the baseline's range (4 compared). lr parted")
    assert len(again["departures"]) == 1


def test_reruns_are_explained_together_even_with_no_store(repo):
    write_recipe(repo, checks=[AGAINST_BASELINE])
    record_baseline()
    (run,) = json.loads(printed("run", *STALE, "--jobs", 1, "--json", code=1))
    assert [one["explanation"] for one in repo.stored()[-3:]] == [run["explanation"]] * 3
    Path(".converge/store.sqlite").unlink()
    assert explained(run["run_dir"], "--again")["departures"] == run["explanation"]["departures"]


def test_without_a_baseline_it_says_so_and_a_later_one_explains_the_run(repo):
    out = printed("run", *STALE, code=1)
    assert "Nothing was compared with a baseline." in out and "converge baseline record mine" in out
    assert "is not > 0.9" in printed("explain", "mine")
    record_baseline()
    assert explained()["line"] == LINE


def test_a_rolling_baseline_explains_by_the_nights_before(repo, monkeypatch):
    write_recipe(repo, baseline={"nights": 5})
    for _ in range(3):
        printed("run", "--trigger", "nightly")
    monkeypatch.setenv("BUG", "renamed")
    out = printed("run", "--trigger", "nightly", code=1)
    assert "reward left its range at step 20. gap was never logged." in out
    monkeypatch.delenv("BUG")
    printed("run", "--trigger", "nightly")
    again = explained("--again")
    assert again["baseline_runs"] == 3
    assert [one["direction"] for one in again["departures"]] == ["below", "absent", "new"]


def test_a_file_without_block_means_explains_what_it_holds_and_tells_how_to_get_the_rest(repo):
    record_baseline()
    path = Path("recipes/baselines/mine.cpu.json")
    document = json.loads(path.read_text())
    del document["others"]
    path.write_text(json.dumps(document))
    out = printed("run", *STALE, code=1)
    assert "\nreward left its range at step 20.\n" in out
    assert "lacks 3 of the run's 4 metrics" in out and "converge baseline record mine" in out


def test_a_run_that_was_stored_before_there_were_explanations_gets_one(repo):
    sample = Path(__file__).parents[1] / "released" / "v1"
    shutil.copytree(sample / "recipes", "recipes", dirs_exist_ok=True)
    assert explained(sample / "run")["line"] == "No metric left the baseline's range (2 compared)."


def test_a_comparisons_short_run_is_not_the_last_green(repo):
    repo.commit()
    (green,) = json.loads(printed("run", "--json"))
    store = open_store(Project())
    short = {"id": "c" * 32, "trigger": "compare", "started": datetime.now(UTC)}
    store.save(store.records([green["id"]])[0].model_copy(update=short), History({}))
    printed("run", *STALE, code=1)
    assert explained()["changes"]["green"] == green["id"]


def test_a_fault_in_the_explanation_loses_no_verdict(repo, monkeypatch):
    monkeypatch.setattr(explaining, "compare_with_baseline", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in printed("run", *STALE, code=1)
    assert repo.stored()[0]["status"] == "fail"


def test_a_night_is_explained_by_the_collector_and_names_are_escaped(repo):
    record_baseline()
    repo.commit()
    repo.plan()
    assert repo.run(BUG="odd").code == 1
    forged = {"departures": [{"metric": "forged", "step": 1, "direction": "above"}]}
    rewrite_records(repo.results, explanation=forged)
    assert repo.collect().code == 1
    escaped = "<i>@team</i>|`[red]\\x1b \\ud800"
    line = " left its range at step 1, `reward` at step 20."
    summary = repo.summary.read_text()
    assert f"- mine: `` {escaped} ``{line}" in summary and "forged" not in summary
    assert escaped + line.replace("`", "") in printed("explain")
    printed("report", "--out", "site")
    for page in ("index.html", f"runs/{repo.stored()[-1]['id']}.html"):
        html = Path("site", page).read_text()
        assert "&lt;i&gt;@team" in html and "<i>@team" not in html


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "No stored run is red"),
        (("abcdef12",), "has no run"),
        (("abc",), "at least 6 characters"),
        (("recipes",), "neither a run's id nor a folder"),
        (("x" * 5000,), "neither a run's id nor a folder"),
    ],
)
def test_a_run_that_cannot_be_found_is_an_invalid_call(repo, words, message):
    assert message in printed("explain", *words, code=2)
