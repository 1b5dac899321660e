"""A plan that trains from a copy of its source tree."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from harness.recipe.project import Project
from harness.recipe.tree import TreeCopy
from harness.runs.plan import plan_run


@pytest.fixture
def trees(tmp_path, monkeypatch):
    """The copy lies inside the source, as under the default CONVERGE_HOME."""
    source = tmp_path / "my tr\u00e9e"
    copy = source / ".converge" / "run-1" / "copy"
    for name in ("CONVERGE_HOME", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    for tree in (source, copy):
        for name in ("train.py", "lib/a b.py", "src/package.py"):
            write(tree / name, f"WHERE = {tree.name!r}")
    for name in ("data/rows.json", ".venv/bin/python", "added.py"):
        write(source / name)
    write(tmp_path / f"{source.name} 2" / "train.py")
    return source, copy


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def job_of(source, copy, root=None, **keys):
    root = root or source
    keys = {"stack": "command", "command": ["true"], "metrics": "log.jsonl", "max_steps": 1} | keys
    write(root / "recipes" / "mine.yaml", json.dumps(keys, ensure_ascii=False))
    project = Project(root)
    # With this run folder, the run's own tree is the prepared one.
    tree = TreeCopy(source, copy, source / ".converge", ignored=("data",), environments=(".venv",))
    template = replace(project.catalog.one("mine"), tree=tree)
    return plan_run(template, project, run_dir=source / ".converge" / "runs" / "1").job


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("SOURCE", "COPY"),
        ("SOURCE/lib/a b.py", "COPY/lib/a b.py"),
        ("--config=SOURCE/lib/", "--config=COPY/lib/"),
        ("{{ recipe_dir }}/../train.py", "COPY/train.py"),
        ("SOURCE/lib/*.py", "COPY/lib/*.py"),
        ("SOURCE/not yet written", "COPY/not yet written"),
        ("cd SOURCE; python SOURCE/train.py a/b", "cd COPY; python COPY/train.py a/b"),
        ("[SOURCE/data/rows.json,SOURCE/lib]", "[COPY/data/rows.json,COPY/lib]"),
        ("SOURCE/data/cache/new", "COPY/data/cache/new"),
        ("SOURCE/added.py", None),
        ("SOURCE/.venv/bin/python", None),
        ("SOURCE 2/train.py", None),
        ("SOURCE-old/train.py", None),
        ("/mirrorSOURCE/train.py", None),
        ("COPY/train.py", None),
    ],
)
def test_paths_move_but_for_environments_and_uncommitted_scripts(trees, word, expected):
    def spelt(text):
        return text.replace("SOURCE", str(trees[0])).replace("COPY", str(trees[1]))

    job = job_of(*trees, command=["run", spelt(word)], env={"WORD": spelt(word)})
    assert job.command[1] == job.env["WORD"] == spelt(expected or word)


def test_the_job_runs_in_the_copy_and_logs_outside_it(trees):
    source, copy = trees
    job = job_of(source, copy, source / "lib", command=["../.venv/bin/python", "{{ run_dir }}/x"])
    assert job.cwd == copy / "lib"
    assert os.path.normpath(job.command[0]) == str(source / ".venv/bin/python")
    assert job.command[1] == f"{job.run_dir}/x"
    assert job.env["CONVERGE_RUN_DIR"] == str(job.run_dir)


def test_a_committed_file_that_the_copy_lacks_is_not_taken_from_the_source(trees):
    source, copy = trees
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "added.py"], [*identity, "commit", "-m", "Add"]):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
    job = job_of(source, copy, command=["python", f"{source}/added.py"])
    assert job.command[1] == f"{copy}/added.py"


def test_the_copy_is_imported_before_an_installed_source(trees, monkeypatch):
    source, copy = trees
    monkeypatch.syspath_prepend(source / "lib")
    monkeypatch.syspath_prepend("the script's own folder")
    job = job_of(source, copy)
    assert job.env["PYTHONPATH"].split(os.pathsep) == [str(copy), f"{copy}/src", f"{copy}/lib"]
    script = f"import sys; sys.path.append({str(source / 'src')!r}); import package as p"
    command = [sys.executable, "-c", f"{script}; print(p.WHERE)"]
    assert subprocess.check_output(command, env=job.env, text=True) == "copy\n"


def test_ray_workers_of_a_checkout_stack_import_the_copy(trees, tmp_path, monkeypatch):
    source, copy = trees
    monkeypatch.setenv("NEMO_RL_DIR", str(source))
    params = {"entrypoint": "train.py", "config": "grpo.yaml"}
    job = job_of(source, copy, tmp_path / "project", stack="nemo-rl", command=[], params=params)
    workers = json.loads(job.env["RAY_JOB_CONFIG_JSON_ENV_VAR"])["runtime_env"]["env_vars"]
    assert (job.cwd, workers["PYTHONPATH"]) == (copy, str(copy))
