import compileall
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from . import forked
from .ci.nightly.workbench import Repo, isolate

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
LONG_FILES = ("tests/launchers/clusters/", "tests/test_manual.py", "tests/tools/", "tests/trainer/")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, every command that a test starts would compile all anew."""
    if not hasattr(config, "workerinput"):
        for package in ("check_metrics", "harness"):
            compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def pytest_collection_modifyitems(items):
    """Long files start first, so that no worker is left with one while the others are done."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONG_FILES))


# Its noise has a fixed pattern, and only its sign follows the order of launches, so that verdicts
# do not depend on the fresh seeds that the harness draws.
TRAINER = """
import json, math, os, pathlib, sys

run_dir, lr, steps = pathlib.Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
launches = pathlib.Path("launches")
launches.mkdir(exist_ok=True)
for number in range(10_000):
    try:
        (launches / str(number)).touch(exist_ok=False)
        break
    except FileExistsError:
        pass
offset = [0, 0.004, -0.004, 0.002, -0.002][number % 5]
collapse = os.environ.get("COLLAPSE_LAUNCH") == str(number)
with (run_dir / "log.jsonl").open("w") as log:
    for step in range(1, steps + 1):
        reward = 0.96 - 0.5 * math.exp(-step * lr * 300) + offset
        if collapse and step > steps // 2:
            reward = 0.46
        print(json.dumps({"step": step, "reward": reward, "loss": 1 - reward}), file=log)
print("trained")
"""


class Workspace:
    """A user's project in a temporary folder, driven through the real commands."""

    def __init__(self, root):
        self.root = root
        (root / "recipes").mkdir()
        (root / "train.py").write_text(TRAINER)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("CONVERGE_")}

    def recipe(self, name="mine", **changes):
        keys = {
            "stack": "command",
            "max_steps": 20,
            "timeout": "2m",
            "params": {"lr": 1e-3},
            "command": [
                "{{ python }}",
                "train.py",
                "{{ run_dir }}",
                "{{ params.lr }}",
                "{{ max_steps }}",
            ],
            "metrics": "log.jsonl",
            "checks": ['mean(data["reward"], last=5) > 0.9'],
        }
        (self.root / "recipes" / f"{name}.yaml").write_text(json.dumps(keys | changes))

    def script(self, source, name="mine", **changes):
        """A recipe whose trainer is this Python source, with `run_dir` defined."""
        prelude = "import json, os, pathlib, subprocess, sys, time\n"
        prelude += "run_dir = pathlib.Path(sys.argv[1])\n"
        (self.root / f"{name}_script.py").write_text(prelude + source)
        self.recipe(name, command=["{{ python }}", f"{name}_script.py", "{{ run_dir }}"], **changes)

    def start(self, *arguments, **env):
        return subprocess.Popen(
            [sys.executable, "-m", "harness", *map(str, arguments)],
            cwd=self.root,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def converge(self, *arguments, exits=0, module="harness", **env):
        done = forked.run(module, arguments, self.root, self.env | env)
        assert "Traceback" not in done.stderr or exits == 3, done.stderr
        assert done.returncode == exits, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.converge(*arguments, "--json", **options).stdout)

    def run_dirs(self):
        return sorted(Path(self.root).glob(".converge/runs/*/*"))


@pytest.fixture
def user(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    isolate(monkeypatch)
    made = Repo(tmp_path)
    monkeypatch.chdir(made.root)
    return made
