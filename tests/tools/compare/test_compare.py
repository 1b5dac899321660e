import shlex
import subprocess
import sys

import pytest

from harness import api

from ...ci.nightly.workbench import IMPORT, converge

LOGS = '"step": step,'


def found(result):
    return result["finding"], result["first_step"], result["stage"]


def test_a_refactor_is_identical_and_the_base_is_run_once(lab):
    lab.edit("learner.py", "mean", "average")
    first = lab.compare("bandit", "--base", "main", exits=0)
    assert (first["status"], first["finding"], first["runs"]) == ("pass", "identical", 2)
    assert (first["last_step"], first["not_executed"]) == (12, {})
    assert lab.compare("bandit", exits=0)["runs"] == 1
    line, sides, *unseen = converge("compare", "bandit").out.splitlines()
    assert "identical: 5 metrics agree bit for bit up to step 12" in line
    assert lab.git("rev-parse", "HEAD")[:10] in sides and "Steps after 12" in unseen[0]
    assert [run["comparison"]["finding"] for run in lab.stored()] == ["identical"] * 3
    assert lab.git("status", "--porcelain") == "M learner.py"


def test_a_reordered_sum_is_rounding(lab):
    lab.edit(
        "learner.py", "sum(rewards) / len(rewards)", "sum(r / 96 * 3 for r in sorted(rewards))"
    )
    assert lab.compare("bandit", exits=0)["finding"] == "rounding"


@pytest.mark.parametrize(
    ("file", "old", "new", "step", "stage"),
    [
        ("train.py", "choices(range(4)", "choices([1, 0, 2, 3]", 1, "rollout"),
        ("train.py", "[payoffs[arm] for", "[payoffs[arm] ** 1.01 for", 1, "reward"),
        ("learner.py", "/ len(rewards)", "/ (len(rewards) - 1)", 1, "advantage"),
        ("learner.py", "lr * g", "lr * g * (1.00001 if step > 6 else 1)", 7, "update"),
    ],
)
def test_a_bug_is_changed_at_its_first_step_and_stage(lab, file, old, new, step, stage):
    lab.edit(file, old, new)
    result = lab.compare("bandit", exits=1)
    assert found(result) == ("changed", step, stage)
    assert result["moves"][0]["metric"] == result["metrics"][0]
    assert "tokens_per_sec" not in result["metrics"]


def test_rounding_does_not_excuse_a_bug_that_comes_later(lab):
    lab.edit(
        "learner.py", "sum(rewards) / len(rewards)", "sum(r / 96 * 3 for r in sorted(rewards))"
    )
    lab.edit("train.py", "[payoffs[arm] for", "[payoffs[arm] + (step > 5) for")
    assert found(lab.compare("bandit", exits=1)) == ("changed", 6, "reward")


def test_after_rounding_a_sample_that_flips_at_one_seed_ends_the_judging(lab):
    lab.edit(
        "learner.py", "sum(rewards) / len(rewards)", "sum(r / 96 * 3 for r in sorted(rewards))"
    )
    flip = "\n    if (seed, step) == (1, 8): arms[0] = (arms[0] + 1) % 4\n    rewards ="
    lab.edit("train.py", "\n    rewards =", flip)
    result = lab.compare("bandit", exits=0)
    assert (result["finding"], result["last_step"]) == ("rounding", 7)


def test_the_base_is_where_the_branch_left_main(lab):
    lab.git("branch", "feature")
    lab.edit("learner.py", "lr * g", "lr * g / 2")
    lab.commit()
    lab.git("checkout", "--quiet", "feature")
    same = lab.compare("bandit", "--base", "main", exits=3)
    assert (same["same_sides"], same["finding"], same["runs"]) == (True, None, 0)
    between = lab.compare("bandit", "--base", "feature", "--head", "main", exits=1)
    assert found(between) == ("changed", 1, "update")


def test_each_side_runs_its_own_recipe(lab):
    lab.recipe("bandit", params={"lr": 0.5})
    result = lab.compare("bandit", exits=1)
    assert "params.lr was 1.0 and is 0.5" in " ".join(result["notes"])
    lab.recipe("new", params={"lr": 0.5})
    lab.refactor()
    assert lab.compare("new", exits=0)["finding"] == "identical"
    lab.git("mv", "recipes/bandit.yaml", "recipes/renamed.yaml")
    assert "it ran bandit" in lab.compare("renamed", exits=1)["notes"][0]


def test_two_configurations_need_no_git(lab):
    (lab.root / ".git").rename(lab.scratch / "moved")
    assert lab.compare("bandit", "--base-set", "params.lr=1", "--set", "params.lr=1.0", exits=0)
    assert lab.compare("bandit", "--set", "params.lr=2", exits=1)["stage"] == "update"
    assert "not in a git checkout" in converge("compare", "bandit").err


def test_changed_lines_that_never_ran_are_reported(lab):
    lab.edit("learner.py", "return 1", "return 2")
    lab.write("README.md", "No run needs this.")
    untested = lab.compare("bandit", exits=3)
    assert untested["not_executed"] == {"learner.py": [11]} and not untested["change_ran"]
    lab.compare("bandit", "--allow-untested", exits=0)
    lab.write("converge.yaml", "untested_paths: [learn*]")
    lab.compare("bandit", exits=0)
    (lab.root / "converge.yaml").unlink()
    lab.refactor()
    assert lab.compare("bandit", exits=0)["not_executed"] == {"learner.py": [11]}
    strict = lab.compare("bandit", "--require-coverage", exits=3)
    assert (strict["status"], strict["finding"]) == ("incomplete", "identical")


def test_metrics_that_come_or_go_are_listed_and_a_checked_one_must_stay(lab):
    lab.edit("train.py", '"weight_norm"', '"logit_norm"')
    result = lab.compare("bandit", exits=0)
    assert (result["came"], result["went"]) == (["logit_norm"], ["weight_norm"])
    lab.edit("train.py", '"logit_norm"', "# ")
    assert "logs weight_norm, and the head" in lab.compare("bandit", exits=3)["problems"][0]
    lab.edit("train.py", '"reward"', '"score"')
    assert "checks 'reward'" in lab.compare("bandit", exits=3)["problems"][0]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("    row = {", "    assert step < 5\n    row = {", "AssertionError"),
        ("    row = {", "    if step == 5: break\n    row = {", "stopped at step 4"),
        ("json.dumps(row)", 'json.dumps({"step": step, "lr": lr})', "share no metric"),
        ("    print(json.dumps(row), file=log)", "", "cannot be compared"),
    ],
)
@pytest.mark.parametrize("side", ["head", "both"])
def test_a_side_with_too_little_to_compare_is_incomplete(lab, old, new, complaint, side):
    lab.edit("train.py", old, new)
    if side == "both":
        lab.commit()
        lab.refactor()
    result = lab.compare("bandit", exits=3)
    assert result["finding"] is None and complaint in " ".join(result["problems"])


def test_a_base_that_imports_the_checkout_is_not_identical(lab, monkeypatch):
    lab.git("mv", "learner.py", "moved.py")
    lab.write("lib/learner.py", (lab.root / "moved.py").read_text())
    lab.edit("train.py", "from learner", 'sys.path.append(os.environ["LIB"])\nfrom learner')
    lab.commit()
    monkeypatch.setenv("LIB", str(lab.root / "lib"))
    lab.edit("lib/learner.py", "lr * g", "-lr * g")
    assert "lib/learner.py from your checkout" in lab.compare("bandit", exits=3)["problems"][0]


def test_a_cached_base_is_made_again_when_anything_that_made_it_has_changed(lab, monkeypatch):
    site = lab.scratch / "site-packages"
    site.mkdir()
    (site / "library.py").write_text("")
    (lab.scratch / "table").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(site))
    lab.edit("train.py", "log = ", f"import library; open('{lab.scratch}/table')\nlog = ")
    lab.commit()
    lab.refactor()
    for change in (
        lambda: None,
        lambda: lab.write("data/payoffs.json", "[0.2, 0.3, 0.2, 0.9]"),
        lambda: (lab.scratch / "table").write_text("longer"),
        lambda: (site / "other.py").touch(),
        lambda: monkeypatch.setenv("OMP_NUM_THREADS", "7"),
    ):
        change()
        assert lab.compare("bandit", exits=0)["runs"] == 2
    assert lab.compare("bandit", exits=0)["runs"] == 1


def test_a_reading_of_the_machine_is_left_out_under_any_name(lab):
    lab.edit("train.py", LOGS, LOGS + '"zork": time.time_ns() % 1009 / 7,')
    lab.commit()
    lab.refactor()
    result = lab.compare("bandit", exits=0)
    assert result["finding"] == "identical" and "zork" in " ".join(result["unseen"])
    lab.edit("learner.py", "lr * g", "lr * g / 2")
    assert "zork" not in lab.compare("bandit", exits=1)["metrics"]


def test_a_trainer_that_ignores_max_steps_is_stopped(lab):
    lab.edit("train.py", "range(1, max_steps + 1):", "range(1, 10**6):\n    time.sleep(step > 15)")
    lab.commit()
    lab.edit("learner.py", "lr * g", "lr * g * (step < 6)")
    assert lab.compare("bandit", "--steps", 5, exits=0)["last_step"] == 5


def test_a_trainer_that_logs_seldom_need_not_log_the_last_step(lab):
    lab.edit("train.py", "    print(json", "    if step % 5 == 0: print(json")
    lab.commit()
    lab.refactor()
    assert lab.compare("bandit", exits=0)["last_step"] == 10


@pytest.fixture
def wandering(lab):
    """From step 6 on, its samples come from an unseeded generator."""
    lab.edit(
        "train.py",
        "    weights =",
        "    if step == 6: rng.seed(os.environ['CONVERGE_RUN_DIR'])\n    weights =",
    )
    lab.commit()
    lab.refactor()
    return lab


def test_an_unrepeatable_base_says_where_and_goes_on_to_seeds(wandering):
    result = wandering.compare("bandit", "--max-pairs", 0, exits=4)
    assert result["finding"] == "unrepeatable" and result["first_step"] in (6, 7)
    assert "Seed every generator" in result["notes"][0]
    wandering.edit("learner.py", "lr * g", "lr * g * (1 if step < 9 else -9)")
    result = wandering.compare("bandit", exits=1)
    assert result["finding"] == "unrepeatable" and result["pairs"] >= 3


def test_what_repeats_is_still_judged(wandering):
    wandering.edit("learner.py", "lr * g", "lr * g * 1.001")
    assert found(wandering.compare("bandit", exits=1)) == ("changed", 1, "update")


@pytest.mark.parametrize(("lr", "code", "sign"), [(1.3, 0, 1), (0.05, 1, -1)])
def test_paired_seeds_judge_a_change_that_is_meant(lab, lr, code, sign):
    result = lab.compare("bandit", "--set", f"params.lr={lr}", "--expect", "no-worse", exits=code)
    reward = next(one for one in result["differences"] if one["metric"] == "reward")
    assert result["finding"] == "changed" and result["runs"] == 4 + 2 * result["pairs"]
    assert reward["low"] < reward["difference"] < reward["high"] and sign * reward["difference"] > 0


@pytest.fixture
def controlled(lab):
    """Its control sums in chunks, which must not change the result."""
    chunked = "    if os.environ.get('CHUNKED'):\n        grad = [g * 1.0 for g in grad]\n"
    lab.edit("train.py", "    logits = update", chunked + "    logits = update")
    control = {"chunked": {"set": {"env.CHUNKED": 1, "max_steps": 4}}}
    checks = ['matches_control(data, "chunked", rtol=1e-3, ignore="tokens*")']
    lab.recipe("bandit", controls=control, checks=checks)
    lab.commit()
    return lab


@pytest.mark.parametrize("factor", [2, 1.00001])
def test_a_bug_that_only_a_control_runs_is_changed(controlled, factor):
    controlled.refactor()
    assert controlled.compare("bandit", exits=0)["runs"] == 4
    controlled.edit("train.py", "g * 1.0", f"g * {factor}")
    result = controlled.compare("bandit", "--expect", "no-worse", exits=1)
    assert found(result) == ("changed", 1, "gradient") and result["not_executed"] == {}


def test_a_control_that_already_fails_on_the_base_is_reported_as_that(controlled):
    controlled.edit("train.py", "g * 1.0", "g * 2")
    controlled.commit()
    controlled.refactor()
    assert "already fails on the base" in controlled.compare("bandit", exits=0)["notes"][0]


def test_with_no_name_the_recipes_that_run_the_changed_files_are_chosen(lab):
    lab.write("other.py", (lab.root / "train.py").read_text())
    command = ["{{ python }}", "other.py", "{{ run_dir }}", "{{ seed }}", "{{ max_steps }}", "1"]
    lab.recipe("other", command=command)
    lab.commit()
    lab.edit("other.py", "k=32", "k=16 * 2")
    # The change need run in only one of them.
    assert [result["change_ran"] for result in lab.compare(exits=0)] == [False, True]
    lab.recipe("other", command=["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *command])
    lab.git("commit", "-m", "Make it the dearer one", "recipes")
    lab.compare("other", exits=0)
    assert lab.compare(exits=0)["recipe"] == "other"


def test_a_config_file_has_run_if_any_program_read_it(lab):
    lab.write("rate.txt", "1")
    start = 'exec "$0" train.py "$1" "$2" "$3" "$(cat rate.txt)"'
    words = ["{{ python }}", "{{ run_dir }}", "{{ seed }}", "{{ max_steps }}"]
    lab.recipe("other", command=["sh", "-c", start, *words])
    lab.commit()
    lab.refactor()
    lab.compare("*", exits=0)
    lab.commit()
    lab.write("rate.txt", "1.0")
    result = lab.compare(exits=0)
    assert (result["recipe"], result["change_ran"]) == ("other", True)
    assert lab.compare("bandit", exits=3)["not_executed"] == {"rate.txt": [1]}


def test_no_worse_goes_on_to_a_full_pair_after_equal_steps(lab):
    lab.refactor()
    result = lab.compare("bandit", "--expect", "no-worse", exits=0)
    assert (result["finding"], result["last_step"], result["runs"]) == ("identical", 60, 4)
    lab.edit("learner.py", "lr * g", "lr * g * (1 if step < 20 else -9)")
    result = lab.compare("bandit", "--expect", "no-worse", exits=1)
    assert (result["first_step"], result["change_ran"]) == (20, True) and result["pairs"]


def test_an_override_that_nothing_reads_launches_nothing(lab):
    lab.recipe("bandit", params={"lr": 1.0, "decay": 1})
    result = lab.compare("bandit", "--set", "params.decay=2", exits=3)
    assert result["runs"] == 0 and "reads params.decay" in result["problems"][0]


def test_a_recipe_that_a_commit_breaks_is_not_replaced_by_the_callers(lab):
    lab.edit("recipes/bandit.yaml", "stack", "stakc")
    broken = lab.commit()
    lab.git("checkout", "--quiet", "HEAD~")
    done = converge("compare", "bandit", "--base", "HEAD", "--head", broken)
    assert done.code == 2 and "Its recipe is invalid" in done.err


def test_the_reproduce_command_gives_the_same_verdict_from_another_checkout(lab):
    lab.git("checkout", "--quiet", "-b", "feature")
    lab.edit("learner.py", "return 1", "return 2")
    lab.refactor()
    lab.commit()
    words = shlex.split(lab.compare("bandit", "--require-coverage", exits=3)["reproduce"])
    lab.git("checkout", "--quiet", "main")
    assert lab.compare(*words[2:], exits=3)["not_executed"] == {"learner.py": [11]}


def test_the_after_commands_run_and_what_they_log_is_compared(lab):
    lab.write("score.py", "import sys\nopen(sys.argv[1], 'w').write('{\"score\": 0.5}')")
    after = ["{{ python }}", "score.py", "{{ run_dir }}/eval.json"]
    lab.recipe("bandit", after=after, after_metrics="eval.json")
    lab.commit()
    lab.edit("score.py", "0.5", "0.25")
    assert lab.compare("bandit", exits=1)["metrics"] == ["score"]


def test_python_and_pytest_compare_too(lab, monkeypatch):
    lab.write("suites/test_all.py", IMPORT + 'test_all = recipe_tests("*")')
    lab.commit()
    lab.edit("learner.py", "lr * g", "lr * g / 2")
    words = [sys.executable, "-m", "pytest", "suites", "--compare-base", "main"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1 and "changed at step 1" in done.stdout
    monkeypatch.chdir(lab.scratch)
    (comparison,) = api.compare(["bandit"], base="main", steps=3, root=lab.root)
    assert not comparison and (comparison.finding, comparison.last_step) == ("changed", 3)
    assert list(api.history("bandit", root=lab.root)["status"]) == ["fail", "fail"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--base", "nope"], "names no commit"),
        (["--head", "--help"], "names no commit"),
        (["--set", "params.lrr=1"], "Did you mean 'lr'"),
        (["--setup", "false"], "cannot be prepared"),
        (["--seed", "-1"], "Give one from 0"),
    ],
)
def test_a_bad_call_says_why(lab, words, complaint):
    lab.refactor()
    done = converge("compare", "bandit", *words)
    assert done.code == 2 and complaint in done.err


def test_a_control_needs_no_check_to_be_compared(controlled):
    controls = {"chunked": {"set": {"env.CHUNKED": 1, "max_steps": 4}}}
    controlled.recipe("bandit", controls=controls)
    controlled.commit()
    controlled.refactor()
    controlled.edit("train.py", "g * 1.0", "g * 2")
    assert found(controlled.compare("bandit", exits=1)) == ("changed", 1, "gradient")
    controlled.recipe("bandit", controls={"renamed": controls["chunked"]})
    unseen = " ".join(controlled.compare("bandit", exits=0)["unseen"])
    assert "renamed, which the base lacks" in unseen and "chunked, which only the base" in unseen


def test_a_change_cannot_shorten_its_own_comparison(lab):
    lab.edit("learner.py", "lr * g", "lr * g * (step < 5)")
    lab.recipe("bandit", compare={"steps": 2})
    assert lab.compare("bandit", exits=1)["first_step"] == 5


def test_a_removed_branch_has_run_only_if_the_base_took_it(lab):
    late, early = (f"    if step == {step}:\n        lr *= 1\n" for step in (40, 2))
    lab.edit("train.py", "    logits = update", f"{late}    lr += 0\n{early}    logits = update")
    lab.commit()
    lab.edit("train.py", late, "")
    assert "removed code that never ran" in lab.compare("bandit", exits=3)["notes"][0]
    lab.git("checkout", "train.py")
    lab.edit("train.py", early, "")
    lab.compare("bandit", "--require-coverage", exits=0)


def test_what_a_run_saves_about_its_own_code_is_no_change(lab):
    saving = """
import shutil, subprocess
shutil.copy("learner.py", run_dir)
said = {"version": "git rev-parse --short HEAD", "git_status": "git status --short"}
json.dump({k: subprocess.getoutput(v) for k, v in said.items()}, open(f"{run_dir}/run.json", "w"))
"""
    lab.write("train.py", (lab.root / "train.py").read_text() + saving)
    lab.commit()
    lab.refactor()
    lab.commit()
    lab.edit("learner.py", "average", "centre")
    assert lab.compare("bandit", "--base", "HEAD~", exits=0)["saved_files"] == 2


def test_a_folder_without_recipes_does_not_train_the_bundled_ones(lab, monkeypatch):
    monkeypatch.chdir(lab.root / "data")
    called = converge("compare")
    assert called.code == 2 and "top of your project" in called.err
