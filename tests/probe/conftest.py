import inspect
import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness.files import write_whole
from harness.launchers.base import Job
from harness.probe.converge_probe import log
from harness.runs.probing import ProbeSettings, probe_files, probed, read_probe

# The probe follows lines in another way from Python 3.12 on, and must run under 3.9 too.
PYTHON = os.environ.get("PROBE_TEST_PYTHON", sys.executable)


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    return tmp_path / "tree"


@pytest.fixture
def launch(tmp_path, tree):
    """Runs train.py under the probe, and gives the probe's log and the finished process."""

    def run(script, *, run_dir="run", env=None, arguments=(), lines_of=(), **settings):
        (tree / "train.py").write_text(textwrap.dedent(script).lstrip("\n"))
        folder = tmp_path / run_dir
        command = [PYTHON, "train.py", *arguments]
        job = Job("job", command, env or {}, tree, folder, folder / "run.log", 1, 0, None)
        chosen = ProbeSettings(**{"followed": dict.fromkeys(lines_of, ())} | settings)
        job = probed(job, chosen, [tree])
        for name, text in probe_files(chosen).items():
            write_whole(folder / name, text)
        done = subprocess.run(
            job.command, cwd=tree, env=os.environ | job.env, capture_output=True, text=True
        )
        return read_probe(folder), done

    return run


@pytest.fixture(scope="package")
def server():
    command = [sys.executable, str(Path(__file__).with_name("forking_server.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        yield process


@pytest.fixture
def in_child(server, tmp_path):
    """Runs a function under the probe, and gives the tensors and what the function returned."""
    numbers = itertools.count()

    def run(
        function,
        *arguments,
        nudge=0,
        folder=None,
        probe=True,
        problems=0,
        draws=None,
        float32=False,
    ):
        run_dir = tmp_path / (folder or str(next(numbers)))
        write_whole(run_dir / log.DRAWS_FILE, json.dumps(draws or {}))
        env = {
            log.LOGS_VARIABLE: str(run_dir / "probe"),
            log.NUDGE_VARIABLE: str(nudge),
            log.FLOAT32_VARIABLE: "1" * float32,
            log.TENSORS_VARIABLE: "1",
        }
        request = {
            "source": textwrap.dedent(inspect.getsource(function)),
            "name": function.__name__,
            "arguments": arguments,
            "env": probe and env,
            "draws": str(run_dir / log.DRAWS_FILE),
        }
        print(json.dumps(request), file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline())
        assert "error" not in reply, reply["error"]
        found = read_probe(run_dir)
        assert len(found.problems) == problems, found.problems
        return found.tensors, reply["result"]

    return run
