import re

import pytest

from harness.errors import RecipeError
from harness.recipe.project import Project
from harness.runs.plan import plan_run

SHARED = """\
"*":
  stack: command
  command: [train]
  metrics: log.jsonl
  timeout: 1h
nightly*:
  timeout: 2h
  env: {A: a, B: b}
  owners: [infra]
  checks:
    - max(data["kl"]) < 1
  log_checks: {must_not_appear: [Traceback]}
"""


def recipe(selector):
    return Project().catalog.one(selector).outline


def test_a_suite_gives_defaults_and_adds_checks(write):
    write("_suites.yaml", SHARED)
    write("other.yaml", "suites: [release]")
    write("a/in.yaml", "suites: [nightly_gb200]\nenv: {B: c}\nchecks: ['min(data[\"r\"]) > 0']")
    member, other = recipe("in"), recipe("other")
    assert (member.timeout, member.env, member.owners) == (7200, {"A": "a", "B": "c"}, ["infra"])
    assert member.check_texts(advisory=False) == ['min(data["r"]) > 0', 'max(data["kl"]) < 1']
    assert member.log_checks.must_not_appear[0].text == "Traceback"
    assert (other.timeout, other.checks) == (3600, [])
    assert recipe("recipes/a/in.yaml") == member


def test_a_recipe_cannot_drop_a_shared_check_but_can_restate_it(write):
    write("_suites.yaml", SHARED)
    write("none.yaml", "suites: [nightly]\nchecks: []\nlog_checks:")
    write(
        "soft.yaml", "suites: [nightly]\nchecks: [{check: 'max(data[\"kl\"]) < 1', advisory: true}]"
    )
    assert [check.advisory for check in recipe("none").checks] == [False]
    assert recipe("none").log_checks.must_not_appear
    assert [check.advisory for check in recipe("soft").checks] == [True]


def test_a_file_in_a_subfolder_serves_that_folder_and_rows_have_their_own_suites(write):
    write("_suites.yaml", SHARED)
    write("team/_suites.yml", "nightly: {timeout: 3h}")
    rows = 'name: "{{ suite }}"\nsuites: ["{{ suite }}"]\nmatrix: [{suite: nightly}, {suite: pr}]'
    write("team/rows.yaml", rows)
    write("top.yaml", "suites: [nightly]")
    assert [recipe(name).timeout / 3600 for name in ("nightly", "pr", "top")] == [3, 1, 2]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("nightly*", "nihgtly", "_suites.yaml: No recipe is in the suite 'nihgtly'. Did you mean"),
        ("timeout: 2h", "timeot: 2h", "_suites.yaml (for recipes/in.yaml): nightly*.timeot: No"),
        ("< 1", "<", "_suites.yaml (for recipes/in.yaml): nightly*.checks.0: "),
        ("timeout: 2h", "name: x", "nightly*.name: Only a recipe's own file"),
        ("[infra]", "infra", "write it as a list"),
        ('"*":', 'checks: []\n"*":', "checks: Give each suite its keys"),
    ],
)
def test_a_fault_in_the_shared_file_is_laid_there(write, old, new, says):
    write("_suites.yaml", SHARED.replace(old, new))
    write("in.yaml", "suites: [nightly]\nchecks: ['min(data[\"r\"]) > 0']")
    project = Project()
    for selector in ("in", "recipes/in.yaml"):
        with pytest.raises(RecipeError, match=re.escape(says)):
            plan_run(project.catalog.one(selector), project)
