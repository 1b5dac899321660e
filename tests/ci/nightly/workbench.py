"""A user's repository with small recipes, and the commands run in it."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from harness.ci.nightly import job
from harness.cli.app import app, main

from ... import forked

# It logs what the machine's environment says, so one commit can do well, badly, or crash.
TRAINER = """\
import json, os, sys
run_dir, steps = sys.argv[1], int(os.environ.get("STEPS", 10))
with open(f"{run_dir}/log.jsonl", "w") as log:
    for step in range(1, steps + 1):
        print(json.dumps({"step": step, "reward": float(os.environ.get("REWARD", 0.95))}), file=log)
if os.environ.get("HANG"):
    open(os.environ["HANG"], "w").close()
    import signal; signal.pause()
sys.exit(int(os.environ.get("EXIT", 0)))
"""
FLOOR = 'mean(data["reward"], last=5) > 0.9'
AGAINST_BASELINE = 'not_below_baseline(data["reward"])'
IMPORT = "import pytest\nfrom harness.suite import recipe_tests\n"


@dataclass
class Result:
    code: int
    out: str
    err: str


def converge(*words):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["converge", *map(str, words)]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Result(stop.code or 0, out.getvalue(), err.getvalue())


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def isolate(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CONVERGE_", "GITHUB_", "GIT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "harness.pytest_plugin")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)

    def python(words, env, project):
        """Saves the second that a new interpreter takes. pytest still gets a process."""
        if words[0] != "harness":
            return forked.run(words[0], words[1:], project.root, os.environ | env).returncode
        with mock.patch.dict(os.environ, env):
            return app(words[1:], standalone_mode=False) or 0

    monkeypatch.setattr(job, "_python", python)


class Repo:
    """A checkout whose origin is a bare repository beside it."""

    def __init__(self, scratch: Path):
        self.scratch, self.root, self.origin = scratch, scratch / "repo", scratch / "origin.git"
        git(scratch, "init", "--quiet", "--bare", "-b", "main", "origin.git")
        git(scratch, "init", "--quiet", "-b", "main", "repo")
        git(self.root, "remote", "add", "origin", str(self.origin))
        self.write("train.py", TRAINER)
        self.write(".gitignore", ".converge/\n__pycache__/\n")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def recipe(self, file, **keys):
        document = {
            "stack": "command",
            "suites": ["nightly"],
            "max_steps": 10,
            "timeout": "1m",
            "command": ["{{ python }}", "-S", "train.py", "{{ run_dir }}"],
            "metrics": "log.jsonl",
            "checks": [FLOOR],
        }
        self.write(f"recipes/{file}.yaml", json.dumps(document | keys))

    def site(self, **keys):
        self.write("converge.yaml", json.dumps(keys))

    def commit(self):
        git(self.root, "add", ".")
        git(self.root, "commit", "--quiet", "--allow-empty", "-m", "change")
        return git(self.root, "rev-parse", "HEAD")

    def plan(self, suite="nightly"):
        self.plan_folder, self.results = self.scratch / "plan", self.scratch / "results"
        shutil.rmtree(self.results, ignore_errors=True)
        result = converge("nightly", "plan", "--suite", suite, "--out", self.plan_folder)
        assert result.code == 0, result.err
        return json.loads((self.plan_folder / "plan.json").read_text())

    def run(self, *words, **env):
        with mock.patch.dict(os.environ, {name: str(value) for name, value in env.items()}):
            return converge("nightly", "run", self.plan_folder, "--out", self.results, *words)

    def collect(self):
        self.junit, self.summary = self.scratch / "junit.xml", self.scratch / "summary.md"
        files = ["--junit", self.junit, "--summary", self.summary]
        return converge("nightly", "collect", self.plan_folder, self.results, *files)

    def night(self, **env):
        self.plan()
        self.run(**env)
        return self.collect()

    def stored(self):
        """Oldest first."""
        return json.loads(converge("history", "--json").out)[::-1]


def rewrite_records(results, **fields):
    for path in results.rglob("verdict.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))
