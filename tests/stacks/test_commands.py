import json
import shlex

import pytest

from harness.errors import RecipeError
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.stacks.spelling import dotlist_words, flag_words, hydra_words

# What each trainer must be told, by its own names. RUN stands for the run's folder.
PASSED = {
    "nemo-rl": "grpo.max_num_steps=10, grpo.seed=7, logger.log_dir=RUN/logs, "
    "logger.tensorboard_enabled=true, checkpointing.checkpoint_dir=RUN/checkpoints",
    "miles": "--num-rollout 10, --seed 7, --rollout-seed 7, --load RUN/checkpoints, "
    "--use-tensorboard",
    "skyrl": "trainer.max_training_steps=10, trainer.epochs=10, trainer.seed=7, "
    "trainer.logger=tensorboard, trainer.resume_mode=latest, trainer.ckpt_path=RUN/checkpoints",
    "verl": "trainer.total_training_steps=10, trainer.total_epochs=10, data.seed=7, "
    "actor_rollout_ref.rollout.seed=7, actor_rollout_ref.actor.fsdp_config.seed=7, "
    "trainer.resume_mode=auto, trainer.default_local_dir=RUN/checkpoints",
    "trl": "--max_steps 10, --seed 7, --data_seed 7, --logging_steps 1, "
    "--report_to tensorboard, --output_dir RUN/checkpoints",
}
PASSED["slime"] = PASSED["miles"]


def assert_passes(plan, expected):
    line = f"{shlex.join(plan.job.command)} ".replace(str(plan.run_dir), "RUN")
    assert [piece for piece in expected.split(", ") if f" {piece} " not in line] == []


@pytest.mark.parametrize("stack", PASSED)
def test_steps_seed_and_folders_are_passed(planned, stack):
    plan = planned(stack)
    assert_passes(plan, PASSED[stack])
    assert plan.metrics_path == plan.run_dir / "logs"
    assert plan.schedule.first_step == (0 if stack in ("miles", "slime") else 1)


@pytest.mark.parametrize("stack", ["miles", "slime"])
def test_save_is_passed_only_if_something_saves(planned, stack):
    assert "--save" not in planned(stack).job.command  # Megatron's parser would refuse it.
    assert_passes(planned(stack, {"save-interval": 5}), "--save RUN/checkpoints")
    assert_passes(planned(stack, {"release-train": True}), "--save RUN/checkpoints")
    with pytest.raises(RecipeError, match="The harness sets this"):
        planned(stack, {"save": "/elsewhere"})


@pytest.mark.parametrize(
    ("stack", "settings", "nodes", "expected"),
    [
        ("nemo-rl", {}, 2, "cluster.num_nodes=2, cluster.gpus_per_node=8"),
        ("nemo-rl", {"cluster": {"num_nodes": 1}}, 2, "cluster.num_nodes=1"),
        ("verl", {}, 2, "trainer.nnodes=2, trainer.n_gpus_per_node=8"),
        ("verl", {"model_engine": "megatron"}, 1, "actor_rollout_ref.actor.megatron.seed=7"),
        ("miles", {"colocate": True}, 2, "--actor-num-nodes 2, --actor-num-gpus-per-node 8"),
        ("miles", {"rollout-num-gpus": 2}, 1, "--actor-num-nodes 1, --actor-num-gpus-per-node 6"),
        ("slime", {"rollout-num-gpus": 8}, 3, "--actor-num-nodes 2, --actor-num-gpus-per-node 8"),
        (
            "skyrl",
            {"generator.inference_engine.tensor_parallel_size": 2},
            1,
            "generator.inference_engine.num_engines=4, "
            "trainer.placement.policy_num_gpus_per_node=8",
        ),
        (
            "skyrl",
            {"trainer.placement.colocate_all": False, "generator.inference_engine.num_engines": 2},
            1,
            "trainer.placement.policy_num_gpus_per_node=6, trainer.placement.ref_num_nodes=1",
        ),
        ("trl", {}, 1, "torch.distributed.run --standalone --nproc-per-node=8 -m trl.scripts.grpo"),
    ],
)
def test_gpus_follow_resources(planned, stack, settings, nodes, expected):
    assert_passes(planned(stack, settings, resources={"nodes": nodes, "gpus": 8}), expected)


@pytest.mark.parametrize(
    ("stack", "settings", "keys", "complaint"),
    [
        ("nemo-rl", {"++grpo.seed": 1}, {}, "The harness sets this"),
        ("miles", {"load": "/elsewhere"}, {}, "params.flags.load: The harness sets this"),
        ("miles", {"num_rollout": 3}, {}, "The harness sets this"),
        ("skyrl", {"trainer": {"resume_mode": "from_path"}}, {}, "The harness sets this"),
        ("verl", {"trainer.default_local_dir": "/old"}, {}, "The harness sets this"),
        ("trl", {"resume-from-checkpoint": "/old"}, {}, "The harness sets this"),
        ("verl", {"trainer.logger": ["wandb"]}, {}, "Add tensorboard"),
        ("trl", {"report_to": "none"}, {}, "Add tensorboard"),
        ("miles", {"--lr": 1}, {}, "with no --"),
        ("verl", {"a=b": 1}, {}, "Write a dotted key"),
        ("miles", {}, {"resources": {"gpus": 8}}, "rollout-num-gpus: This is required"),
        ("miles", {"rollout-num-gpus": 8}, {"resources": {"gpus": 8}}, "takes 8 of the 8 GPUs"),
        ("miles", {"rollout-num-gpus": 4}, {"resources": {"nodes": 2, "gpus": 8}}, "whole nodes"),
        ("miles", {"global-batch-size": "x", "rollout-batch-size": 8}, {}, "a whole number"),
        ("miles", {}, {"params": {"model": "../x; ls"}}, "params.model"),
        ("verl", {}, {"params": {"overides": {}}}, "Did you mean 'overrides'"),
        ("verl", {}, {"command": ["python"]}, "has its own"),
        ("trl", {}, {"resources": {"nodes": 2}}, "one node"),
    ],
)
def test_a_faulty_recipe_is_refused(planned, stack, settings, keys, complaint):
    with pytest.raises(RecipeError, match=complaint):
        planned(stack, settings, **keys)


@pytest.mark.parametrize(
    ("stack", "key", "off", "on"),
    [
        ("nemo-rl", "checkpointing.enabled", False, True),
        ("miles", "save-interval", None, 5),
        ("skyrl", "trainer.ckpt_interval", -1, 5),
        ("verl", "trainer.save_freq", -1, 5),
        ("trl", "save_steps", None, 5),
    ],
)
def test_segments_need_checkpoints(planned, stack, key, off, on):
    planned(stack, {key: off})
    planned(stack, {key: on}, segments=2)
    with pytest.raises(RecipeError, match=f"{key}: A run in 2 segments needs checkpoints"):
        planned(stack, {key: off}, segments=2)


@pytest.mark.parametrize(
    ("flags", "final"),
    [
        ({}, 9),
        ({"num-steps-per-rollout": 4}, 39),
        ({"rollout-batch-size": 8, "n-samples-per-prompt": 8, "global-batch-size": 32}, 19),
    ],
)
def test_optimizer_steps_have_their_own_axis(planned, flags, final):
    schedule = planned("miles", flags).schedule
    assert schedule.final_step("train/grad_norm") == final
    assert schedule.final_step("rollout/raw_reward") == 9


def test_set_reaches_a_key_however_the_file_spells_it(planned):
    plan = planned("verl", {"actor.lr": 1}, sets=["params.overrides.actor.lr=1e-6"])
    assert [word for word in plan.job.command if "actor.lr" in word] == ["actor.lr=1e-06"]
    plan = planned("miles", {"use-tis": True}, sets=["params.flags.use_tis=false"])
    assert not any("tis" in word for word in plan.job.command if word.startswith("--"))


def test_text_stays_text():
    values = {"a": "true", "b": "1e-6", "c": "it's [x], y\\", "d": ["1", 1, None], "e": "Qwen/7B"}
    assert hydra_words(values | {"~f": None}) == [
        "a='true'", "b='1e-6'", r"c='it\'s [x], y\\'", "d=['1',1,null]", "e=Qwen/7B", "~f",
    ]  # fmt: skip
    assert [json.loads(word[2:]) for word in dotlist_words(values)[:4]] == [*values.values()][:4]
    assert flag_words({"a": "--seed", "b": [1, 2], "c": False}, switches=False) == [
        "--a=--seed", "--b", "1", "2", "--c", "false",
    ]  # fmt: skip


def test_what_is_missing_is_named(planned, tmp_path, monkeypatch):
    def lack(**params):
        plan = planned("verl", {"data.train_files": "${oc.env:MY_DATA}/x"}, params=params)
        return plan.stack.missing_requirement(plan.recipe, plan.invocation)

    monkeypatch.setenv("VERL_DIR", str(tmp_path / "checkout"))
    assert "point VERL_DIR at one" in lack()
    (tmp_path / "checkout/verl").mkdir(parents=True)
    assert "variable MY_DATA" in lack()
    monkeypatch.setenv("MY_DATA", "/data")
    assert "'no-such-python' was not found" in lack(python=["no-such-python"])
    assert lack(python=["sh"]) is None


def test_trl_is_skipped_with_a_reason_where_it_is_absent(planned, monkeypatch):
    monkeypatch.setattr("harness.stacks.trl.find_spec", lambda name: None if name == "trl" else 1)
    plan = planned("trl")
    assert plan.stack.missing_requirement(plan.recipe, plan.invocation).endswith("pip install trl")


def test_the_async_glm_recipe_has_its_topology(tmp_path):
    project = Project(tmp_path)
    plan = plan_run(project.catalog.one("miles-glm-*"), project)
    assert_passes(
        plan,
        "train_async.py, --fully-async, --enable-mtp-training, --actor-num-gpus-per-node 4, "
        "--rollout-num-gpus 4, --rollout-num-gpus-per-engine 2, --tensor-model-parallel-size 1, "
        "--context-parallel-size 1, --sglang-speculative-algorithm EAGLE",
    )
    assert plan.schedule.final_step("train/grad_norm") == 5
