"""A user's project whose trainer can be broken in many ways, and the command in this process."""

import difflib
import json
import os
import subprocess

import pytest

from harness.cli.app import app

# No seed reaches it, so that verdicts do not depend on the fresh ones that the harness draws.
TRAINER = """\
import json, os, sys, time

run_dir, lr, mode, ranks = sys.argv[1], float(sys.argv[2]), sys.argv[3], int(sys.argv[4])
while mode == "hang" and not os.path.exists(os.environ["GO"]):
    time.sleep(0.05)
if mode == "one-rank" and ranks > 1:
    sys.exit("no second rank")
with open(f"{run_dir}/log.jsonl", "w") as log:
    for step in range(1, 21):
        row = {"step": step, "reward": min(step * lr * 100, 1), "loss": 0.01, "gap": 0.0}
        row["norm"] = 1 + float(os.environ.get("SHIFT", 0)) * (step > 10)
        if mode == "gap" and step >= 7:
            row["gap"] = 0.5
        if mode == "sum" and step >= 4:
            row["loss"] *= ranks
        if mode == "nan" and step == 5:
            row["gap"] = float("nan")
        if mode == "mute":
            del row["gap"]
        print(json.dumps(row), file=log, flush=True)
        if mode in ("nan", "die") and step == 5:
            raise RuntimeError(f"it died in {run_dir}")
"""
FLOOR = 'mean(data["reward"], last=5) > 0.9'
GAP = 'max(data["gap"]) < 0.1'
LOSS = 'max(data["loss"]) < 0.1'


class Lab:
    floor, gap, loss = FLOOR, GAP, LOSS

    def __init__(self, user, capsys):
        self.user, self.root, self._capsys = user, user.root, capsys
        (self.root / "train.py").write_text(TRAINER)
        (self.root / "faults").mkdir()
        self.recipe()

    def recipe(self, name="mine", **changes):
        arguments = ["{{ params.lr }}", "{{ params.mode }}", "{{ params.ranks }}"]
        keys = {
            "suites": ["smoke"],
            "params": {"lr": 1e-3, "mode": "healthy", "ranks": 1},
            "command": ["{{ python }}", "-S", "train.py", "{{ run_dir }}", *arguments],
            "checks": [FLOOR, GAP, LOSS],
        }
        self.user.recipe(name, **keys | changes)

    def faults(self, **entries):
        """A fault given as text sets that mode of the trainer."""
        listed = [
            {"name": name, "mechanism": f"How {name} works.", "report": "org/repo#1"}
            | ({"set": {"params.mode": entry}} if isinstance(entry, str) else entry)
            for name, entry in entries.items()
        ]
        (self.root / "faults" / "mine.yaml").write_text(json.dumps(listed))

    def patch(self, old, new, file="train.py", before=TRAINER):
        sides = (text.splitlines(keepends=True) for text in (before, before.replace(old, new)))
        return {"patch": "".join(difflib.unified_diff(*sides, f"a/{file}", f"b/{file}"))}

    def git(self, *words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *identity, *words], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("init")
        self.git("add", "train.py", "recipes")
        self.git("commit", "--allow-empty", "-m", "Train")

    def call(self, *words, exits=0):
        status = app(list(map(str, words)), standalone_mode=False)
        printed = self._capsys.readouterr()
        assert (status or 0) == exits, printed.out + printed.err
        return printed

    def audit(self, *words, controls=1, exits=0):
        """The JSON, with its faults by name."""
        printed = self.call("audit", "--json", "--controls", controls, *words, exits=exits)
        result = json.loads(printed.out)
        return result | {"faults": {f["fault"]: f for f in result["faults"]}, "err": printed.err}


@pytest.fixture
def lab(user, monkeypatch, capsys):
    for name in [name for name in os.environ if name.startswith("CONVERGE_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(user.root)
    return Lab(user, capsys)
