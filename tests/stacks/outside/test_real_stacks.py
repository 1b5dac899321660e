"""The outside stacks themselves, as far as a CPU allows. Run by `make stacks-test`."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from harness import api
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.stacks.base import switches_of
from harness.tools.doctor import examine

ON_RAY = ["miles", "nemo-rl", "skyrl", "slime", "verl"]
# The parsers of slime and miles compare a model's flags with its config.json.
QWEN = {
    "model_type": "qwen2",
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "num_hidden_layers": 24,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
GLM = {"model_type": "glm4_moe_lite", "rope_theta": 1e6}  # whose defaults are GLM-4.7-Flash
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}
TYPOS = {
    "miles": "params.flags.eps-clip-hihg",
    "slime": "params.flags.eps-clip-hihg",
    "nemo-rl": "params.overrides.policy.trian_global_batch_size",
    "skyrl": "params.overrides.trainer.trian_batch_size",
    "verl": "params.overrides.data.trian_batch_size",
}


@pytest.fixture
def python(request, tmp_path, monkeypatch):
    """The Python of the test's stack, which also comes first on PATH."""
    stack = request.node.callspec.params["stack"]
    python = Path(os.environ["STACK_VENVS"], stack, "bin/python")
    assert python.exists(), f"Run: make stacks-test STACKS={stack}"
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    monkeypatch.setenv("CONVERGE_HOME", str(tmp_path / "home"))
    # With this file in HOME, Ray does not ask a cloud's metadata service about the machine.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    folders = {"HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hub")}  # Some configs read these.
    for name, value in (OFFLINE | folders).items():
        monkeypatch.setenv(name, value)
    if megatron := os.environ.get(f"{stack.upper()}_MEGATRON_DIR"):
        monkeypatch.setenv("PYTHONPATH", megatron)
    if stack == "skyrl":  # `uv run` would install this part of the checkout.
        monkeypatch.setenv("PYTHONPATH", str(Path(os.environ["SKYRL_DIR"], "skyrl-gym")))
    return str(python)


def changed(template, overrides):
    more = (Override.of(key, value) for key, value in overrides.items())
    return replace(template, overrides=(*template.overrides, *more))


def recipes_of(stack, python, tmp_path):
    project, templates = Project(tmp_path), []
    for template in project.catalog.all():
        overrides = {"params.python": [python]}
        if stack == "slime" and template.name.startswith("miles-qwen"):
            # No recipe for slime is bundled. This one differs from it in two flags.
            sampling_filter = template.outline.params["flags"]["dynamic-sampling-filter-path"]
            overrides |= {
                "stack": "slime",
                "params.flags.dynamic-sampling-filter-path": "slime" + sampling_filter[5:],
                "params.flags.megatron-to-hf-mode": None,
            }
        elif template.outline.stack != stack:
            continue
        if stack in ("miles", "slime"):
            (model := tmp_path / template.name).mkdir()
            (model / "config.json").write_text(json.dumps(GLM if "glm" in template.name else QWEN))
            overrides |= {
                f"params.flags.{key}": str(model) for key in ("hf-checkpoint", "ref-load")
            }
        templates.append(changed(template, overrides))
    assert templates
    return project, templates


def parser_findings(project, templates):
    return [found for found in examine(project, templates) if found.subject == "parser"]


@pytest.mark.parametrize("stack", ON_RAY)
def test_level_1_bundled_recipes_and_their_switches_parse(stack, python, tmp_path):
    project, templates = recipes_of(stack, python, tmp_path)
    for template in list(templates):
        plan = plan_run(template, project)
        switches = switches_of(plan.stack, plan.recipe)
        short = switches.stop_after(2) if switches.stop_after else {"max_steps": 2}
        compared = changed(template, {"checks": []} | switches.repeatable | short)
        rollouts = [switch(tmp_path) for switch in (switches.record, switches.replay) if switch]
        templates += [changed(compared, each) for each in rollouts or [{}]]
    if stack in ("miles", "slime"):  # This makes Megatron's parser ask about the GPU.
        templates.append(changed(templates[0], {"params.flags.tensor-model-parallel-size": 2}))
    *sound, misspelt = parser_findings(
        project, [*templates, changed(templates[0], {TYPOS[stack]: 8})]
    )
    assert len(sound) == len(templates)
    assert [found for found in sound if found.status != "ok"] == []
    assert misspelt.status == "problem" and TYPOS[stack].split(".")[-1] in misspelt.message


@pytest.mark.parametrize("stack", ["nemo-rl"])
def test_level_1_imported_recipes_parse(stack, python, tmp_path, monkeypatch):
    call = ["import", stack, os.environ["NEMO_RL_DIR"], "--out", str(tmp_path / "recipes")]
    subprocess.run([sys.executable, "-m", "harness", *call], capture_output=True)
    project = Project(tmp_path)
    imported = [t for t in project.catalog.all() if t.path.is_relative_to(tmp_path)]
    for template in imported:  # Some scripts require a variable that says where a model or data is.
        for name in re.findall(r"\$\{oc\.env:(\w+)\}", template.path.read_text()):
            monkeypatch.setenv(name, str(tmp_path / name))
    findings = parser_findings(project, [changed(t, {"params.python": [python]}) for t in imported])
    assert len(findings) == len(imported) > 0
    assert [found for found in findings if found.status != "ok"] == []


@pytest.mark.parametrize("stack", ON_RAY)
def test_level_2_the_real_logger_is_read_across_a_resume(stack, python, tmp_path):
    project, [template, *_] = recipes_of(stack, python, tmp_path)
    overrides = {"max_steps": 6, "checks": []}
    if stack in ("miles", "slime"):
        overrides |= {"params.flags.n-samples-per-prompt": 8}  # for two updates to a rollout
    plan = plan_run(changed(template, overrides), project)
    first, progress = plan.schedule.first_step, plan.schedule.progress

    def launch(start, end, value):
        script = Path(__file__).with_name("real_loggers.py")
        words = [python, script, stack, first + start, first + end, plan.run_dir, value]
        env = os.environ | {"PYTHONPATH": plan.stack.python_path()} | plan.job.env
        subprocess.run(list(map(str, words)), env=env, cwd=plan.job.cwd, check=True)
        return plan.source.read()

    assert plan.schedule.shortfall(launch(0, 3, value=1))
    history = launch(2, 5, value=2)  # from a checkpoint after the second step
    assert plan.schedule.shortfall(history) is None
    assert history[progress] == dict(enumerate([1, 1, 2, 2, 2, 2], first))
    if stack in ("miles", "slime"):
        assert history["train/grad_norm"] == dict(enumerate([1] * 4 + [2] * 8))
        assert plan.schedule.final_step("train/grad_norm") == 11


TRAINED = {
    "verl": ("verl-cpu", {"params.overrides.actor_rollout_ref.actor.optim.lr": 2.02e-3}),
    "sb3": ("sb3-cartpole", {"params.lr": 1.01e-3}),
}


@pytest.mark.parametrize("stack", TRAINED)
def test_level_3_it_learns(stack, python, tmp_path):
    [result] = api.run([TRAINED[stack][0]], seed=1, root=tmp_path)
    assert result, result


@pytest.mark.parametrize("stack", TRAINED)
def test_level_3_compare_sees_one_percent_of_the_learning_rate(stack, python, tmp_path):
    name, higher_rate = TRAINED[stack]
    options = {"steps": 3, "seed": 1, "root": tmp_path, "base_overrides": {"description": "base"}}
    [same] = api.compare([name], **options)
    [other] = api.compare([name], overrides=higher_rate, **options)
    assert same.finding in ("identical", "rounding")
    assert other.finding == "changed"
