from pathlib import Path

import pytest

from harness.recipe.project import Project
from harness.tools.lint import lint_recipe
from harness.tools.lint.fixing import fix_recipes

HEAD = (
    "# Mine, with ünïcödé 🙂\nstack:   command\ncommand: [t]\nmetrics: m\nmax_steps: 40  # short\n"
)
LAST, WINDOW = 'data["reward"][40] > 0.5', 'mean(data["reward"], last=10) > 0.5'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recipes").mkdir()

    def write(name, text):
        (path := Path("recipes", name)).write_bytes(text.encode())
        return path

    return write


def fix(*selectors):
    project = Project()
    return fix_recipes(project.catalog.select(selectors), project)


def findings():
    project = Project()
    return [found for recipe in project.catalog.all() for found in lint_recipe(recipe, project)]


@pytest.mark.parametrize(
    "layout",
    [
        "checks:\n  # why\n  - CHECK   # noisy\n\n# end",
        "checks:  ['max(data[\"é🙂\"]) < 9',\t'CHECK'] \n",
        "checks:\n- check: >-\n    CHECK\n  advisory: false\n",
        "checks:\n  - |\n    CHECK\nowners: [a]\n",
    ],
)
@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_the_check_changes(write, layout, save):
    path = write("mine.yaml", save(HEAD + layout.replace("CHECK", LAST)))
    path.chmod(0o664)
    assert [made.obstacle for made in fix()] == [None]
    assert path.read_bytes().decode() == save(HEAD + layout.replace("CHECK", WINDOW))
    assert (path.stat().st_mode & 0o777, findings(), fix()) == (0o664, [], [])


def test_escaped_quotes_and_an_unexpanded_variable_are_fixed(write):
    path = write("mine.yaml", HEAD + r'checks: ["data[\"reward\"][\"$MAX_STEPS\"] > 0.5"]')
    fix()
    assert path.read_text().endswith(r'["mean(data[\"reward\"], last=10) > 0.5"]')


@pytest.mark.parametrize(
    "check",
    ['max(data["reward"]) > 0.5', 'data["reward"][400] > 0.5', 'data["reward"][20] > 0.5'],
)
def test_what_needs_a_decision_is_left(write, check):
    path = write("mine.yaml", text := f"{HEAD}checks: ['{check}']")
    assert (fix(), path.read_text()) == ([], text)
    assert findings()[0].fix is None


def test_a_shared_check_is_fixed_where_it_is_written_if_that_suits_every_recipe(write):
    shared = write("_suites.yaml", "'*':\n  checks:\n    - data[\"reward\"][MAX_STEPS] > 0.5\n")
    write("a.yaml", HEAD)
    write("b.yaml", HEAD.replace("40", "8"))
    assert "need different changes" in fix("a")[0].obstacle
    write("b.yaml", "extends: a.yaml")
    fix("a")
    assert WINDOW in shared.read_text()


@pytest.mark.parametrize(
    "keys",
    [
        "checks: ['data[\"reward\"][{{ max_steps }}] > 0.5']",
        f"description: &a '{LAST}'\nchecks: [*a]",
    ],
)
def test_a_template_or_an_alias_is_not_touched(write, keys):
    path = write("mine.yaml", HEAD + keys)
    assert "template or an alias" in fix()[0].obstacle
    assert path.read_text() == HEAD + keys


@pytest.mark.parametrize(
    ("keys", "rules"),
    [
        (f"checks: [{{check: '{LAST}', waive: {{single-step: It is exact.}}}}]", []),
        (f"checks: ['{LAST}']\nwaive: {{single-step: It is exact.}}", []),
        (f"checks: [{{check: '{WINDOW}', waive: {{single-step: Old.}}}}]", ["unused-waiver"]),
        (f"checks: ['{WINDOW}']\nwaive: {{single-stp: Why.}}", ["invalid"]),
        ("checks: ['data[']\nwaive: {invalid: Why.}", ["invalid", "invalid"]),
        ("waive: {no-gate: It is only watched.}", []),
    ],
)
def test_a_waiver_covers_its_rule_and_nothing_else(write, keys, rules):
    write("mine.yaml", HEAD + keys)
    assert [found.rule for found in findings()] == rules
    assert fix() == []
