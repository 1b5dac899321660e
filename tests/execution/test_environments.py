import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.execution.environments import NoEnvironment, new_layer
from harness.launchers.base import Job
from harness.runs.environment import Environment, in_environment
from harness.runs.packages import packages_of, trainer_python
from tests.wheels import UV, install, wheel


def job_of(command, cwd=Path("/project"), **env):
    return Job("job", [*map(str, command)], env, cwd, cwd, cwd / "log", 1, 0, None)


def run_in(layer, *command, **env):
    job = in_environment(job_of(command, layer.folder.parent, **env), layer)
    done = subprocess.run(job.command, env=os.environ | job.env, capture_output=True, text=True)
    return done.stdout.strip() if not done.returncode else done.stderr.strip()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files if not path.is_symlink()}


@pytest.fixture
def parent(tmp_path):
    """It has no pip, like one that uv made."""
    venv.create(tmp_path / "parent", symlinks=True)
    python = tmp_path / "parent/bin/python"
    for name in ("scale", "heavy", "optional"):
        install(python, wheel(tmp_path / "installed", name, "1.0"))
    return python


@pytest.mark.parametrize("installer", [["pip"], [UV, "pip"]], ids=["pip", "uv"])
def test_installing_and_removing_leave_the_parent_alone(tmp_path, parent, installer):
    if installer == ["pip"]:  # The bundled copy is zipped, and takes seconds to start.
        (site,) = tmp_path.glob("parent/lib/*/site-packages")
        (site / "pip").symlink_to(Path(find_spec("pip").origin).parent)
    before = contents(parent.parent.parent)
    # No index has `heavy`, so this installs only if the inherited copy is seen.
    newer = wheel(tmp_path / "wheels", "scale", "2.0", requires=["heavy"])
    yes = ["-y"] if installer == ["pip"] else []
    with new_layer(parent, tmp_path / "a layer") as layer:
        said = run_in(layer, *installer, "install", "--no-index", newer, UV_SYSTEM_PYTHON="1")
        said += run_in(layer, *installer, "uninstall", *yes, "optional")
    assert run_in(layer, parent.parent / "scale") == "2.0", said
    assert run_in(layer, "heavy") == "1.0"
    assert "No module named 'optional'" in run_in(layer, "python", "-c", "import optional")
    seen = packages_of([str(layer.python)], tmp_path, {})
    assert seen == {"heavy": "1.0", "scale": "2.0", "python": seen["python"]}
    run_in(layer, *installer, "uninstall", *yes, "heavy")
    assert contents(parent.parent.parent) == before


def test_a_layer_on_a_layer_sees_both(tmp_path, parent):
    with new_layer(parent, tmp_path / "first") as first:
        install(first.python, wheel(tmp_path / "wheels", "extra", "3.0"))
    with new_layer(first.python, tmp_path / "second") as second:
        pass
    where = "import importlib.metadata as m; print(m.distribution('heavy').locate_file(''))"
    assert run_in(second, "python", "-c", where).startswith(str(tmp_path / "parent"))
    assert run_in(second, "extra") == "3.0"
    assert ".whl" in run_in(second, "python", "-c", "import pip; print(pip.__file__)")


def test_a_program_that_is_not_python_is_refused(tmp_path):
    with (
        pytest.raises(NoEnvironment, match="does not run as Python"),
        new_layer(Path(shutil.which("true")), tmp_path / "layer"),
    ):
        pass


LAYER = Environment(
    Path("/layer/bin/python"), Path("/project/.venv/bin/python"), frozenset({"python", "torchrun"})
)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("python python", "/layer/bin/python python"),
        (".venv/bin/torchrun a.py", "/layer/bin/torchrun a.py"),
        ("sh --with=/project/.venv/bin/python", "sh --with=/layer/bin/python"),
        ("/project/.venv/bin/ninja", "/project/.venv/bin/ninja"),
        ("/other/project/.venv/bin/python", "/other/project/.venv/bin/python"),
    ],
)
def test_mentions_of_the_parent_are_replaced(given, expected):
    assert in_environment(job_of(given.split()), LAYER).command == expected.split()


def test_rays_workers_start_in_the_environment():
    job = in_environment(job_of(["python"], RAY_ADDRESS="auto"), LAYER, {"PATH": "/bin"})
    runtime = json.loads(job.env["RAY_JOB_CONFIG_JSON_ENV_VAR"])["runtime_env"]
    assert runtime["py_executable"] == "/layer/bin/python"
    assert runtime["env_vars"]["PATH"] == job.env["PATH"] == "/layer/bin:/bin"


def test_the_trainers_interpreter_is_found(tmp_path, parent):
    on_path = {"PATH": str(parent.parent)}
    assert trainer_python(job_of(["parent/bin/scale"], tmp_path)) == parent
    assert trainer_python(job_of(["sh", "run.sh"], tmp_path, **on_path)) == parent
    wrapped = job_of(["sh", "run.sh", sys.executable], tmp_path, **on_path)
    assert trainer_python(wrapped) == Path(sys.executable)
