import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.execution.environments import installed_in
from tests.wheels import UV, install, wheel


@pytest.fixture
def python(lab, tmp_path, monkeypatch):
    """The trainer's interpreter, which has version 1 of a package that scales the update."""
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{Path(UV).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    python = tmp_path / "venv/bin/python"
    install(python, wheel(tmp_path / "wheels", "scale", "1", "FACTOR = 1.0"))
    wheel(tmp_path / "wheels", "scale", "2", "FACTOR = 0.5")
    wheel(tmp_path / "wheels", "scale", "3", "FACTOR = 1.0")
    lab.edit("learner.py", "def advantages", "from scale import FACTOR\n\n\ndef advantages")
    lab.edit("learner.py", "lr * g", "FACTOR * lr * g")
    lab.edit("recipes/bandit.yaml", "{{ python }}", "python")
    return python


def pin(lab, *lines):
    wheels = f"--find-links {lab.root.parent}/wheels"
    lab.write("requirements.txt", "\n".join(["--no-index", wheels, *lines]))


def test_a_recipes_setup_installs_for_its_own_run_alone(lab, python, tmp_path):
    def installs(version):
        path = tmp_path / f"wheels/scale-{version}-py3-none-any.whl"
        lab.recipe("bandit", setup=[["uv", "pip", "install", "--no-index", str(path)]])
        lab.edit("recipes/bandit.yaml", "{{ python }}", str(python))

    installs(3)
    lab.commit()
    installs(2)
    assert lab.compare("bandit", exits=1)["finding"] == "changed"
    assert installed_in(python)["scale"].version == "1"
