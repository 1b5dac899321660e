"""Made-up nights, judged by the real judge and kept in a real store."""

import json
import random
import shutil
import signal
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from check_metrics import History
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.cli.app import main
from harness.runs.record import RunRecord
from harness.runs.store import Store

FIRST_NIGHT = datetime(2026, 3, 1, 2, tzinfo=UTC)
STEPS = 20
FLOOR = 'mean(data["reward"], last=5) > 0.8'


class Nights:
    """Adds runs to a store. A night is a number, from 0."""

    def __init__(self, store):
        self.store, self._random, self._added = store, random.Random(0), 0

    def curve(self, level, steps=STEPS):
        return {
            s: level * min(s / 10, 1) + self._random.gauss(0, 0.01) for s in range(1, steps + 1)
        }

    def add(self, recipe, night, /, outcome="pass", history=None, checks=(FLOOR,), **fields):
        """`outcome` is pass, fail, crash or lost."""
        broken = outcome in ("crash", "lost")
        level = 0.5 if outcome == "fail" else 0.9
        history = History(history or {"reward": self.curve(level, 3 if broken else STEPS)})
        verdict = Judge(Schedule(STEPS)).verdict([history], checks)
        self._added += 1
        usual = {
            "id": f"{self._random.getrandbits(128):032x}",
            "recipe": recipe,
            "status": verdict.status,
            "checks": verdict.checks,
            "problems": verdict.problems,
            "notes": [],
            "false_alarm": None,
            "seed": self._added,
            "overrides": [],
            "reproduce": f"converge run {recipe} --seed {self._added}",
            "run_dir": "runs/gone",
            "whole": not broken,
            "attempt": 0,
            "judged_with": [],
            "fingerprint": "f",
            "trigger": "nightly",
            "hardware": "h100",
            "commit": f"{night:02d}" * 20,
            "branch": "main",
            "edits": None,
            "started": FIRST_NIGHT + timedelta(days=night, seconds=self._added),
            "seconds": 900.0,
            "gpu_hours": 2.0,
            "log_tail": ["step 3"],
            "packages": {"torch": "2.9.0"},
            "cause": {"crash": "crash", "lost": "node lost"}.get(outcome),
            "infrastructure": outcome == "lost",
        }
        record = RunRecord(**usual | fields)
        self.store.save(record, history)
        return record

    def story(self, recipe, outcomes, **fields):
        """One outcome a night, parted by spaces. A dash is a night with no run."""
        return [
            self.add(recipe, night, outcome, **fields)
            for night, outcome in enumerate(outcomes.split())
            if outcome != "-"
        ]


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("CONVERGE_HOME", "CONVERGE_STORE", "CONVERGE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def nights(project):
    return Nights(Store(project / ".converge" / "store.sqlite"))


TRAINER = """
import json, random, sys
run_dir, noise, top = sys.argv[1], random.Random(int(sys.argv[2])), float(sys.argv[3])
with open(f"{run_dir}/log.jsonl", "w") as log:
    for step in range(1, 21):
        reward = top * min(step / 10, 1) + noise.gauss(0, 0.01)
        print(json.dumps({"step": step, "reward": reward, "reward_filtered": 0.5}), file=log)
print("trained")
"""
RECIPE = """
stack: command
max_steps: 20
params: {top: 0.9, hub_token: s3cret}
env: {HUB: s3cret}
command: [PYTHON, -S, train.py, "{{ run_dir }}", "{{ seed }}", "{{ params.top }}"]
metrics: log.jsonl
checks:
  - mean(data["reward"], last=5) > 0.8
"""


@pytest.fixture
def recipe(project):
    """The file of `mine`, a recipe that trains in a moment."""
    (project / "train.py").write_text(TRAINER)
    (project / "recipes").mkdir()
    path = project / "recipes" / "mine.yaml"
    path.write_text(RECIPE.replace("PYTHON", json.dumps(sys.executable)))
    return path


@pytest.fixture
def converge(project, monkeypatch, capsys):
    """Calls the command in this process, and returns its exit status and what it printed."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["converge", *map(str, words)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        printed = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=printed.out, err=printed.err)

    return call


FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
PHONE = {"width": 375, "height": 667}


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("No chromium: run .ci/install-browser.")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser):
    """A phone's screen. Any error, or any request that leaves the disk, fails the test."""
    page, faults = browser.new_page(viewport=PHONE), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith("file:") or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []
