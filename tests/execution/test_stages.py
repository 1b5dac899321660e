import subprocess
import sys
from dataclasses import replace

import pytest

from harness import api
from harness.errors import RecipeError
from harness.execution import log_checks, stages
from harness.recipe.model import Recipe
from harness.recipe.project import Project
from harness.recipe.tree import TreeCopy
from harness.runs.plan import plan_run

SCORE = 'data["score"] > 0.2'
# Each launch logs ten more steps.
TRAINER = """
cd "$1" && echo train >>order && echo "Draft Loss: 1"
done=$(cat log.jsonl 2>/dev/null | wc -l)
for n in $(seq 10); do echo "{\\"step\\": $((done + n)), \\"reward\\": 1}"; done >>log.jsonl
"""


def shell(line):
    return ["sh", "-c", f'cd "$CONVERGE_RUN_DIR" && {line}']


def run(user, trainer=TRAINER, **changes):
    keys = {
        "max_steps": 10,
        "command": ["sh", "-c", trainer, "sh", "{{ run_dir }}"],
        "setup": shell("echo setup >>order"),
        "after": [shell("echo after >>order"), shell("echo '{\"score\": 0.25}' >eval.json")],
        "after_metrics": "{{ run_dir }}/eval.json",
        "checks": [SCORE],
    }
    user.recipe(**keys | changes)
    [result] = api.run(["mine"], root=user.root)
    order = user.run_dirs()[-1] / "order"
    return result, order.read_text().split() if order.exists() else []


def test_setup_and_after_run_around_the_trainer_and_the_score_is_checked(user):
    result, order = run(user)
    assert (result.status, order) == ("pass", ["setup", "train", "after"])
    assert [(check.check, check.value) for check in result.verdict.checks] == [(SCORE, 0.25)]


def test_setup_runs_in_each_segment_and_after_runs_once_at_the_end(user):
    result, order = run(user, max_steps=20, segments=3)
    assert result.status == "pass"
    assert order == ["setup", "train", "setup", "train", "setup", "after"]


@pytest.mark.parametrize(
    ("changes", "ran", "says"),
    [
        ({"setup": [["true"], shell("exit 3")]}, [], "setup command 2 (sh -c cd"),
        ({"setup": ["no-such-program"]}, [], "exited with status 127"),
        ({"setup": [["exit", "0"]]}, [], "exited with status 127"),
        ({"trainer": TRAINER + "exit 1"}, ["setup", "train"], "trainer crashed"),
        ({"trainer": TRAINER + "kill -9 $$"}, ["setup", "train"], "killed by signal 9"),
        ({"after": ["false"]}, ["setup", "train"], "after command 1 (false) exited"),
        ({"after": ["false"], "segments": 2}, ["setup", "train", "setup"], "after command 1"),
        ({"after": ["true"]}, ["setup", "train"], "wrote no eval.json"),
        ({"after": ["sleep", "60"], "timeout": "2s"}, ["setup", "train"], "timeout"),
        ({"after": shell("cp log.jsonl eval.json")}, ["setup", "train"], "Both the trainer and"),
        (
            {"max_steps": 20, "after": shell('echo \'{"score": {"20": 1}}\' >eval.json')},
            ["setup", "train"],
            "step 10",
        ),
    ],
)
def test_a_stage_that_fails_is_never_a_pass(user, changes, ran, says):
    result, order = run(user, checks=['min(data["reward"]) > 0'], **changes)
    assert (result.status, order) == ("incomplete", ran)
    assert says in " ".join(result.verdict.problems)


def test_no_shell_reads_the_words_of_a_command(user):
    words = ["$(touch ran)", "a b", "'", *"0123456789"]
    save = 'printf "%s\\n" "$@" >"$CONVERGE_RUN_DIR/words"'
    run(user, setup=["sh", "-c", save, "sh", *words])
    assert (user.run_dirs()[0] / "words").read_text().splitlines() == words


def test_on_a_copy_of_the_tree_the_commands_are_the_copys(user, tmp_path_factory):
    copy = tmp_path_factory.mktemp("trees") / "run-1" / "copy"
    copy.mkdir(parents=True)
    for tree in (user.root, copy):
        (tree / "prepare.py").write_text(f"print({tree.name!r})")
    user.recipe(command=["true"], setup=[sys.executable, "{{ recipe_dir }}/../prepare.py"])
    project = Project(user.root)
    template = replace(project.catalog.one("mine"), tree=TreeCopy(user.root, copy, project.home))
    plan = plan_run(template, project, run_dir=project.home / "1")
    printed = subprocess.check_output(stages.staged(plan, plan.job).command, text=True)
    assert printed.strip() == copy.name


def test_of_several_nodes_only_the_first_sets_up_and_finishes(user):
    user.recipe(command=["echo", "train"], setup=["echo", "setup"], after=["echo", "after"])
    project = Project(user.root)
    plan = plan_run(project.catalog.one("mine"), project)
    command = stages.staged(plan, replace(plan.job, nodes=2)).command
    env = {"PATH": user.env["PATH"], "CONVERGE_RUN_DIR": str(user.root)}
    printed = [
        subprocess.check_output(command, env=env | {"SLURM_NODEID": node}, text=True).split()
        for node in "01"
    ]
    assert printed == [["setup", "train", "after"], ["train"]]


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"setup": "python prepare.py"}, "No shell runs this"),
        ({"after": ["python a.py", "python b.py"]}, "No shell runs this"),
        ({"after_metrics": "../eval.json"}, "inside the run's own folder"),
        ({"log_checks": {"must_appear": [{"Draft Loss": None}]}}, "Put quotes around"),
        ({"log_checks": {"must_appear": [{"regex": "a|"}]}}, "matches an empty line"),
        ({"seed": 1, "baseline": {"nights": 5}}, "Nights at one fixed seed"),
    ],
)
def test_a_mistake_in_these_keys_is_refused(user, changes, says):
    user.recipe(**changes)
    with pytest.raises(RecipeError, match=says):
        Project(user.root).catalog.all()


def test_a_variable_is_passed_by_name_and_must_be_set(user, monkeypatch):
    changes = {"pass_env": ["MY_DATA"], "setup": shell('test "$MY_DATA" = abcdefgh')}
    assert "variable MY_DATA. Set it" in run(user, **changes)[0].verdict.problems[0]
    monkeypatch.setenv("MY_DATA", "abcdefgh")
    assert run(user, **changes)[0].status == "pass"


def test_a_fixed_seed_holds_unless_one_is_given(user):
    assert run(user, seed=42)[0].seed == 42
    assert api.run(["mine"], root=user.root, seed=7)[0].seed == 7


@pytest.mark.parametrize(
    ("ending", "statuses"),
    [
        ("", ["pass", "fail", "fail", "pass"]),
        ("exit 1", ["pass", "incomplete", "fail", "incomplete"]),
    ],
)
def test_log_checks_are_results_like_any_other(user, ending, statuses):
    searches = {
        "must_appear": ["Draft Loss:", "Refit"],
        "must_not_appear": [{"regex": r"^Draft.{%|Loss: \d{1}$"}, "Fake"],
    }
    result, _ = run(user, TRAINER + ending, log_checks=searches)
    assert result.status == "fail"
    assert [check.status for check in result.verdict.checks[1:]] == statuses
    assert result.verdict.checks[1].check == 'log has "Draft Loss:"'
    assert result.verdict.checks[3].message == "Line 1 of the log: Draft Loss: 1"


def test_text_is_found_through_colours_and_across_blocks(tmp_path):
    log = tmp_path / "run.log"
    log.write_bytes(b"\xff\n" * 9 + b"x" * (2**21 - 21) + b"Fake \x1b[31mWorker\x1b[0m\r\n")
    keys = {"must_not_appear": ["Fake Worker", {"regex": "Worker$"}]}
    recipe = Recipe(name="a", stack="command", log_checks=keys)
    results = log_checks.check_log(recipe, log, is_whole=True)
    assert [result.message[:7] for result in results] == ["Line 10"] * 2
    missing = log_checks.check_log(recipe, tmp_path / "gone", is_whole=True)
    assert {result.status for result in missing} == {"incomplete"}
