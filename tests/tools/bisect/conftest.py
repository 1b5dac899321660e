"""Scratch repositories whose trainer logs what a committed file tells it to."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.cli.app import main
from harness.execution import runner, session
from harness.launchers import endings
from harness.launchers.base import JobState

# Each metric of `levels.json` is logged at 5 steps. Its noise is bounded, so that no seed can
# change what a test finds.
TRAINER = """
import json, os, sys

levels = json.load(open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "levels.json")))
if levels.pop("crash", False):
    sys.exit("ImportError: half a refactoring")
wobble = 1 + levels.pop("noise", 0.01) * (int(os.environ["CONVERGE_SEED"]) % 1001 / 500 - 1)
steps = levels.pop("steps", 5)
if "SHARDED" in os.environ:
    levels["reward"] *= levels.get("sharding", 1)
with open(sys.argv[1] + "/log.jsonl", "w") as log:
    for step in range(1, steps + 1):
        row = {name: value * wobble for name, value in levels.items()}
        print(json.dumps({"step": step, **row}), file=log)
"""
HEALTHY = {"reward": 0.95}


class Repo:
    trainer = TRAINER

    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        local = ["-c", "protocol.file.allow=always", "-c", "commit.gpgsign=false"]
        command = ["git", *identity, *local, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, subject="A change", **files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        if files:
            self.git("add", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "--allow-empty-message", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def history(self, *changes, folder=""):
        """A commit for each change to the healthy levels. The ends are `good` and HEAD."""
        shas = []
        for number, change in enumerate(changes):
            files = {"train.py": self.trainer, "levels.json": json.dumps(HEALTHY | change)}
            placed = {folder + name: text for name, text in files.items()}
            shas.append(self.commit(f"Change {number} [bold]", **placed))
        self.git("tag", "good", shas[0])
        return shas

    def recipe(self, folder="", script="train.py", **changes):
        """It is left untracked."""
        keys = {
            "stack": "command",
            "max_steps": 5,
            "timeout": "2m",
            "command": ["{{ python }}", "-S", script, "{{ run_dir }}"],
            "metrics": "log.jsonl",
            "checks": ['mean(data["reward"], last=5) > 0.9'],
        }
        path = self.root / folder / "recipes" / "mine.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(keys | changes))


class InstantLauncher:
    """Runs each job as it is submitted, and says that it took an hour."""

    def __init__(self):
        self.jobs, self._states = [], {}
        self.loses = lambda number: False

    def missing_requirement(self, job):
        return None

    def submit(self, job):
        self.jobs.append(job)
        with job.log.open("a") as log:
            done = subprocess.run(
                job.command, cwd=job.cwd, env=os.environ | job.env, stdout=log, stderr=log
            )
        record = {"ending": "exit", "code": done.returncode, "seconds": 3600}
        state = endings.state_from_record(record, job)
        if self.loses(len(self.jobs)):
            state = JobState("ended", "The node went away.", 1800, endings.NODE_LOST)
        self._states[handle := str(len(self.jobs))] = state
        return handle

    def poll(self, handles):
        return [self._states[handle] for handle in handles]

    def cancel(self, handles):
        pass


@pytest.fixture
def make_repo():
    return Repo


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path)


@pytest.fixture
def launcher(monkeypatch):
    instant = InstantLauncher()
    monkeypatch.setattr(session, "make_launcher", lambda project, name: instant)
    monkeypatch.setattr(runner, "POLL_SECONDS", 0)
    return instant


@pytest.fixture
def bisect(repo, launcher, monkeypatch, capsys):
    """The real command in this process, which saves its start-up."""
    monkeypatch.chdir(repo.root)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    for name in [name for name in os.environ if name.startswith("CONVERGE_")]:
        monkeypatch.delenv(name)

    def call(*arguments, exits=0, as_json=True, steps=0):
        words = ["converge", "bisect", "mine", "--good", "good", "--bad", "HEAD", *arguments]
        words += ["--steps", steps]
        monkeypatch.setattr(sys, "argv", [*map(str, words), *["--json"] * as_json])
        with pytest.raises(SystemExit) as leaving:
            main()
        stdout, stderr = capsys.readouterr()
        assert leaving.value.code == exits, stdout + stderr
        fields = json.loads(stdout) if as_json and stdout else {}
        return SimpleNamespace(**fields, stdout=stdout, stderr=stderr)

    return call
