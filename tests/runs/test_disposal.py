"""Checkpoints go once a run has passed, and no sooner."""

import pytest

from harness.errors import RecipeError
from harness.execution.session import Session, make_launcher, run_all
from harness.recipe.project import Project
from harness.runs.plan import plan_run

# It resumes from its checkpoint, and links to weights that are not its own.
TRAINER = """
steps, saved = int(os.environ["STEPS"]), run_dir / "ckpt" / "step"
done = int(saved.read_text()) if saved.exists() else 0
for folder in ("ckpt", "ckpt-logs"):
    (run_dir / folder).mkdir(exist_ok=True)
with (run_dir / "ckpt-logs" / "log.jsonl").open("a") as log:
    for step in range(done + 1, steps + 1):
        print(json.dumps({"step": step, "reward": 1, "time": time.time()}), file=log)
saved.write_text(str(steps))
if not done:
    (run_dir / "base").symlink_to(pathlib.Path("shared").resolve())
"""
KEYS = {
    "max_steps": 4,
    "env": {"STEPS": "{{ max_steps }}"},
    "metrics": "ckpt-logs/log.jsonl",
    "checkpoints": ["ckpt*", "base/*", "*.log"],
    "controls": {"resumed": {"stop": {"max_steps": 2}}},
    "checks": ['min(data["reward"]) > 0', 'matches_control(data["reward"], "resumed")'],
}


@pytest.mark.parametrize(
    ("changes", "status", "left"),
    [
        ({}, "pass", 0),
        ({"keep_checkpoints": True}, "pass", 2),
        ({"checks": ['min(data["reward"]) > 5']}, "fail", 1),
    ],
)
def test_only_a_run_that_passed_loses_its_checkpoints(user, changes, status, left):
    weights = user.root / "shared" / "weights"
    weights.parent.mkdir()
    weights.touch()
    user.script(TRAINER, **KEYS | changes)
    project = Project(user.root)
    plan = plan_run(project.catalog.one("mine"), project)
    (outcome,) = run_all(Session(project, make_launcher(project, None)), [plan])
    assert outcome.record.status == status
    assert sum((folder / "ckpt").exists() for folder in user.run_dirs()) == left
    assert weights.exists() and plan.metrics_path.exists() and plan.job.log.exists()


@pytest.mark.parametrize("glob", ["../other", "/data/ckpt", ".", "**", ""])
def test_a_glob_cannot_reach_beyond_the_run_folder(user, glob):
    user.recipe(checkpoints=[glob])
    project = Project(user.root)
    with pytest.raises(RecipeError, match="Give a path from the run folder"):
        plan_run(project.catalog.one("mine"), project)
