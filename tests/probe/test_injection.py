import json
from dataclasses import replace
from pathlib import Path

from harness.launchers.base import Job
from harness.runs.probing import ProbeSettings, probe_files, probed, read_probe

RAY_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
JOB = Job("job", ["python"], {}, Path("/tree"), Path("/run"), Path("/run/run.log"), 1, 0, None)


def test_a_trainer_without_torch_runs_as_it_would(launch):
    found, done = launch("""
        import random, sys
        random.seed(1)
        print(random.random(), "torch" in sys.modules)
        sys.exit(3)
    """)
    assert (done.stdout, done.stderr, done.returncode) == ("0.13436424411240122 False\n", "", 3)
    assert (found.tensors.parameters, found.code.lines, found.code.used) == ({}, {}, {"train.py"})


def test_torch_is_hooked_once_it_is_imported_and_a_failure_to_is_reported(launch, tree):
    (tree / "torch").mkdir()
    (tree / "torch/__init__.py").write_text("name = 'not really'")
    found, done = launch("""
        import importlib.util
        assert importlib.util.find_spec("torch")
        import torch
        print(torch.name)
    """)
    assert (done.stdout, done.stderr) == ("not really\n", "")
    assert "could not hook torch's optimizers" in found.problems[0]


def test_a_sitecustomize_that_it_shadows_still_runs(launch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); mark = 7")
    script = "import sitecustomize; print(sitecustomize.mark)"
    found, done = launch(script, env={"PYTHONPATH": str(tmp_path)})
    assert (done.stdout, found.code.used) == ("theirs\n7\n", {"train.py"})


def test_a_log_that_cannot_be_written_costs_only_the_evidence(launch, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/probe").write_text("in the way")
    found, done = launch("print('fine')", lines_of=("train.py",))
    assert (done.stdout, done.stderr, found.code) == ("fine\n", "", None)


def test_lines_are_recorded_in_threads_and_children_and_up_to_a_kill(launch, tree):
    names = ["thread", "forked", "spawned", "killed", "never"]
    (tree / "pärts.py").write_text("".join(f"def {name}():\n    return 1\n" for name in names))
    (tree / "other.py").write_text("import pärts")
    (tree / "unused.py").write_text("x = 1")
    found, done = launch(
        """
        import multiprocessing, os, signal, threading
        from other import pärts
        if __name__ == "__main__":
            for worker in (
                threading.Thread(target=pärts.thread),
                multiprocessing.get_context("fork").Process(target=pärts.forked),
                multiprocessing.get_context("spawn").Process(target=pärts.spawned),
            ):
                worker.start()
                worker.join()
            pärts.killed()
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        lines_of=("pärts.py", "unused.py", "kernel.cu"),
    )
    assert done.returncode == -9, done.stderr
    assert found.code.lines == {"pärts.py": {1, 2, 3, 4, 5, 6, 7, 8, 9}}
    assert found.code.used == {"train.py", "other.py", "pärts.py"}


def test_the_tree_is_followed_through_a_library_and_through_a_link(launch, tree, tmp_path):
    (tmp_path / "link").symlink_to(tree)
    (tmp_path / "library.py").write_text("import plugin\ndef call(): return plugin.work()")
    (tree / "plugin.py").write_text("def work():\n    yield 1\n    yield 2\n    yield 3\n")
    script = f"""
        import sys
        sys.path[0] = {str(tmp_path / "link")!r}
        import library
        numbers = library.call()
        next(numbers), next(numbers)
    """
    found, _ = launch(script, env={"PYTHONPATH": str(tmp_path)}, lines_of=("plugin.py",))
    assert found.code.lines == {"plugin.py": {1, 2, 3}}


def test_a_record_that_a_kill_cut_short_is_passed_over(launch, tmp_path):
    launch("x = 1", lines_of=("train.py",))
    (log,) = (tmp_path / "run/probe").iterdir()
    log.write_text(log.read_text() + '{"file": "tra')
    assert read_probe(tmp_path / "run").code.lines == {"train.py": {1}}


def test_the_job_keeps_its_path_and_lists_the_files_to_ship(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/inherited")
    assert probed(JOB, ProbeSettings()).env["PYTHONPATH"] == "/run/probe-code:/inherited"
    job = probed(replace(JOB, env={"PYTHONPATH": "/own"}, files=("a.json",)), ProbeSettings())
    assert job.env["PYTHONPATH"] == "/run/probe-code:/own"
    assert job.files == ("a.json", *probe_files())
    assert not job.drives_ray


def test_ray_workers_get_the_probe_beside_what_the_stack_sends_them():
    config = {"runtime_env": {"env_vars": {"PYTHONPATH": "/verl", "KEPT": "1"}}}
    job = probed(replace(JOB, env={RAY_CONFIG: json.dumps(config)}), ProbeSettings(nudge=2))
    sent = json.loads(job.env[RAY_CONFIG])["runtime_env"]["env_vars"]
    assert (sent["PYTHONPATH"], sent["KEPT"]) == ("/run/probe-code:/verl", "1")
    assert sent["CONVERGE_PROBE_NUDGE"] == "2"


def test_files_outside_the_tree_are_recorded_as_read_or_written(launch, tree, tmp_path):
    (tmp_path / "rows").write_text("1")
    (tree / "linked").symlink_to(tmp_path / "rows")
    (tree / "config.yaml").write_text("a: 1")
    found, _ = launch("open('linked').read(), open('config.yaml').read(), open('../cache', 'w')")
    assert found.code.used == {"train.py", "linked", "config.yaml"}
    assert found.code.read_outside == {str(tmp_path / "rows")}
    assert found.code.written_outside == {str(tmp_path / "cache")}
