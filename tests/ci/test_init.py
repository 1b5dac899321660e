import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import yaml_files
from harness.ci import init as scaffold

from .nightly.workbench import converge, git, isolate

ROOT = Path(__file__).parents[2]
SOURCE = "git+https://example.invalid/harness.git@abc123"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    isolate(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def workflow(name):
    return yaml_files.read_mapping(ROOT / "ci" / "workflows" / f"converge-{name}.yml")


def requirements(folder):
    lines = (folder / scaffold.REQUIREMENTS).read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def test_the_first_recipe_learns_and_fails_when_it_does_not(folder):
    assert converge("init").code == 0
    assert converge("lint").code == 0
    assert converge("run", "first", "--seed", 1).code == 0
    assert converge("run", "first", "--seed", 1, "--set", "params.lr=0").code == 1
    assert converge("nightly", "plan", "--suite", "nightly", "--out", "plan").code == 2
    recipe = folder / "recipes" / "first.yaml"
    recipe.write_text(recipe.read_text().replace("# suites:", "suites:"))
    assert converge("nightly", "plan", "--suite", "nightly", "--out", "plan").code == 0
    (entry,) = json.loads((folder / "plan" / "plan.json").read_text())["entries"]
    assert entry["tests"][0]["id"] == "suites/test_first.py::test_first"


def test_nothing_is_overwritten(folder):
    (folder / "converge.yaml").write_text("mine")
    (folder / ".gitignore").symlink_to(folder / "nowhere")
    assert "kept  converge.yaml" in converge("init", "--github").out
    assert (folder / "converge.yaml").read_text() == "mine"
    assert not (folder / "nowhere").exists()
    assert "wrote" not in converge("init", "--source", SOURCE).out


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"", b".converge/\n__pycache__/\n"),
        (b"caf\xe9\r\n__pycache__", b"caf\xe9\r\n__pycache__\r\n.converge/\r\n"),
        (b"/.converge\n__pycache__/\n", b"/.converge\n__pycache__/\n"),
    ],
)
def test_gitignore_gains_what_it_lacks_once(folder, in_git, before, after):
    if in_git:
        git(folder, "init", "--quiet")
    (folder / ".gitignore").write_bytes(before)
    assert ("to .gitignore" in converge("init").out) == (before != after)
    assert "to .gitignore" not in converge("init").out
    assert (folder / ".gitignore").read_bytes() == after


@pytest.mark.parametrize(
    ("remote", "is_github"),
    [
        (None, False),
        ("https://gitlab.invalid/github/rl.git", False),
        ("git@github.invalid:acme/rl.git", True),
        ("https://github.acme.invalid/acme/rl", True),
    ],
)
def test_workflows_are_written_only_for_a_project_on_github(folder, remote, is_github):
    git(folder, "init", "--quiet")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    assert ("init --github" not in converge("init").out) == is_github
    assert (folder / ".github").exists() == is_github


def test_a_file_in_the_way_is_named(folder):
    (folder / "suites").write_text("")
    result = converge("init")
    assert result.code == 2 and "suites/test_first.py cannot be written" in result.err


def test_the_harness_is_never_installed_by_its_bare_name(folder, monkeypatch):
    monkeypatch.setattr(scaffold, "installed_source", lambda: None)
    assert "Before you push" in converge("init", "--github").out
    assert requirements(folder) == []
    (folder / scaffold.REQUIREMENTS).unlink()
    assert converge("init", "--source", "convergence-harness").code == 2
    assert converge("init", "--source", f"{SOURCE}\nother").code == 2
    converge("init", "--source", SOURCE)
    assert requirements(folder) == [f"convergence-harness[github,postgres] @ {SOURCE}"]


def test_a_git_install_is_pinned_without_its_password(folder, monkeypatch):
    origin = {
        "url": "https://me:pw@example.invalid/harness.git",
        "vcs_info": {"commit_id": "abc123"},
    }
    installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr(scaffold, "distribution", lambda _: installed)
    converge("init", "--github")
    assert requirements(folder) == [f"convergence-harness[github,postgres] @ {SOURCE}"]


@pytest.mark.parametrize("training", ["# nothing\r\n\r\n", "# mine\r\ntrl\r\n"])
def test_the_new_environment_comes_first_only_if_it_has_the_trainer(folder, training):
    """The action's own script, with stand-ins for Python and pip."""
    fresh, own = folder / "venv" / "bin", folder / "own"
    for program in (fresh / "python", fresh / "converge", own / "python"):
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text("#!/bin/sh\n")
        program.chmod(0o755)
    (folder / "training.txt").write_text(training)
    script = yaml_files.read_mapping(ROOT / "ci/setup/action.yml")["runs"]["steps"][-1]["run"]
    env = {"TRAINING": "true", "PYTHON": "true", "VENV": fresh.parent, "RUNNERS_PATH": own}
    env |= {"GITHUB_ACTION_PATH": folder, "GITHUB_PATH": folder / "path"}
    subprocess.run(["bash", "-ec", script], env=os.environ | env, check=True)
    path = (folder / "path").read_text().strip()
    assert Path(shutil.which("python", path=path)).parent == (fresh if "trl" in training else own)
    assert Path(shutil.which("converge", path=path)).resolve() == fresh / "converge"


def test_actionlint_accepts_the_workflows(folder):
    beside_python = str(Path(sys.executable).parent)
    actionlint = shutil.which("actionlint") or shutil.which("actionlint", path=beside_python)
    if actionlint is None:
        pytest.skip("actionlint is not installed. Run .ci/install-actionlint.")
    converge("init", "--github")
    git(folder, "init", "--quiet")
    shellcheck = shutil.which("shellcheck", path=beside_python) or "shellcheck"
    found = subprocess.run([actionlint, "-shellcheck", shellcheck], capture_output=True, text=True)
    assert found.returncode == 0, found.stdout + found.stderr


@pytest.mark.parametrize("path", [path for path in scaffold.FILES if path.endswith(".yml")])
def test_this_project_uses_the_templates_for_its_smoke_suite(path):
    template = (ROOT / "ci" / scaffold.FILES[path]).read_text()
    assert (ROOT / path).read_text() == template.replace("SUITE: nightly", "SUITE: smoke")


@pytest.mark.parametrize("name", ["nightly", "rerun-test"])
def test_test_jobs_hold_nothing_and_trusted_jobs_check_out_no_other_code(name):
    document = workflow(name)
    assert document["permissions"] == {} and "secrets." not in json.dumps(document["env"])
    test = document["jobs"].pop("test")
    assert test["permissions"] == {"contents": "read"}
    assert not re.search(r"secrets\.|github\.token", json.dumps(test))
    assert test["steps"][0]["with"]["persist-credentials"] is False
    assert test["steps"][0]["with"]["submodules"] == "recursive"
    for job in [test, *document["jobs"].values()]:
        for step in job["steps"]:
            assert "${{" not in step.get("run", "")
            assert job is test or "ref" not in step.get("with", {})
            if "download-artifact" in step.get("uses", ""):
                assert step["with"]["path"].startswith("${{ runner.temp }}/")
