import json

import pytest

from harness.recipe.project import Project
from harness.runs.plan import plan_run

LEAST_PARAMS = {"nemo-rl": {"entrypoint": "examples/run_grpo.py", "config": "c.yaml"}}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plans a recipe of the stack at seed 7."""
    monkeypatch.delenv("CONVERGE_HOME", raising=False)
    monkeypatch.chdir(tmp_path)

    def plan(stack, settings=None, sets=(), params=None, **keys):
        block = "flags" if stack in ("miles", "slime", "trl") else "overrides"
        params = LEAST_PARAMS.get(stack, {}) | {block: settings or {}} | (params or {})
        recipe = {"stack": stack, "max_steps": 10, "params": params} | keys
        (tmp_path / "mine.yaml").write_text(json.dumps(recipe))
        project = Project(tmp_path)
        return plan_run(project.catalog.one("mine.yaml").overridden(sets), project, seed=7)

    return plan
