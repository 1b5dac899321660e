"""Patches reach a scratch copy, and never the user's files."""

import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.execution import trees
from harness.execution.run_trees import open_run_tree
from harness.execution.trees import NotPrepared, Trees
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.audit.catalogue import read_faults
from harness.tools.audit.sources import Sources
from harness.tools.audit.stored import bundled_faults


def copy_of(lab, patch=""):
    project = Project()
    filed = plan_run(project.catalog.one("mine"), project)
    return Sources(project).sides(filed, patch)[1].tree.copy


def write(root, **files):
    for name, text in files.items():
        path = root / name.replace("__", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def test_a_patch_is_planted_in_a_copy_and_the_copy_is_removed(lab, monkeypatch):
    lab.commit()
    monkeypatch.setenv("GIT_DIR", str(lab.root / ".git"))  # as in a git hook
    before = (lab.root / "train.py").read_text()
    flat = lab.patch("lr * 100", "0")["patch"]
    (lab.root / "faults/flat.patch").write_text(f"diff --git a/train.py b/train.py\n{flat}")
    lab.faults(flat={"patch": "flat.patch"})
    result = lab.audit(controls=2)
    assert result["faults"]["flat"]["status"] == "caught"
    assert (lab.root / "train.py").read_text() == before
    assert not list(lab.root.glob(".converge/trees/[!.]*/"))  # A hidden one is being deleted.


def test_every_run_gets_the_ignored_data_and_owns_what_it_writes(lab):
    source = (lab.root / "train.py").read_text()
    reads = 'lr *= float(open("out/scale").read())\nopen("out/scale", "w").write("0")\n'
    source = source.replace("while mode", reads + "while mode")
    write(lab.root, **{"train.py": source, "out__scale": "1", ".gitignore": "out/"})
    lab.faults(pause=lab.patch("0.05", "0.06", before=source) | {"harmless": True}, gap="gap")
    result = lab.audit(controls=2)
    assert [run["status"] for run in (*result["controls"], *result["harmless"])] == ["pass"] * 3
    assert [check["catches"] for check in result["checks"]] == [[], ["gap"], []]
    assert (lab.root / "out/scale").read_text() == "1"


@pytest.mark.parametrize("named", ["train.py", "rl/train.py"])
def test_a_project_in_a_subfolder_is_copied_from_the_top(lab, monkeypatch, named):
    lab.commit()
    write(lab.root, shared="", rl__new="")
    lab.git("mv", "train.py", "recipes", "rl")
    monkeypatch.chdir(lab.root / "rl")
    copy = copy_of(lab, lab.patch("lr * 100", "0", named)["patch"])
    assert (copy / "shared").exists() and "lr * 100" not in (copy / "rl/train.py").read_text()
    write(lab.root, **{".gitignore": "rl/"})
    lab.git("rm", "-rf", "--cached", "rl")
    assert (copy_of(lab) / "train.py").exists()


@pytest.mark.parametrize("in_git", [False, True])
def test_a_copy_holds_source_alone(lab, in_git):
    if in_git:
        lab.commit()
    write(lab.root, new="", out__big="", env__python="", lib__inner="", **{".gitignore": "out/"})
    write(lab.root, **{"env__pyvenv.cfg": "", ".converge__run": ""})
    lab.git("init", "lib")
    (lab.root / "data").symlink_to("out")
    (lab.root / "alias.py").symlink_to(lab.root / "train.py")
    copy = copy_of(lab, lab.patch("lr * 100", "0")["patch"])
    names = {".gitignore", "alias.py", "data", "lib", "new", "recipes", "train.py"}
    assert {path.name for path in copy.iterdir()} - {".git"} == names
    assert [path.name for path in (copy / "lib").iterdir()] == ["inner"]
    assert (copy / "data").resolve() == copy / "out"  # which each run is given a copy of
    assert "lr * 100" not in (copy / "alias.py").read_text()
    assert "lr * 100" in (copy_of(lab) / "train.py").read_text()


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ("--- a/gone.py\n+++ b/gone.py\n@@ -1 +1 @@\n-a\n+b\n", "gone.py: No such file"),
        ("--- a/one\n+++ b/one\n@@ -1 +1 @@\n-x\n+b\n", "does not apply"),
        ("--- a/one\n+++ b/one\n@@ -1 +1 @@\n-a\n+a\n", "changes nothing"),
        ("--- /dev/null\n+++ b/../../../out\n@@ -0,0 +1 @@\n+b\n", "does not apply"),
        ("--- a/link/file\n+++ b/link/file\n@@ -1 +1 @@\n-a\n+b\n", "does not apply"),
    ],
)
def test_a_patch_that_does_not_fit_says_why(lab, patch, reason):
    write(lab.root, one="a\n", data__file="a\n", **{".gitignore": "data/"})
    (lab.root / "link").symlink_to("data")
    with pytest.raises(NotPrepared, match=reason):
        copy_of(lab, patch)
    assert (lab.root / "data/file").read_text() == "a\n"
    assert not (lab.root / "out").exists()


def test_a_diff_may_lose_its_last_blank_lines(lab):
    write(lab.root, one="a\n\n\nz\n")
    copy = copy_of(lab, "--- a/one\n+++ b/one\n@@ -1,3 +1,3 @@\n-a\n+b")
    assert (copy / "one").read_text() == "b\n\n\nz\n"


def test_a_tree_that_is_too_large_is_refused(lab, monkeypatch):
    monkeypatch.setattr(trees, "MAX_FILES", 1)
    with pytest.raises(NotPrepared, match="too many to copy"):
        copy_of(lab)


def test_the_reference_trainer_is_patched_where_it_is_installed(lab):
    (lab.root / "recipes/mine.yaml").unlink()
    project = Project(lab.root / "recipes")  # It has no recipes of its own.
    template = project.catalog.one("clevr-cpu")
    patch = "--- /dev/null\n+++ b/harness/planted.py\n@@ -0,0 +1 @@\n+print('planted')\n"
    plan = plan_run(Sources(project).sides(plan_run(template, project), patch)[1].template, project)
    open_run_tree(plan, may_overlay=False)
    job, command = plan.job, [sys.executable, "-m", "harness.planted"]
    ran = subprocess.run(command, cwd=job.cwd, env=job.env, capture_output=True, text=True)
    assert ran.stdout == "planted\n"
    assert not (Path(harness.__file__).parent / "planted.py").exists()


def test_the_bundled_harmless_patches_apply_to_the_trainer(tmp_path):
    package = Path(harness.__file__).parent
    patches = [fault.patch for fault in read_faults(bundled_faults()).values() if fault.harmless]
    assert patches
    with Trees(package.parent, tmp_path, "harness/trainer") as trainer:
        for patch in patches:
            assert trainer.copy_of(None, patch).copy.is_dir()
