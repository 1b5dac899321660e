"""What is refused before training: bad configs, parts that do not fit, absent requirements."""

import re
import threading

import pytest
from pydantic import ValidationError

from harness.trainer import hub, requirements
from harness.trainer.config import BUNDLED_PARTS, PartsConfig
from harness.trainer.errors import ConfigError
from harness.trainer.parts import load_parts
from harness.trainer.requirements import missing_requirement

SERVER = {"url": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lr": -1}, "greater than or equal to 0"),
        ({"lr": float("nan")}, "finite"),
        ({"loss": {"clip_hi": 0.3}}, "Extra inputs"),
        ({"model": {"name": "toy-qwen3"}}, "the toys are"),
        ({"parts": {"advantage": "centered"}}, "Did you mean 'centred'"),
        ({"parts": {"filter": "mixed"}, "rollout": {"group_size": 1}}, "raise group_size"),
        ({"rollout": {"overlong_buffer": 7}}, "cannot be larger"),
        ({"rollout": {"prompts_per_round": 1, "max_rounds": 3}}, "cannot fill"),
        ({"rollout": {"max_staleness": 1}}, "needs actors"),
        ({"rollout": {"actors": 3, "max_staleness": 1}}, "at least 2"),
        ({"gpus": 2, "train": {"ranks": 2}, "rollout": {"actors": 1}}, "3 in all"),
        ({"policies": {"a": {"rollout": {"promts": 1}}}}, "policies.a: rollout.promts"),
        ({"policies": {"a": {"max_steps": 1}}}, "for the whole run"),
        ({"policies": {"../a": {}}}, "should match pattern"),
        ({"policies": {"a": {}, "b": {}}, "sglang": SERVER}, "cannot be shared"),
    ],
)
def test_a_bad_config_says_what_is_wrong(make_config, changes, message):
    with pytest.raises(ValidationError, match=message):
        make_config(**changes)


@pytest.mark.parametrize(
    ("role", "name"), [(role, name) for role, names in BUNDLED_PARTS.items() for name in names]
)
def test_every_bundled_part_fits_its_protocol(role, name):
    part = getattr(load_parts(PartsConfig(**{"task": "clevr", role: name})), role)
    assert BUNDLED_PARTS[role][name].endswith(part.__name__)


def test_a_part_may_use_its_own_names_and_defaults():
    parts = load_parts(PartsConfig(task="clevr", advantage="custom_parts.own_names_and_a_default"))
    assert parts.advantage([1.0], [0]) == [2.0]


@pytest.mark.parametrize(
    ("role", "name", "message"),
    [
        ("shaping", "too_few_arguments", "must take (reward, completion, config), but takes (rew"),
        ("advantage", "swapped_arguments", "must take (rewards, groups), but takes (groups, rew"),
        ("reward", "coroutine", "be a plain function"),
        ("reward", "absent", "cannot import custom_parts.absent"),
        ("sampler", "always_right", "must be a class"),
        ("sampler", "SamplerWithoutClose", "needs a method close(self)"),
        ("sampler", "SamplerThatTakesNoVersion", "load_weights must take (self, weights, version)"),
        ("task", "ScriptedSampler", "constructor must take (data)"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_at_start_up(make_config, run, role, name, message):
    config = make_config(parts={role: f"custom_parts.{name}"})
    with pytest.raises(ConfigError, match=rf"parts\.{role}: .*{re.escape(message)}"):
        run(config)
    assert not list(config.run_dir.iterdir())


@pytest.mark.parametrize(
    ("module", "changes", "extra"),
    [
        ("torch", {}, "trainer"),
        ("ray", {"policies": {"a": {"train": {"ranks": 2}}}}, "trainer"),
        ("wandb", {"logging": {"wandb_project": "p"}}, "wandb"),
        ("sglang", {"parts": {"sampler": "sglang"}}, "sglang"),
    ],
)
def test_a_missing_module_names_its_extra(make_config, monkeypatch, module, changes, extra):
    monkeypatch.delenv("SGLANG_PYTHON", raising=False)
    monkeypatch.setattr(requirements, "find_spec", lambda name: None if name == module else name)
    assert f"convergence-harness[{extra}]" in missing_requirement(make_config(**changes))


def test_an_attached_server_needs_no_local_sglang(make_config):
    assert missing_requirement(make_config(parts={"sampler": "sglang"}, sglang=SERVER)) is None


def test_absent_data_and_models_are_missing_requirements(make_config, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    gsm8k = {"parts": {"task": "gsm8k"}}
    assert "cannot be fetched" in missing_requirement(make_config(**gsm8k))
    assert "no GSM8K train" in missing_requirement(make_config(**gsm8k, data={"path": tmp_path}))
    assert "no/model is no folder" in missing_requirement(make_config(model={"name": "no/model"}))


def test_a_hub_that_never_answers_is_given_up_on(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: release.wait(60))
    monkeypatch.setattr(hub, "PATIENCE_S", 0.05)
    assert not hub.can_fetch("no/model", "config.json")
    release.set()
    monkeypatch.setattr(hub, "PATIENCE_S", 60)
    assert hub.can_fetch("no/model", "config.json")
