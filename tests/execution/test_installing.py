import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.execution.environments import NoEnvironment, installed_in
from harness.execution.installing import environment_with, mixture
from harness.execution.package_links import link_packages
from harness.git import git
from harness.runs.declared import read_declared
from harness.runs.installed import lack_of
from tests.wheels import UV, install, wheel

LOCAL = "--no-index\n--find-links ../wheels\n"


@pytest.fixture
def parent(tmp_path, monkeypatch):
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    monkeypatch.setenv("PATH", f"{Path(UV).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    python = tmp_path / "venv/bin/python"
    for name in ("scale", "heavy"):
        install(python, wheel(tmp_path / "installed", name, "1.0"))
    wheel(tmp_path / "wheels", "scale", "2.0", requires=["heavy", "helper"])
    wheel(tmp_path / "wheels", "helper", "1.0")
    return python


def versions(python):
    return {name: each.version for name, each in installed_in(python).items() if name != "python"}


def built(python, tree, said):
    own = read_declared(tree, Path(), "3.11.7").packages
    lack = lack_of(own, [[each for each in own if each.name == "heavy"]], installed_in(python))
    return environment_with(lack, python, tree.parent / "home", [tree], said.append).python


def tree_with(tmp_path, name, text):
    (tree := tmp_path / "tree").mkdir()
    (tree / name).write_text(text)
    return tree


def test_a_bump_is_built_once_and_can_be_mixed(tmp_path, parent):
    tree, said = tree_with(tmp_path, "requirements.txt", f"{LOCAL}scale==2.0\nheavy==1.0"), []
    python = built(parent, tree, said)
    assert (built(parent, tree, said), said) == (python, ["Installing scale."])
    assert versions(python) == {"scale": "2.0", "heavy": "1.0", "helper": "1.0"}
    assert versions(parent) == {"scale": "1.0", "heavy": "1.0"}
    mixed = mixture(python, parent, ["scale", "helper"], tmp_path / "home")
    assert versions(mixed) == versions(parent)
    assert subprocess.check_output([mixed.with_name("scale")]) == b"1.0\n"


def test_a_lock_that_uv_wrote_is_followed(tmp_path, parent):
    project = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["scale"]\n'
    tree = tree_with(tmp_path, "pyproject.toml", project)
    wheel(tmp_path / "wheels", "heavy", "3.0")
    lock = [UV, "lock", "-q", "--no-index", "--find-links", "../wheels", "--python", parent]
    subprocess.run(lock, cwd=tree, check=True)
    wheel(tmp_path / "wheels", "helper", "2.0")
    assert versions(built(parent, tree, [])) == {"scale": "2.0", "heavy": "1.0", "helper": "1.0"}


def test_a_failure_gives_the_installers_last_lines_masked(tmp_path, parent, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "s3cr3tvalue99")
    tree = tree_with(tmp_path, "requirements.txt", f"{LOCAL}scale==7+s3cr3tvalue99")
    with pytest.raises(NoEnvironment, match="scale could not be installed") as raised:
        built(parent, tree, [])
    said = " ".join(raised.value.log_tail)
    assert "scale==7" in said and "s3cr3tvalue99" not in said
    assert [path.suffix for path in (tmp_path / "home/environments").iterdir()] == [".lock"]


def test_a_library_finds_the_chosen_version_of_its_neighbour(tmp_path):
    def package(site, name, file):
        (info := tmp_path / site / f"{name}.dist-info").mkdir(parents=True)
        (info / "RECORD").write_text(f"{file},,\n")
        (path := info.parent / file).parent.mkdir(parents=True)
        path.write_text(name)
        return info

    package("old", "cudnn-1", "nvidia/cudnn/libcudnn.so.9")
    chosen = [
        package("old", "torch-1", "torch/lib/libtorch.so"),
        package("old", "nccl-1", "nvidia/nccl/libnccl.so"),
        package("new", "cudnn-2", "nvidia/cudnn/libcudnn.so.9"),
    ]
    link_packages(chosen, [tmp_path / "old"], tmp_path / "view", without="")
    beside = tmp_path / "view/torch/lib/../../nvidia"
    assert sorted(path.read_text() for path in beside.glob("*/lib*")) == ["cudnn-2", "nccl-1"]


def test_a_token_is_masked_wherever_it_is_in_a_url(tmp_path, parent, monkeypatch):
    secrets = "inthevariable", "InThePathOfIt", "inthequery1234"
    url = "https://example.invalid/{}/simple/?t={}".format(*secrets[1:])
    (uv := tmp_path / "uv").write_text(f"#!/bin/sh\necho '{url} no /{secrets[1]}/x' $WHO; exit 1")
    uv.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("WHO", secrets[0])
    tree = tree_with(tmp_path, "requirements.txt", "-f /${WHO}\nscale==7")
    with pytest.raises(NoEnvironment) as raised:
        built(parent, tree, [])
    assert raised.value.log_tail == [
        "https://example.invalid/REDACTED/simple/?t=REDACTED no /REDACTED/x REDACTED"
    ]


def test_pip_installs_a_link_that_hides_its_name_and_keeps_its_version(tmp_path, parent):
    settings = parent.parents[1] / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("uv =", "other ="))
    made = wheel(repository := tmp_path / "fork", "scale", "1.0", "FORKED = True")
    (repository / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (repository / "backend.py").write_text(
        "import shutil\ndef build_wheel(folder, *_, **__):\n"
        f"    shutil.copy({made.name!r}, folder)\n    return {made.name!r}"
    )
    git(repository, "init", "-q")
    git(repository, "add", "--all")
    git(repository, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "Fork")
    tree = tree_with(tmp_path, "requirements.txt", f"--no-index\ngit+{repository.as_uri()}")
    assert installed_in(built(parent, tree, []))["scale"].commit
