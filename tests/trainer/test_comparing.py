"""What a comparison of two runs relies on: early stops, replayed rollouts and checksums."""

import json
import shutil

import pytest

from check_metrics.errors import ConvergeError
from harness.recipe.model import Recipe
from harness.recipe.overrides import Override
from harness.stacks.builtin import BuiltinStack
from harness.trainer.requirements import missing_requirement

STAGES = ("data", "rollout", "reward", "advantage", "loss", "gradient", "update")
UNSEEDED = {"sampler": "custom_parts.UnseededSampler"}
EVALUATED = {"every": 2, "problems": 8}
VISION = {"model": {"name": "toy-qwen2.5-vl"}, "parts": UNSEEDED | {"task": "clevr"}}


def test_a_stopped_run_is_the_start_of_the_whole_one_and_can_be_resumed(make_config, run):
    settings = {
        "max_steps": 5,
        "parts": {"schedule": "custom_parts.linear_decay"},
        "eval": EVALUATED,
        "checkpoint": {"every": 100},
    }
    whole = run(make_config(**settings))
    stopped = make_config(stop_after=3, **settings)
    assert run(stopped) == whole[:4]
    assert (stopped.run_dir / "checkpoint.pt").exists()
    assert run(stopped.model_copy(update={"stop_after": 9})) == whole


@pytest.mark.parametrize(
    "changes",
    [
        {"parts": UNSEEDED | {"filter": "mixed"}},
        VISION,
        {"parts": UNSEEDED, "policies": {"a": {}, "b": {"seed": 9}}},
    ],
)
def test_a_replay_repeats_a_run_that_no_seed_would(make_config, run, tmp_path, changes):
    def rows(**rollout):
        return run(make_config(max_steps=2, eval=EVALUATED, rollout=rollout, **changes))

    recorded = rows(record=tmp_path)
    assert rows() != recorded
    assert rows(replay=tmp_path) == recorded
    assert rows(replay=tmp_path, actors=1, max_staleness=1) == recorded


@pytest.fixture(scope="module")
def recording(make_config, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    return folder, run(make_config(max_steps=2, rollout={"record": folder}, **VISION))


def test_recording_again_keeps_what_is_there_and_adds_the_rest(
    make_config, run, recording, tmp_path
):
    folder = shutil.copytree(recording[0], tmp_path / "copy")
    longer = run(make_config(rollout={"record": folder}, **VISION))
    assert longer[:2] == recording[1]
    assert run(make_config(rollout={"replay": folder}, **VISION)) == longer
    with pytest.raises(ConvergeError, match=r"already holds the rollouts of .* at seed 7"):
        run(make_config(seed=8, rollout={"record": folder}, **VISION))


def test_a_replay_scores_with_its_own_code_and_shows_other_data(make_config, run, recording):
    folder, recorded = recording
    rescored = VISION | {"parts": VISION["parts"] | {"reward": "custom_parts.always_right"}}
    first, _ = run(make_config(max_steps=2, rollout={"replay": folder}, **rescored))
    assert first["rollout/raw_reward"] == 1 != recorded[0]["rollout/raw_reward"]
    assert first["checksum/rollout"] == recorded[0]["checksum/rollout"]

    first, _ = run(make_config(seed=8, max_steps=2, rollout={"replay": folder}, **VISION))
    moved = [key for key in first if first[key] != recorded[0][key]]
    assert moved == ["checksum/data", "checksum/rollout"]


def first_completion(**changes):
    return lambda stored: stored["rounds"][0][0]["completions"][0].update(changes)


@pytest.mark.parametrize(
    ("damage", "changes", "message"),
    [
        (None, {"max_steps": 3}, r"ran out: there is no .*step-3\.json"),
        (None, {"rollout": {"prompts": 5}}, "holds 4 prompts in a round, and this run draws 5"),
        (
            None,
            {"rollout": {"prompts": 5, "prompts_per_round": 4}},
            "ran out: this run needs round 2",
        ),
        (lambda stored: stored.update(format_version=2), {}, "has format version 2"),
        (lambda stored: stored["rounds"][0][0].update(picture="../x.png"), {}, "damaged: rounds"),
        (lambda stored: stored["rounds"][0][0].update(picture="0" * 32 + ".png"), {}, "0.png is"),
        (first_completion(logprobs=[]), {}, "one log-probability for each token"),
        (first_completion(tokens=[999], logprobs=[0.0]), {}, "has tokens that toy-qwen2.5-vl"),
    ],
)
def test_a_recording_that_cannot_serve_says_why(
    make_config, run, recording, tmp_path, damage, changes, message
):
    folder = shutil.copytree(recording[0], tmp_path / "copy")
    if damage:
        stored = json.loads((folder / "step-1.json").read_text())
        damage(stored)
        (folder / "step-1.json").write_text(json.dumps(stored))
    rollout = changes.get("rollout", {}) | {"replay": folder}
    with pytest.raises(ConvergeError, match=message):
        run(make_config(**VISION | changes | {"rollout": rollout}))


def test_a_replay_needs_a_recording_but_no_server(make_config, recording, tmp_path):
    absent = {"parts": {"sampler": "sglang"}, "sglang": {"python": "/no/python"}}
    assert missing_requirement(make_config(rollout={"replay": recording[0]}, **absent)) is None
    assert "holds no rollouts" in missing_requirement(make_config(rollout={"replay": tmp_path}))


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        ("data", {"seed": 8}),
        ("rollout", {"rollout": {"temperature": 0.999}}),
        ("reward", {"rollout": {"overlong_buffer": 2}}),
        ("advantage", {"parts": {"advantage": "centred"}}),
        ("loss", {"parts": {"loss": "harness.trainer.faults.gradients.mask_shifted"}}),
        ("gradient", {"parts": {"learner": "custom_parts.LearnerWithHalfTheGradient"}}),
        ("update", {"lr": 2e-3}),
    ],
)
def test_the_first_checksum_to_move_names_the_stage(make_config, run, stage, changes):
    settings = {"max_steps": 1, "train": {"minibatches": 2}}
    (base,), (head,) = run(make_config(**settings)), run(make_config(**settings, **changes))
    assert next(s for s in STAGES if base[f"checksum/{s}"] != head[f"checksum/{s}"]) == stage


def test_the_stacks_switches_give_a_config_that_is_short_and_repeatable(tmp_path):
    params = {"lr": 0, "threads": 2, "model": {"name": "toy-qwen2"}, "parts": {"task": "clevr"}}
    params["policies"] = {"late": {"rollout": {"actors": 1, "fixed_lag": False}}, "plain": {}}
    values = {"name": "r", "stack": "builtin", "max_steps": 50, "params": params}
    stack = BuiltinStack()
    switches = stack.switches(Recipe(**values))
    for key, value in (
        switches.repeatable | switches.stop_after(4) | switches.replay(tmp_path)
    ).items():
        Override.of(key, value).apply(values)
    invocation = stack.invocation(Recipe(**values), 1, tmp_path)
    config = json.loads(invocation.files["trainer.json"])
    assert (config["max_steps"], config["stop_after"], config["deterministic"]) == (50, 4, True)
    assert config["policies"]["late"]["rollout"]["fixed_lag"] and not config["policies"]["plain"]
    assert config["rollout"] == {"replay": str(tmp_path)}
    assert invocation.final_steps == {"": 4}
