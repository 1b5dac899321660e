import re
from pathlib import Path

import pytest

from harness.errors import RecipeError
from harness.recipe.catalog import Catalog
from harness.recipe.project import Project
from harness.runs.plan import plan_run

BASE = """\
stack: command
max_steps: 20
timeout: 1m30s
params: {lr: 1e-3, optim: {beta: 0.9, eps: 1e-8}}
command: [train, "{{ run_dir }}", "{{ seed }}", "{{ params.lr }}"]
metrics: log.jsonl
checks:
  - mean(data["reward"], last=5) > 0.9
"""


def planned(name, *overrides):
    project = Project()
    return plan_run(project.catalog.one(name).overridden(overrides), project, seed=7)


def test_a_recipe_is_named_after_its_file_and_rendered_for_its_run(write):
    write("mine.yaml", BASE)
    plan = planned("mine")
    assert plan.job.command == ["train", str(plan.run_dir), "7", "0.001"]
    assert (plan.recipe.params["lr"], plan.recipe.timeout) == (0.001, 90)
    assert not plan.run_dir.exists()


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BASE.replace("\n", "\r\n").encode(),
        BASE.encode("utf-16"),
        "# My recipe\n\n---\n" + BASE.replace("\n", "  \n\n"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(write, saved):
    write("clean.yaml", BASE)
    write("saved.YML", saved)
    clean, other = (Project().catalog.one(name).outline for name in ("clean", "saved"))
    assert other.model_dump(exclude={"name"}) == clean.model_dump(exclude={"name"})


def test_a_matrix_gives_a_recipe_for_each_row_with_its_types_kept(write):
    head = 'name: "m-{{ n }}g"\nmatrix: [{n: 4}, {n: 8}]\nresources: {gpus: "{{ n }}"}\n'
    write("m.yaml", head + BASE)
    found = {t.name: t.outline.resources.gpus for t in Project().catalog.select(["m-*"])}
    assert found == {"m-4g": 4, "m-8g": 8}
    assert planned("recipes/m.yaml::m-8g").recipe.name == "m-8g"


def test_extends_merges_mappings_and_replaces_lists(write):
    write("base.yaml", "name: base\n" + BASE)
    write("sub/child.yaml", "extends: ../base.yaml\nparams: {optim: {beta: 0.5}}\nchecks: []")
    child = planned("child").recipe
    assert child.params == {"lr": 0.001, "optim": {"beta": 0.5, "eps": 1e-8}}
    assert child.checks == []


def test_a_file_that_is_only_a_base_is_no_recipe(write):
    write("_hidden.yaml", BASE)
    write("partial.yaml", BASE.replace("stack: command\n", ""))
    write("child.yaml", "extends: partial.yaml\nstack: command")
    assert [template.name for template in Project().catalog.all()] == ["child"]


def test_values_refer_to_each_other_in_any_order_and_follow_overrides(write):
    params = 'params: {a: "{{ params.items * 2 }}", items: "{{ max_steps // 2 }}", lr: 1}\n'
    write("mine.yaml", re.sub("params: .*\n", params, BASE))
    assert planned("mine", "max_steps=50").recipe.params["a"] == 50


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-6", 1e-6),
        ("0", 0),
        ("true", True),
        ("null", None),
        ("no", "no"),
        ("'3'", "3"),
        ("a: b #c", "a: b #c"),
        ("{{ 7 * 7 }}", "{{ 7 * 7 }}"),
        ("x=$(id); y", "x=$(id); y"),
    ],
)
def test_set_takes_a_scalar_and_never_a_template(write, text, value):
    write("mine.yaml", BASE.replace('"{{ params.lr }}"', '"--lr={{ params.lr }}"'))
    plan = planned("mine", f"params.lr={text}")
    assert (plan.recipe.params["lr"], type(plan.recipe.params["lr"])) == (value, type(value))
    assert plan.job.command[-1] == f"--lr={value}"


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("params.lrr=1", "Did you mean 'lr'?"),
        ("params.optim.bta=1", "Did you mean 'beta'?"),
        ("lr=1", "Did you mean 'params.lr'?"),
        ("max_step=1", "Did you mean 'max_steps'?"),
        ("resources.gpu=1", "Did you mean 'gpus'?"),
        ("max_steps=soon", "valid integer"),
        ("max_steps.x=1", "one value"),
        ("params.lr", "key=value"),
    ],
)
def test_a_bad_override_is_refused(write, override, says):
    write("mine.yaml", BASE)
    with pytest.raises(RecipeError, match=re.escape(says)) as refusal:
        planned("mine", override)
    assert override in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("max_steps", "Max_Steps", "Max_Steps: No such key. Did you mean 'max_steps'?"),
        ("stack: command", "stack: comand", "stack: No stack is called 'comand'. Did you mean"),
        ("1m30s", "soon", "timeout: 'soon' is no length of time"),
        ("params.lr }}", "params.rl }}", "command.3: In '{{ params.rl }}'"),
        ("{{ seed }}", "{{ seed.__class__ }}", "command.2: "),
        ("{{ seed }}", "{{ 9 ** 99999999 }}", "too large"),
        (
            "max_steps: 20",
            'max_steps: "{{ max_steps }}"',
            "max_steps: This value depends on itself",
        ),
        ("max_steps: 20", "max_steps: {{ n }}", "Put quotes around"),
        ("max_steps: 20", "max_steps: 20\nmax_steps: 30", "duplicate key"),
        ("max_steps: 20", "max_steps: 4", "checks.0: Invalid check"),
        ("stack: command", "My recipe\nstack: command", "start its line with #"),
        ("metrics: log.jsonl", "metrics: ../log.jsonl", "metrics: This lies outside"),
        ("command: [train,", "command: train #", "command: No shell runs this"),
        ("stack: command", "extends: mine.yaml", "extends: "),
        ("stack: command", "stack: command\nmatrix: [{a: 1}, {a: 2}]", "matrix variable"),
    ],
)
def test_an_error_names_the_file_and_the_key(write, old, new, says):
    write("mine.yaml", BASE.replace(old, new))
    with pytest.raises(RecipeError, match=re.escape(says)) as refusal:
        planned("mine")
    assert str(refusal.value).startswith("recipes/mine.yaml: ")


def test_an_inherited_fault_is_laid_at_the_base(write):
    write("_base.yaml", BASE.replace("1m30s", "soon"))
    write("child.yaml", "extends: _base.yaml")
    with pytest.raises(
        RecipeError, match=r"^recipes/_base.yaml \(extended by recipes/child.yaml\)"
    ):
        planned("child")


def test_aliases_that_multiply_are_refused(write):
    levels = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12))
    write("mine.yaml", "a0: &a0 [x]\n" + levels)
    with pytest.raises(RecipeError, match="expands to over"):
        planned("mine")


def test_a_broken_file_blocks_a_suite_but_not_a_named_recipe(write):
    write("good.yaml", BASE + "suites: [nightly]")
    write("broken.yaml", "suites: [nightly\n")
    assert planned("good").recipe.name == "good"
    with pytest.raises(RecipeError, match=r"broken\.yaml"):
        Project().catalog.select([], "nightly")


@pytest.mark.parametrize(
    ("selectors", "suite", "says"), [(["mien"], None, "'mine'"), ([], "nihgtly", "'nightly'")]
)
def test_selecting_nothing_is_an_error(write, selectors, suite, says):
    write("mine.yaml", BASE + "suites: [nightly]")
    with pytest.raises(RecipeError, match=says):
        Project().catalog.select(selectors, suite)


def test_every_bundled_recipe_is_valid_and_gates_on_something(tmp_path):
    project = Project(tmp_path)
    for template in project.catalog.all():
        assert plan_run(template, project).recipe.check_texts(advisory=False), template.name


def test_the_four_clevr_recipes_come_from_one_template():
    found = Catalog(Path(__file__).parents[2]).select(["vlm_grpo-*"])
    assert {template.name.partition("clevr-")[2] for template in found} == {
        "1n4g-dtensor2tp1.v1",
        "1n8g-dtensor2tp1.v1",
        "1n4g-megatrontp1.v1",
        "1n8g-megatrontp2.v1",
    }
    assert len({template.path for template in found}) == 1
