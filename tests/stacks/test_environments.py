"""What the stacks need around their commands: Megatron, their own Ray, fresh environments."""

import json
import os
import subprocess
import sys

from harness.launchers.slurm.scripts import Scripts, _needs_ray_cluster
from harness.recipe.site.clusters import SlurmSettings
from harness.runs.folder import create_folder
from harness.stacks import nemo_rl_venvs

FINGERPRINT = """
import pathlib
def generate_fingerprint():
    return {"submodules/megatron": pathlib.Path(__file__).with_name("sha").read_text()}
"""


def test_megatron_is_on_the_workers_path_behind_the_users_own(planned, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/mine/Megatron-LM")
    config = json.loads(planned("slime").job.env["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    path = config["runtime_env"]["env_vars"]["PYTHONPATH"]
    assert path == f"{tmp_path}:/mine/Megatron-LM:/root/Megatron-LM"


def test_nemo_rl_starts_its_own_ray_unless_it_is_told_which_to_join(planned, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    job = planned("nemo-rl").job
    assert job.env["RAY_ADDRESS"] == "local" and not _needs_ray_cluster(job)
    assert "RAY_ADDRESS" not in job.env["RAY_JOB_CONFIG_JSON_ENV_VAR"]
    assert planned("nemo-rl", env={"RAY_ADDRESS": "auto"}).job.env["RAY_ADDRESS"] == "auto"
    monkeypatch.setenv("RAY_ADDRESS", "head:6379")
    assert "RAY_ADDRESS" not in planned("nemo-rl").job.env


def test_nemo_rls_workers_keep_their_environments_until_a_dependency_changes(planned, tmp_path):
    (tmp_path / "show.py").write_text("import os; print(os.environ['NEMO_RL_VENV_DIR'])")
    plan = planned("nemo-rl", params={"python": [sys.executable, "-S"], "entrypoint": "show.py"})
    create_folder(plan)

    def venvs_after(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return subprocess.check_output(plan.job.command, env=os.environ | plan.job.env, text=True)

    first = venvs_after("uv.lock", "vllm 1")
    assert first.startswith(f"{tmp_path}/venvs/") and venvs_after("loss.py", "") == first
    assert venvs_after("uv.lock", "vllm 2") != first
    venvs_after("tools/sha", "a")
    before_the_bump = venvs_after("tools/generate_fingerprint.py", FINGERPRINT)
    assert venvs_after("tools/sha", "b") != before_the_bump


def test_a_containers_environments_serve_only_what_it_was_built_from(tmp_path, monkeypatch):
    monkeypatch.setenv("NEMO_RL_VENV_DIR", "/opt/ray_venvs")
    monkeypatch.setattr(nemo_rl_venvs, "IN_CONTAINER", built := tmp_path / "fingerprint")
    built.write_text(json.dumps(nemo_rl_venvs.fingerprint_of(tmp_path)))
    assert str(nemo_rl_venvs.venvs_for(tmp_path)) == "/opt/ray_venvs"
    (tmp_path / "uv.lock").write_text("newer")
    assert str(nemo_rl_venvs.venvs_for(tmp_path).parent) == "/opt/ray_venvs"


def test_a_container_is_not_given_the_users_home(planned, tmp_path):
    script = Scripts(SlurmSettings(container="image"), tmp_path).render(planned("verl").job)
    assert " --no-container-mount-home " in script
