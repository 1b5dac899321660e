"""The stacks' commands, really started: against stand-ins, against TRL, and on Ray."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from harness.recipe.project import Project
from harness.runs.folder import create_folder
from harness.runs.plan import plan_run
from harness.stacks.trl_resume import newest_checkpoint

# Logs as slime does: from step 0, with two optimizer steps to a rollout.
STAND_IN = """
import json, os, sys
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

json.dump(sys.argv[1:], open("arguments.json", "w"))
writer = EventFileWriter(os.environ["TENSORBOARD_DIR"])
for tag, steps in {"rollout/raw_reward": 10, "train/grad_norm": 20}.items():
    for step in range(steps):
        value = {"tag": tag, "simple_value": step}
        writer.add_event(Event(wall_time=1, step=step, summary={"value": [value]}))
writer.close()
"""
MODEL_FILES = {
    "miles": {
        "miles/utils/external_utils/model_args_utils.py": "import sys\n"
        "assert sys.argv[1] == 'tiny'\nprint('--layers 2 --freq [0]*1')"
    },
    "slime": {"scripts/models/tiny.sh": "MODEL_ARGS=(--layers 2 --freq '[0]*1')"},
}


def launch(plan, *more):
    if not plan.run_dir.exists():
        create_folder(plan)
    return subprocess.run(
        [*plan.job.command, *more],
        cwd=plan.job.cwd,
        env=os.environ | plan.job.env,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("stack", MODEL_FILES)
def test_model_flags_come_from_the_checkout(planned, tmp_path, stack):
    pytest.importorskip("tensorboard")
    for name, text in {"train.py": STAND_IN, **MODEL_FILES[stack]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    flags = {"stop": "$(touch ran) *", "num-steps-per-rollout": 2}
    plan = planned(stack, flags, params={"model": "tiny", "python": [sys.executable, "-u"]})
    assert launch(plan).returncode == 0
    arguments = json.loads((tmp_path / "arguments.json").read_text())
    assert arguments[:6] == ["--layers", "2", "--freq", "[0]*1", "--stop", "$(touch ran) *"]
    assert not (tmp_path / "ran").exists()
    history = plan.source.read()
    assert plan.schedule.shortfall(history) is None
    assert max(history["train/grad_norm"]) == plan.schedule.final_step("train/grad_norm")

    (tmp_path / "arguments.json").unlink()
    assert launch(planned(stack, params={"model": "absent"})).returncode != 0
    assert not (tmp_path / "arguments.json").exists()


def test_a_half_saved_checkpoint_is_passed_over(tmp_path):
    assert newest_checkpoint(tmp_path / "absent") is None
    states = {9: '{"global_step": 9}', 10: '{"global_step": 10}', 11: '{"global_', 12: None}
    for step, state in states.items():
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        if state:
            (folder / "trainer_state.json").write_text(state)
    assert newest_checkpoint(tmp_path) == tmp_path / "checkpoint-10"


@pytest.mark.skipif(not find_spec("trl"), reason="trl is absent")
def test_trl_resumes_when_its_command_is_run_again(tmp_path, monkeypatch):
    monkeypatch.delenv("CONVERGE_HOME", raising=False)
    project = Project(tmp_path)
    changes = ["max_steps=20", "params.flags.save_steps=3", "params.flags.save_total_limit=null"]
    changes.append("params.flags.per_device_train_batch_size=16")
    plan = plan_run(project.catalog.one("trl-cpu").overridden(changes), project, seed=1)
    assert launch(plan, "--max_steps", "5").returncode == 0
    # As if it had been killed while it saved step 5.
    (plan.run_dir / "checkpoints/checkpoint-5/trainer_state.json").unlink()
    before = plan.source.read()
    assert plan.schedule.shortfall(before)

    assert launch(plan).returncode == 0
    after = plan.source.read()
    assert list(after["train/reward"]) == list(range(1, 21))
    # No two launches take the same time over a step.
    kept = before["train/step_time"].items() & after["train/step_time"].items()
    assert sorted(step for step, _ in kept) == [1, 2, 3]


WORKER_PROBE = """
import os
from harness.trainer.cluster.local_ray import local_ray

# Workers of a cluster that was already up would not have inherited these.
for name in ("TENSORBOARD_DIR", "FROM_RECIPE"):
    del os.environ[name]
with local_ray(gpus=0):
    import ray

    read = ray.remote(num_cpus=0)(lambda: [os.getenv("TENSORBOARD_DIR"), os.getenv("FROM_RECIPE")])
    print(*ray.get(read.remote()))
"""


@pytest.mark.skipif(not find_spec("ray"), reason="ray is absent")
def test_the_environment_reaches_ray_workers(planned):
    plan = planned("skyrl", env={"FROM_RECIPE": "yes"})
    probe = [sys.executable, "-c", WORKER_PROBE]
    done = subprocess.run(probe, env=os.environ | plan.job.env, capture_output=True, text=True)
    assert f"{plan.metrics_path} yes" in done.stdout, done.stderr
