"""Whole runs in one process."""

import json
import math
import subprocess
import sys

import pytest
import torch

from harness.trainer.__main__ import main
from harness.trainer.errors import ConfigError, TrainerError


def weights_of(config):
    return torch.load(config.run_dir / "checkpoint.pt")["learners"][""]["weights"]


def test_the_reward_climbs(make_config, run):
    config = make_config(
        max_steps=30,
        model={"warm_start_steps": 40, "warm_start_smoothing": 0.5},
        parts={"reward": "custom_parts.even_length"},
        rollout={"prompts": 8, "group_size": 8},
    )
    rewards = [row["train/reward"] for row in run(config)]
    assert sum(rewards[-5:]) / 5 > sum(rewards[:5]) / 5 + 0.2


def test_a_seed_fixes_the_run_but_not_the_first_weights(make_config, run):
    assert run(make_config()) == run(make_config())
    still = {"lr": 0, "model": {"warm_start_steps": 3}, "checkpoint": {"every": 3}}
    first, second = make_config(seed=1, **still), make_config(seed=2, **still)
    assert run(first) != run(second)
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def test_a_kept_warm_start_changes_nothing_and_hides_nothing(
    make_config, run, monkeypatch, tmp_path
):
    def rows(smoothing=0.1, **changes):
        model = {"warm_start_steps": 3, "warm_start_smoothing": smoothing}
        return run(make_config(max_steps=1, model=model, **changes))

    uncached = rows()
    monkeypatch.setenv("CONVERGE_CACHE_DIR", str(tmp_path))
    assert rows() == uncached
    (entry,) = tmp_path.glob("*/*")
    written = entry.stat().st_ino
    assert rows() == uncached and entry.stat().st_ino == written
    entry.write_text("damaged")
    assert rows() == uncached

    rows(smoothing=0.2)
    rows(parts={"task": "custom_parts.FewProblems"})
    monkeypatch.setattr("torch.nn.functional.silu", lambda x, inplace=False: x.relu())
    rows()
    assert len(list(tmp_path.glob("*/*"))) == 4


def test_evaluation_is_logged_at_the_step_that_it_measures(make_config, run):
    rows = run(make_config(max_steps=5, eval={"every": 2, "problems": 20}))
    assert [row["step"] for row in rows] == [0, 1, 2, 3, 4, 5]
    assert [row["step"] for row in rows if "eval/reward" in row] == [0, 2, 4, 5]


def test_the_logged_rate_is_the_one_used(make_config, run):
    rows = run(make_config(max_steps=5, lr=0.004, train={"lr_warmup_steps": 4, "minibatches": 2}))
    assert [row["train/lr"] for row in rows] == pytest.approx([0.001, 0.002, 0.003, 0.004, 0.004])


def test_two_named_policies_train_as_each_would_alone(make_config, run):
    policies = {"careful": {"lr": 1e-4}, "bold": {"seed": 9, "parts": {"filter": "mixed"}}}
    together = run(make_config(policies=policies))
    alone = {name: run(make_config(**changes)) for name, changes in policies.items()}
    for index, row in enumerate(together):
        expected = {
            f"{name}/{key}": value
            for name in policies
            for key, value in alone[name][index].items()
            if key != "step"
        }
        assert row == {"step": index + 1, **expected}
        assert {"careful/rollout/raw_reward", "bold/rollout/raw_reward"} <= row.keys()


def test_aborted_samples_leave_unequal_groups_that_are_still_centred(make_config, run):
    parts = {"sampler": "custom_parts.AbortingSampler"}
    rows = run(make_config(parts=parts))
    assert all(row["rollout/aborted_share"] == 6 / 16 for row in rows)
    assert all(row["train/group_advantage_max"] < 1e-9 for row in rows)
    faulty = run(make_config(parts=parts | {"advantage": "custom_parts.batch_centred"}))
    assert max(row["train/group_advantage_max"] for row in faulty) > 0.1


def test_a_skipped_weight_sync_shows_in_the_gap_and_the_staleness(make_config, run):
    assert all(row["train/logprob_gap"] < 1e-5 for row in run(make_config()))
    rows = run(make_config(parts={"weight_sync": "custom_parts.first_sync_only"}))
    assert [row["train/staleness_max"] for row in rows] == [0, 1, 2]
    assert rows[-1]["train/logprob_gap"] > 1e-2


def test_divergence_is_logged_and_ends_the_run(make_config, run, read_rows):
    config = make_config(parts={"reward": "custom_parts.not_a_number"})
    with pytest.raises(TrainerError, match="diverged at step 1"):
        run(config)
    assert math.isnan(read_rows(config)[0]["train/loss"])


@pytest.mark.parametrize("in_place", [True, False])
def test_a_resumed_run_matches_the_uninterrupted_one_exactly(make_config, run, in_place):
    settings = {
        "parts": {"filter": "mixed"},
        "loss": {"kl_coef": 0.1},
        "train": {"minibatches": 2, "lr_warmup_steps": 5},
        "eval": {"every": 3, "problems": 8},
    }
    whole = make_config(max_steps=6, checkpoint={"every": 3}, **settings)
    stopped = make_config(max_steps=3, checkpoint={"every": 3}, **settings)
    run(stopped)
    with (stopped.run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "train/rew')  # as a kill would leave it
    if in_place:
        resumed = stopped.model_copy(update={"max_steps": 6})
    else:
        checkpoint = {"every": 3, "resume_from": stopped.run_dir}
        resumed = make_config(max_steps=6, checkpoint=checkpoint, **settings)
    assert run(resumed) == run(whole)
    torch.testing.assert_close(weights_of(resumed), weights_of(whole), rtol=0, atol=0)


def test_a_checkpoint_that_does_not_fit_is_refused(make_config, run, tmp_path):
    source = make_config(max_steps=2, checkpoint={"every": 2})
    run(source)
    (tmp_path / "cut.pt").write_bytes((source.run_dir / "checkpoint.pt").read_bytes()[:999])
    torch.save({"format_version": 99}, tmp_path / "newer.pt")
    for path, changes, message in [
        (tmp_path, {}, "checkpoint.every"),
        (tmp_path / "cut.pt", {}, "damaged"),
        (tmp_path / "newer.pt", {}, "has format 99"),
        (source.run_dir, {"max_steps": 1}, "past max_steps"),
        (source.run_dir, {"policies": {"a": {}}}, "holds the policies"),
        (source.run_dir, {"model": {"name": "toy-glm4-moe"}}, "do not fit toy-glm4-moe"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run(make_config(checkpoint={"resume_from": path}, **changes))


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"rolout": {}}, 2, "rolout: Extra inputs"),
        ({"run_dir": __file__}, 2, "run_dir: cannot write"),
        ({"gpus": 4096}, 2, "asks for 4096 GPUs"),
        ({"parts": {"task": "clevr"}}, 2, "must be a vision model"),
        (
            {"parts": {"task": "word_problems", "reward": "custom_parts.not_a_number"}},
            1,
            "diverged",
        ),
    ],
)
def test_an_error_ends_the_command_in_one_line(make_config, capsys, changes, status, message):
    config = make_config()
    path = config.run_dir / "trainer.json"
    path.write_text(json.dumps(config.model_dump(mode="json") | changes))
    assert main([str(path)]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line


def test_config_and_requirements_import_nothing_heavy(make_config):
    script = (
        "import sys; from harness.trainer import config, requirements;"
        "config = config.TrainerConfig.model_validate_json(sys.argv[1]);"
        "assert requirements.missing_requirement(config) is None;"
        "print({'torch', 'transformers', 'ray'} & sys.modules.keys())"
    )
    config = make_config(rollout={"actors": 1}).model_dump_json()
    assert subprocess.check_output([sys.executable, "-c", script, config], text=True) == "set()\n"
