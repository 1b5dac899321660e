"""Patches reach a scratch copy, and never the user's files."""

import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.audit import trees
from harness.tools.audit.catalogue import read_faults
from harness.tools.audit.stored import bundled_faults
from harness.tools.audit.trees import NotApplied, Scratch, Tree, tree_to_patch


def copy_of(lab, patch=""):
    home = lab.root / ".converge"
    return Scratch(home / "copies", home).copy_of(Tree(lab.root, lab.root), patch)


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
    assert [control["in_copy"] for control in result["controls"]] == [True, False]
    assert (lab.root / "train.py").read_text() == before
    assert not list((lab.root / ".converge").rglob("train.py"))


def test_what_fails_only_because_the_copy_lacks_a_file_is_not_caught(lab):
    source = (lab.root / "train.py").read_text()
    source = source.replace("lr * 100", 'lr * 100 * os.path.exists("data.bin")')
    write(lab.root, **{"train.py": source, "data.bin": "", ".gitignore": "*.bin"})
    lab.faults(harmless=lab.patch("0.05", "0.06"))
    result = lab.audit(controls=2, exits=1)
    assert result["faults"]["harmless"]["cells"][0]["status"] == "unproven"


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
    assert {path.name for path in copy.iterdir()} == names
    assert [path.name for path in (copy / "lib").iterdir()] == ["inner"]
    assert (copy / "data/big").exists()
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
    with pytest.raises(NotApplied, match=reason):
        copy_of(lab, patch)
    assert (lab.root / "data/file").read_text() == "a\n"
    assert not (lab.root / "out").exists()


def test_a_diff_may_lose_its_last_blank_lines(lab):
    write(lab.root, one="a\n\n\nz\n")
    copy = copy_of(lab, "--- a/one\n+++ b/one\n@@ -1,3 +1,3 @@\n-a\n+b")
    assert (copy / "one").read_text() == "b\n\n\nz\n"


def test_a_tree_that_is_too_large_is_refused(lab, monkeypatch):
    monkeypatch.setattr(trees, "MAX_BYTES", 10)
    with pytest.raises(NotApplied, match="too much to copy"):
        copy_of(lab)


def test_the_reference_trainer_is_patched_where_it_is_installed(lab):
    (lab.root / "recipes/mine.yaml").unlink()
    project = Project(lab.root / "recipes")  # It has no recipes of its own.
    template = project.catalog.one("clevr-cpu")
    patch = "--- /dev/null\n+++ b/harness/planted.py\n@@ -0,0 +1 @@\n+print('planted')\n"
    tree = tree_to_patch(plan_run(template, project), patch)
    copy = Scratch(lab.root / "copies", project.home).copy_of(tree, patch)
    job = plan_run(template.in_copy(tree.root, copy), project).job
    command = [sys.executable, "-m", "harness.planted"]
    ran = subprocess.run(command, cwd=job.cwd, env=job.env, capture_output=True, text=True)
    assert ran.stdout == "planted\n"
    assert not (Path(harness.__file__).parent / "planted.py").exists()


def test_the_bundled_harmless_patches_apply_to_the_trainer(tmp_path):
    package = Path(harness.__file__).parent
    patches = [fault.patch for fault in read_faults(bundled_faults()).values() if fault.harmless]
    scratch = Scratch(tmp_path / "copies", tmp_path)
    assert patches
    for patch in patches:
        assert scratch.copy_of(Tree(package.parent, package / "trainer"), patch).is_dir()
