import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.execution.environments import installed_in
from harness.execution.trees import Trees
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.compare.sides import make_side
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


def blamed(result):
    return [package["name"] for package in result["packages"] if package["blamed"]]


def test_the_one_bump_that_changes_training_is_named(lab, python, tmp_path):
    for name in ("alpha", "beta", "zeta"):
        install(python, wheel(tmp_path / "wheels", name, "1"))
        wheel(tmp_path / "wheels", name, "2")
    pin(lab, "alpha==1", "beta==1", "scale==1", "zeta==1")
    lab.commit()
    pin(lab, "alpha==2", "beta==2", "scale==2", "zeta==2")
    lab.refactor()
    result = lab.compare("bandit", exits=1)
    assert (result["to_blame"], blamed(result), len(result["packages"])) == (
        "packages",
        ["scale"],
        4,
    )
    assert result["packages"][2] == {"name": "scale", "base": "1", "head": "2", "blamed": True}
    assert installed_in(python)["scale"].version == "1"


def test_a_harmless_bump_passes_and_is_not_blamed_for_the_code(lab, python):
    pin(lab, "scale==3")
    lab.commit()
    pin(lab, "scale==1")
    assert lab.compare("bandit", exits=0)["packages"][0]["base"] == "3"
    lab.edit("learner.py", "reward - mean", "reward")
    result = lab.compare("bandit", exits=1)
    assert (result["to_blame"], blamed(result)) == ("code", [])


def test_an_environment_that_cannot_be_built_or_is_not_used_is_incomplete(lab, python):
    pin(lab, "scale==1")
    lab.commit()
    pin(lab, "scale==9")
    result = lab.compare("bandit", exits=3)
    assert "head's environment cannot be built" in result["problems"][0]
    assert "scale==9" in " ".join(result["log_tail"]) and not result["runs"]

    pin(lab, "scale==1")
    lab.write("run.sh", f'exec {python} "$@"')
    lab.edit("recipes/bandit.yaml", '"python"', '"sh", "run.sh"')
    lab.commit()
    pin(lab, "scale==2")
    assert "not seen to run with its own scale" in lab.compare("bandit", exits=3)["problems"][0]


def test_two_environments_that_exist_are_compared_on_one_commit(lab, python, tmp_path):
    lab.commit()
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "next"], check=True)
    install(tmp_path / "next/bin/python", tmp_path / "wheels/scale-2-py3-none-any.whl")
    result = lab.compare("bandit", "--python", str(tmp_path / "next"), exits=1)
    assert blamed(result) == ["scale"] and "--python" in result["reproduce"]


def test_a_commit_runs_in_the_image_that_it_names(lab):
    lab.site(slurm={"container": "old.sqsh"})
    lab.commit()
    lab.site(slurm={"container": "new.sqsh"})
    project = Project()
    with Trees(lab.root, project.home) as trees:
        commits = lab.git("rev-parse", "HEAD").strip(), None
        sides = [make_side(project, trees, project.catalog.one("bandit"), c) for c in commits]
        assert [plan_run(side.template, project).job.container for side in sides] == [
            "old.sqsh",
            None,
        ]


def test_a_wheel_that_is_rebuilt_under_its_name_is_installed_again(lab, python):
    lab.write("requirements.txt", "-r pins.in")
    lab.write("pins.in", str(wheel(lab.root, "scale", "1", "FACTOR = 1.0").name))
    lab.commit()
    wheel(lab.root, "scale", "1", "FACTOR = 0.5")
    result = lab.compare("bandit", exits=1)
    assert (result["finding"], result["not_executed"]) == ("changed", {})


def test_another_index_for_the_same_versions_is_not_taken_for_tested(lab, python):
    lab.write("requirements.txt", "-f cpu\nscale==1")
    lab.commit()
    lab.write("requirements.txt", "-f cuda\nscale==1")
    assert "where packages come from" in str(lab.compare("bandit", exits=3)["unseen"])


def test_an_environment_that_a_script_makes_in_the_tree_is_listed(lab, python, tmp_path):
    made = f'uv venv -q --python "{python}" own && uv pip install -q -p own -r requirements.txt'
    lab.write("run.sh", f'{made} && exec own/bin/python "$@"')
    lab.edit("recipes/bandit.yaml", '"python"', '"sh", "run.sh"')
    pin(lab, "scale==1")
    lab.commit()
    pin(lab, "scale==2")
    assert blamed(lab.compare("bandit", exits=1)) == ["scale"]
