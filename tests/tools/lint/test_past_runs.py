from harness.recipe.project import Project
from harness.runs.folder import read_folder
from harness.runs.store import open_store
from harness.tools.lint import lint_recipe

MISSPELT = 'mean(data["rewards"], last=5) > 0.9'


def test_the_command_and_its_exit_statuses(user):
    user.recipe()
    assert user.converge("lint").stdout == "No findings in 1 recipe.\n"
    assert not (user.root / ".converge").exists()
    user.recipe(checks=['data["reward"]["100"] > 0.9'])
    assert 'use: mean(data["reward"], last=5) > 0.9' in user.converge("lint", exits=1).stdout
    user.recipe(checks=["reward > 0.9"])
    assert [finding["rule"] for finding in user.json("lint", exits=2)] == ["invalid"]


def test_rules_on_past_runs(user, monkeypatch):
    for name in ("CONVERGE_HOME", "CONVERGE_STORE"):
        monkeypatch.delenv(name, raising=False)
    user.recipe(checks=[MISSPELT])
    user.converge("run", exits=3)
    record, history = read_folder(*user.run_dirs())
    store = open_store(Project(user.root))

    def lint(**changes):
        user.recipe(**changes)
        project = Project(user.root)
        return [
            (f.rule, f.instead) for f in lint_recipe(project.catalog.one("mine"), project, store)
        ]

    def rewrite_run(steps=20, **changes):
        kept = {name: dict(list(series.items())[:steps]) for name, series in history.items()}
        store.save(record.model_copy(update=changes), type(history)(kept))

    assert lint() == []
    assert lint(checks=[MISSPELT]) == [("unlogged-metric", MISSPELT.replace("rewards", "reward"))]

    rewrite_run(seconds=600)
    assert lint(timeout="11m") == []
    assert lint(timeout="9m") == [("short-timeout", "timeout: 15m")]
    assert lint(timeout="6m", segments=2) == []
    assert lint(timeout="4m", segments=2) == [("short-timeout", "timeout: 8m")]
    assert lint(timeout="11m", max_steps=40) == [("short-timeout", "timeout: 30m")]
    assert lint(timeout="6m", max_steps=10) == []

    # It ran out of time half way. That shows its pace, but not what it would have logged.
    rewrite_run(steps=10, seconds=600, whole=False)
    assert lint(timeout="10m", checks=[MISSPELT]) == [("short-timeout", "timeout: 30m")]
    # It crashed with time to spare.
    rewrite_run(steps=1, seconds=300, whole=False)
    assert lint(timeout="10m") == []
    # Something else was trained, by --set.
    rewrite_run(seconds=600, overrides=["params.lr=1"], fingerprint="other")
    assert lint(timeout="1m", checks=[MISSPELT]) == []
