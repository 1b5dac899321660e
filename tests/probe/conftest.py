import os
import subprocess
import sys
import textwrap

import pytest

from harness.files import write_whole
from harness.launchers.base import Job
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
