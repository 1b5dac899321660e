import json
import os
import platform
import shutil
import subprocess
import venv

import pytest

from harness.recipe.project import Project
from harness.runs.packages import packages_of, trainer_packages
from harness.runs.plan import plan_run

THEIRS = {"flash-attn": "2.8.3", "python": platform.python_version()}


@pytest.fixture
def site(tmp_path):
    """The packages' folder of another environment, `.venv`, which has a `torchrun`."""
    venv.create(tmp_path / ".venv", symlinks=True)
    (site,) = tmp_path.glob(".venv/lib/*/site-packages")
    (site / "flash_attn-2.8.3.dist-info").mkdir()
    python = tmp_path / ".venv/bin/python"
    scripts = {
        "torchrun": f"#!{python}\n",
        "accelerate": f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n",
        "train.sh": "#!/bin/bash\n",
        # Like the real one, it runs what follows its options in the project's environment.
        "uv": f'#!/bin/sh\nwhile [ "$1" != python ]; do shift; done; shift; exec {python} "$@"\n',
    }
    for name, text in scripts.items():
        python.with_name(name).write_text(text)
        python.with_name(name).chmod(0o755)
    (tmp_path / "inline.py").write_text("# /// script\n# dependencies = []\n# ///\n")
    return site


def ask(folder, line, **env):
    return packages_of(line.split(), folder, {"PATH": f"{folder}/.venv/bin:{os.defpath}"} | env)


@pytest.mark.parametrize(
    "line",
    [
        ".venv/bin/python train.py",
        "python -m train",
        "torchrun --nproc-per-node 2 train.py",
        "accelerate launch train.py",
        "env A=1 nice -n 5 timeout 2h python3 train.py",
        "uv run --extra vllm examples/run_grpo.py --config x",
        "uv run --frozen -m train",
    ],
)
def test_the_packages_are_those_of_the_interpreter_that_the_command_starts(site, tmp_path, line):
    assert ask(tmp_path, line) == THEIRS


@pytest.mark.parametrize(
    "line",
    [
        "bash run.sh python",
        "train.sh",
        "absent/python x",
        "docker run image python train.py",
        "uv run bash run.sh train.py",
        "uv run inline.py",
    ],
)
def test_where_the_interpreter_cannot_be_told_they_are_unknown(site, tmp_path, line):
    assert ask(tmp_path, line) == {}


def test_the_answer_is_kept_until_a_package_changes(site, tmp_path, monkeypatch):
    ask(tmp_path, "python")
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        assert ask(tmp_path, "python", CONVERGE_SEED="2") == THEIRS
    shutil.move(site / "flash_attn-2.8.3.dist-info", newer := site / "flash_attn-3.0.dist-info")
    (newer / "direct_url.json").write_text(json.dumps({"vcs_info": {"commit_id": "ab" * 20}}))
    assert ask(tmp_path, "python")["flash-attn"] == "3.0@ababababa"


def test_a_copy_on_the_jobs_python_path_wins_and_its_hooks_do_not_run(site, tmp_path):
    (tmp_path / "first/flash_attn-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "first/sitecustomize.py").write_text("open('ran', 'w')")
    assert ask(tmp_path, "python", PYTHONPATH="first")["flash-attn"] == "1.0"
    assert not (tmp_path / "ran").exists()


def test_on_another_machine_they_are_unknown_unless_the_job_lists_them(user):
    user.recipe()
    project = Project(user.root)
    plan = plan_run(project.catalog.one("mine"), project, run_dir=user.root)
    assert "pydantic" in trainer_packages(plan, shares_software=True)
    assert trainer_packages(plan, shares_software=False) == {}
    frozen = f"# comment\nFlash_Attn==2.8.3\r\nverl @ git+https://u:p@host/verl@{'c' * 40}\n"
    (user.root / "packages.txt").write_text(frozen)
    listed = {"flash-attn": "2.8.3", "python": "?", "verl": "c" * 9}
    assert trainer_packages(plan, shares_software=False) == listed
