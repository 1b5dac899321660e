"""Forked jobs behave as fresh ones do. The module `wave` stands in for torch."""

import os
import sys
import time
from contextlib import closing
from itertools import count

import psutil
import pytest

from harness.launchers.base import Job
from harness.launchers.forking import ForkingLauncher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
WAS_FORKED = "import sys; print('wave' in sys.modules)\n"


@pytest.fixture(scope="module")
def launcher():
    with closing(ForkingLauncher()) as launcher:
        launcher.preload("mine", [sys.executable], ["wave", "absent_module"])
        yield launcher


@pytest.fixture
def run(launcher, tmp_path):
    numbers = count()

    def run(code, env=None, timeout=60, before=(), files=None):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        for name, text in {"train.py": code, **(files or {})}.items():
            (folder / name).write_text(text)
        env = {"OUT": str(folder), "PYTHONPATH": str(folder), **(env or {})}
        command = [*before, sys.executable, "train.py", "an argument"]
        job = Job("mine", command, env, folder, folder, folder / "run.log", 1, 0, timeout)
        handle = launcher.submit(job)
        while (state := launcher.poll([handle])[0]).phase != "ended":
            time.sleep(0.02)
        return state, job.log.read_text(), folder

    return run


def test_a_fork_has_its_own_arguments_folder_environment_and_sitecustomize(run):
    code = WAS_FORKED + "import os; print(sys.argv[1], os.getcwd(), os.environ['OUT'], sys.probed)"
    state, log, folder = run(code, files={"sitecustomize.py": "import sys; sys.probed = 7"})
    assert (state.failure, log) == (None, f"True\nan argument {folder} {folder} 7\n")


def test_what_one_fork_does_never_reaches_the_next(run):
    code = WAS_FORKED + "import wave; print(hasattr(wave, 'spoilt')); wave.spoilt = True"
    assert [run(code)[1] for _ in range(2)] == ["True\nFalse\n"] * 2


def test_a_fork_ends_as_python_does(run):
    code = "import atexit, os\nos.kept = open('out', 'w')\natexit.register(os.kept.write, 'late')\n"
    state, log, folder = run(WAS_FORKED + code + "sys.exit(3)")
    assert "status 3" in state.failure
    assert (log, (folder / "out").read_text()) == ("True\n", "late")
    assert "ZeroDivisionError" in run("1 / 0")[1]
    assert "signal 11" in run("import os; os.kill(os.getpid(), 11)")[0].failure


def test_a_fork_that_hangs_is_ended_with_all_that_it_started(run):
    code = "import os, time\nos.fork() or os.setsid()\nos.write(1, b'%d ' % os.getpid())\n"
    state, log, _ = run(code + "time.sleep(600)", timeout=2)
    assert state.cause == "timeout"
    assert [psutil.pid_exists(int(pid)) for pid in log.split()] == [False, False]
    assert run(WAS_FORKED)[1] == "True\n"


def test_it_starts_afresh_where_the_imports_could_have_differed(run):
    changed = run(WAS_FORKED, before=["env", "OMP_NUM_THREADS=7"])[1]
    assert changed.endswith("since the job changed OMP_NUM_THREADS.\nFalse\n")
    # `wave` imports `struct`, which this tree has its own version of.
    code = "import struct; print(struct.__file__)"
    _, log, folder = run(code, files={"struct.py": ""})
    assert log.endswith(f"has its own struct.\n{folder}{os.sep}struct.py\n")
