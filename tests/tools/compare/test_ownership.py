"""A side owns what it writes, and runs its own code, builds and packages."""

import os
import shutil
import sys

import pytest

from harness.execution import ignored, run_trees
from harness.launchers.overlay import Overlay, can_overlay

CLOBBER = """
os.makedirs("out", exist_ok=True)
for name in os.listdir("out"):
    os.remove(f"out/{name}")
open("out/last.txt", "w").write(str(logits))
open("data/payoffs.json", "w").write("[]")
"""


def in_the_trainer(lab, code, before="log = "):
    lab.edit("train.py", before, f"{code}\n{before}")
    lab.commit()


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(ignored, "MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(ignored, "MAX_COPIED_BYTES_UNPROTECTED", 0)


@pytest.fixture
def overlays(tmp_path):
    (tmp_path / "tried").mkdir()
    if not can_overlay(Overlay([str(tmp_path / "tried")], str(tmp_path / "overlay"), "/")):
        pytest.skip("This machine allows no overlay.")


@pytest.fixture
def no_overlays(monkeypatch):
    monkeypatch.setattr(run_trees, "can_overlay", lambda overlay: False)


@pytest.mark.parametrize("fixtures", [["no_overlays"], ["overlays", "all_is_large"]])
def test_no_side_changes_the_users_ignored_files(lab, request, fixtures):
    for name in fixtures:
        request.getfixturevalue(name)
    lab.write(".gitignore", ".converge/\ndata/\nout\n")
    (lab.scratch / "elsewhere").mkdir()
    (lab.root / "out").symlink_to(lab.scratch / "elsewhere")
    lab.write("out/best.txt", "three weeks")
    lab.write("train.py", (lab.root / "train.py").read_text() + CLOBBER)
    lab.commit()
    lab.edit("train.py", "str(logits)", "str(logits[::-1])")
    (difference,) = lab.compare("bandit", exits=1)["saved"]
    assert difference["file"] == "out/last.txt"
    assert [path.read_text() for path in (lab.root / "out").iterdir()] == ["three weeks"]
    assert (lab.root / "data/payoffs.json").read_text().startswith("[0.1")
    assert not list((lab.root / ".converge/trees").glob("[!.]*"))


@pytest.mark.parametrize(("machine", "code"), [("overlays", 0), ("no_overlays", 3)])
def test_a_path_into_the_checkout_that_is_written_in_the_code_harms_nothing(
    lab, request, machine, code
):
    request.getfixturevalue(machine)
    in_the_trainer(lab, f"os.remove('{lab.root}/data/payoffs.json')")
    lab.refactor()
    assert ("may not write" in str(lab.compare("bandit", exits=code))) == bool(code)
    assert (lab.root / "data/payoffs.json").exists()


def test_large_data_that_cannot_be_protected_is_named_until_it_is_listed(
    lab, all_is_large, no_overlays
):
    lab.refactor()
    said = " ".join(lab.compare("bandit", exits=3)["problems"])
    assert "not given data" in said and "compare.inputs" in said
    lab.recipe("bandit", compare={"inputs": ["data/payoffs.json"]})
    lab.compare("bandit", exits=0)


@pytest.mark.parametrize("folder", ["'data'", "os.environ['CONVERGE_CACHE_DIR']"])
def test_neither_side_reads_what_the_other_cached(lab, folder):
    cached = (
        f"os.makedirs({folder}, exist_ok=True); path = {folder} + '/k'\n"
        "if not os.path.exists(path): open(path, 'w').write('1.0')\n"
        "lr *= float(open(path).read())"
    )
    in_the_trainer(lab, cached)
    lab.edit("train.py", "'1.0'", "'0.5'")
    assert lab.compare("bandit", "--jobs", 1, exits=1)["stage"] == "update"
    assert not (lab.root / "data/k").exists()


def test_a_cache_outside_the_trees_that_hides_the_change_is_no_pass(lab):
    path = lab.scratch / "k"
    in_the_trainer(lab, f"if not os.path.exists('{path}'):\n    open('{path}', 'w').write('1.0')")
    in_the_trainer(lab, f"lr *= float(open('{path}').read())")
    lab.edit("train.py", "'1.0'", "'0.5'")
    lab.refactor()
    lab.recipe("bandit", setup=["true"])
    assert "which the other wrote" in lab.compare("bandit", exits=3)["problems"][0]


BUILD = ["sh", "-c", "test -e scale.so || cp scale.c scale.so"]


@pytest.mark.parametrize("by", ["flag", "recipe"])
def test_each_side_builds_its_own_and_never_gets_a_stale_build(lab, by):
    lab.write(".gitignore", ".converge/\ndata/\n*.so\n")
    for name in ("scale.c", "scale.so"):
        lab.write(name, "1.0")
    in_the_trainer(lab, "lr *= float(open('scale.so').read())")
    lab.refactor()
    lab.compare("bandit", exits=0)
    lab.write("scale.c", "0.5")
    assert "--setup" in " ".join(lab.compare("bandit", exits=3)["problems"])
    if by == "recipe":
        lab.recipe("bandit", setup=BUILD)
        lab.git("commit", "--quiet", "-m", "Build", "recipes")
    flag = ["--setup", f"sh -c '{BUILD[2]}'"] * (by == "flag")
    result = lab.compare("bandit", *flag, exits=1)
    assert (result["stage"], result["not_executed"]) == ("update", {})
    assert (lab.root / "scale.so").read_text() == "1.0"


def test_what_the_set_up_installs_is_the_sides_alone(lab):
    lab.write("factor.txt", "K = 1.0")
    in_the_trainer(lab, "from installed_by_test import K; lr *= K")
    lab.write("factor.txt", "K = 0.5")
    install = (
        "import os, shutil, site; top = site.getsitepackages()[0]; "
        "shutil.copy('factor.txt', top + '/installed_by_test.py'); "
        "os.mkdir(top + '/installed_by_test-1.dist-info')"
    )
    assert lab.compare("bandit", "--setup", f'{sys.executable} -c "{install}"', exits=1)["stage"]
    assert not [top for top in sys.path if os.path.exists(f"{top}/installed_by_test.py")]  # noqa: PTH110


def test_a_library_that_is_installed_and_not_the_sides_own_is_no_pass(lab, monkeypatch):
    lab.write("python/library/__init__.py", "K = 1.0\n")
    shutil.copytree(lab.root / "python", lab.scratch / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(lab.scratch / "site-packages"))
    in_the_trainer(lab, "from library import K; lr *= K")
    lab.write("python/library/__init__.py", "K = 0.0\n")
    lab.refactor()
    assert "an installed copy of python/library" in lab.compare("bandit", exits=3)["problems"][0]


def test_a_file_that_git_filters_reaches_the_base_as_the_user_sees_it(lab):
    """Git LFS is such a filter."""
    for direction in ("clean", "smudge"):
        lab.git("config", f"filter.turn.{direction}", "rev")
    lab.write(".gitattributes", "rate.bin filter=turn\n")
    lab.write("rate.bin", "1.25\n")
    in_the_trainer(lab, "lr *= float(open('rate.bin').read())")
    lab.refactor()
    lab.compare("bandit", exits=0)
    lab.write("rate.bin", "1.250\n")
    lab.compare("bandit", exits=0)


def test_a_submodule_brings_its_ignored_files_and_its_edits_are_followed(lab):
    inner = lab.scratch / "inner"
    inner.mkdir()
    (inner / ".gitignore").write_text("*.bin\n")
    (inner / "rate.py").write_text("def rate():\n    return float(open('lib/k.bin').read())\n")
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        lab.git("-C", str(inner), *words)
    lab.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner), "lib")
    lab.write("lib/k.bin", "1.0")
    in_the_trainer(lab, "from lib.rate import rate; lr *= rate()")
    lab.edit("lib/rate.py", "return ", "return 1 * ")
    assert lab.compare("bandit", exits=0)["change_ran"]


def test_a_set_up_that_adds_to_shared_data_hides_none_of_it(lab, overlays, all_is_large):
    in_the_trainer(lab, "open('data/prepared')")
    lab.refactor()
    lab.compare("bandit", "--setup", "cp data/payoffs.json data/prepared", exits=0)
    assert not (lab.root / "data/prepared").exists()


@pytest.mark.parametrize(
    "harm", ["open(KEPT + '/best.pt', 'w')", "shutil.rmtree(KEPT)", "os.rename(KEPT, KEPT + '2')"]
)
def test_a_checkpoint_outside_the_checkout_is_not_overwritten(lab, harm):
    (kept := lab.scratch / "kept").mkdir()
    (kept / "best.pt").write_text("three weeks")
    in_the_trainer(lab, f"import shutil; KEPT = {str(kept)!r}; {harm}")
    lab.refactor()
    assert "may not overwrite or delete" in str(lab.compare("bandit", exits=3))
    assert (kept / "best.pt").read_text() == "three weeks"


def test_a_run_may_replace_what_it_made_outside_the_checkout(lab):
    own = f"'{lab.scratch}/%d.pt' % os.getpid()"
    in_the_trainer(lab, f"open({own}, 'w'); open({own}, 'w'); os.remove({own})")
    lab.refactor()
    lab.compare("bandit", exits=0)
