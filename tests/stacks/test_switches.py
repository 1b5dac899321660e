"""What each stack changes to make a run short and repeatable, and how a segment resumes."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.folder import create_folder
from harness.runs.plan import plan_run
from harness.stacks.base import switches_of
from harness.stacks.rewind import rewind


def switches(plan):
    return switches_of(plan.stack, plan.recipe)


def switched(plan, overrides):
    more = (Override.of(key, value) for key, value in overrides.items())
    template = replace(plan.template, overrides=(*plan.template.overrides, *more))
    return plan_run(template, Project(plan.template.path.parent), plan.seed)


def line_of(plan):
    return f"{' '.join(plan.job.command)} "


@pytest.mark.parametrize(
    ("stack", "settings", "expected"),
    [
        ("trl", {}, "--full_determinism true"),
        ("trl", {"full-determinism": False}, "--full_determinism false"),
        ("slime", {}, "--deterministic-mode --sglang-enable-deterministic-inference"),
        ("verl", {}, "++actor_rollout_ref.actor.fsdp_config.full_determinism=true"),
        ("verl", {}, "++critic.fsdp.seed='${actor_rollout_ref.rollout.seed}'"),
        (
            "verl",
            {"actor_rollout_ref.rollout.name": "sglang"},
            "sglang.random_seed='${actor_rollout_ref.rollout.seed}'",
        ),
    ],
)
def test_repeatable_reaches_the_command(planned, stack, settings, expected):
    plan = planned(stack, settings)
    assert f"{expected} " in line_of(switched(plan, switches(plan).repeatable))


@pytest.mark.parametrize("stack", ["nemo-rl", "miles", "slime", "skyrl", "verl"])
def test_repeatable_kernels_reach_the_workers_unless_the_recipe_chose(planned, stack):
    plan = planned(stack, env={"NCCL_ALGO": "Tree"})
    env = switched(plan, switches(plan).repeatable).job.env
    of_workers = json.loads(env["RAY_JOB_CONFIG_JSON_ENV_VAR"])["runtime_env"]["env_vars"]
    assert (of_workers["NCCL_ALGO"], of_workers["CUBLAS_WORKSPACE_CONFIG"]) == ("Tree", ":4096:8")


BATCHES = {"rollout-batch-size": 8, "n-samples-per-prompt": 5, "global-batch-size": 16}


@pytest.mark.parametrize(
    ("stack", "settings", "expected"),
    [
        ("trl", {}, ['wrapper.py {"stop_after": 3} -m trl.scripts.grpo', "--max_steps 10"]),
        ("slime", BATCHES, ["--num-rollout 3", "--lr-decay-iters 25"]),
        ("miles", {"lr_decay_iters": 99}, ["--num-rollout 3", "--lr-decay-iters 99"]),
        ("verl", {"actor_rollout_ref.actor.optim.lr_warmup_steps": 5}, ["training_steps=3"]),
        ("skyrl", {}, ["trainer.max_training_steps=3"]),
    ],
)
def test_stopping_early_leaves_the_schedules(planned, stack, settings, expected):
    plan = planned(stack, settings)
    short = switched(plan, switches(plan).stop_after(3))
    assert [piece for piece in expected if f"{piece} " not in line_of(short)] == []
    assert short.schedule.max_steps == 3


@pytest.mark.parametrize(
    ("stack", "settings"),
    [
        ("verl", {"actor_rollout_ref.actor.optim.lr_warmup_steps_ratio": 0.1}),
        ("verl", {"critic.optim.lr_scheduler_type": "cosine"}),
        ("skyrl", {"trainer.policy.optimizer_config.scheduler": "cosine"}),
        ("miles", {"weight-decay-incr-style": "linear"}),
        ("nemo-rl", {}),
    ],
)
def test_a_schedule_that_would_shrink_is_not_hidden(planned, stack, settings):
    assert switches(planned(stack, settings)).stop_after is None


def test_slime_replays_the_files_that_it_recorded(planned):
    plan, folder = planned("slime"), Path("/runs/{a}")
    for flag, switch in {"save": switches(plan).record, "load": switches(plan).replay}.items():
        command = switched(plan, switch(folder)).job.command
        template = command[command.index(f"--{flag}-debug-rollout-data") + 1]
        assert template.format(rollout_id=2) == "/runs/{a}/rollout_2.pt"


@pytest.mark.parametrize(("use_v1", "role"), [(True, "rollout_tq"), (False, "rollout")])
def test_verl_caches_rollouts_for_the_trainer_in_use(planned, use_v1, role):
    plan = planned("verl", {"trainer.use_v1": use_v1}, max_steps=3)
    line = line_of(switched(plan, switches(plan).record(Path("/saved"))))
    assert f"skip.{role}.dump_dir=/saved skip.{role}.steps=[1,2,3] " in line


def test_the_seed_reaches_sglang_under_nemo_rl(planned, tmp_path):
    key = "++policy.generation.sglang_cfg.random_seed=7"
    (tmp_path / "vllm.yaml").write_text("policy: {generation: {backend: vllm}}")
    (tmp_path / "sglang.yaml").write_text("policy: {generation: {backend: sglang}}")
    for parents, is_passed in {"[vllm.yaml, sglang.yaml]": True, "vllm.yaml": False}.items():
        (tmp_path / "c.yaml").write_text(f"defaults: {parents}")
        assert (key in planned("nemo-rl").job.command) == is_passed
    (tmp_path / "c.yaml").write_text("defaults: c.yaml")
    assert key not in planned("nemo-rl").job.command


def test_the_checkout_is_found_from_the_projects_folder(planned, tmp_path, monkeypatch):
    template = planned("verl").template
    monkeypatch.chdir("/")
    monkeypatch.setenv("VERL_DIR", "third_party/verl")
    assert plan_run(template, Project(tmp_path)).job.cwd == tmp_path / "third_party/verl"


def log_steps(folder, tag, steps):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder))
    for step in steps:
        writer.add_event(Event(step=step, summary={"value": [{"tag": tag, "simple_value": 1}]}))
    writer.close()


@pytest.mark.parametrize(
    ("stack", "settings", "weights", "pointer"),
    [
        ("verl", {"trainer.save_freq": 2}, "global_step_{}/actor", "latest_checkpointed_iteration"),
        ("skyrl", {}, "global_step_{}/policy", "latest_ckpt_global_step"),
        ("nemo-rl", {}, "step_{}/policy", None),
    ],
)
def test_a_step_that_was_saved_but_not_logged_is_redone(
    planned, tmp_path, stack, settings, weights, pointer
):
    pytest.importorskip("tensorboard")
    (tmp_path / "train.py").write_text("print('trained')")
    params = {"python": [sys.executable], "entrypoint": "train.py"}
    plan = planned(stack, settings, params=params, segments=2)
    create_folder(plan)
    checkpoints = plan.run_dir / "checkpoints"
    for step in (2, 4, 10):
        (checkpoints / weights.format(step)).mkdir(parents=True)
    if pointer:
        (checkpoints / f"{pointer}.txt").write_text("10")
    log_steps(plan.metrics_path / "exp_001", plan.schedule.progress, range(1, 10))
    log_steps(plan.metrics_path / "exp_002", "validation/accuracy", [10])

    done = subprocess.run(plan.job.command, capture_output=True, text=True)
    assert done.stdout.endswith("Resuming from step 4.\ntrained\n"), shlex.join(done.args)
    assert [(checkpoints / weights.format(step)).exists() for step in (4, 10)] == [True, False]
    assert not pointer or (checkpoints / f"{pointer}.txt").read_text() == "4"
    assert rewind(checkpoints, plan.metrics_path, plan.schedule.progress) is None


def test_the_only_checkpoint_is_never_dropped(tmp_path):
    pytest.importorskip("tensorboard")
    (tmp_path / "global_step_2").mkdir()  # whose weights verl has deleted
    (tmp_path / "global_step_4/actor").mkdir(parents=True)
    log_steps(tmp_path / "logs", "reward", [1, 2, 3])
    assert "Keep two or more" in rewind(tmp_path, tmp_path / "logs", "reward")
    assert (tmp_path / "global_step_4/actor").exists()
