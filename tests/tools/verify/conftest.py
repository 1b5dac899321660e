import json

import pytest

from ...ci.nightly.workbench import Repo, converge, isolate

# Plain Python, which starts in milliseconds. Only what it logs can be compared.
PLAIN_TRAINER = """\
import json, sys, time
run_dir, steps, p = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
data, weight = [0.1 * n + 0.013 * n * n for n in range(1, 9)], 0.3
with open(f"{run_dir}/log.jsonl", "w") as log:
    for step in range(1, steps + 1):
        size, grad = len(data) // p["parts"], 0.0
        for start in range(0, len(data), size):
            grad += sum((weight * x - 1) * x for x in data[start : start + size]) / len(data)
            if p["decay"]:
                grad += p["decay"] * weight  # once for each part, which is the bug
        if p["boost"]:
            grad *= 1.5
        if p["boost"] and p["shift"]:
            grad += p["parts"]
        elif p["shift"]:
            grad += 0.25
        if p["crash"] and p["parts"] > 1:
            raise ValueError("no such combination")
        weight -= 0.1 * grad
        row = {"step": step, "grad_norm": abs(grad), "weight_norm": abs(weight)}
        print(json.dumps(row | {f"parts_{p['parts']}": 1}), file=log)
"""
PARAMS = {"parts": 1, "decay": 0, "boost": False, "shift": False, "crash": False, "ignored": 0}


class Lab(Repo):
    def __init__(self, scratch):
        super().__init__(scratch)
        self.write("train.py", PLAIN_TRAINER)

    def recipe(self, *features, **keys):
        arguments = ["{{ run_dir }}", "{{ max_steps }}", "{{ params | tojson }}"]
        own = {
            "params": PARAMS,
            "command": ["{{ python }}", "train.py", *arguments],
            "checks": ['max(data["weight_norm"]) < 9'],
            "features": {name: {"set": {f"params.{name}": 1}} for name in features},
            "controls": {"split": {"set": {"params.parts": 4}}},
        }
        super().recipe("toy", **own | keys)

    def edit(self, old, new):
        text = (self.root / "train.py").read_text()
        assert old in text
        self.write("train.py", text.replace(old, new))

    def call(self, *words, exits):
        self.called = converge(*words, "--json")
        assert self.called.code == exits, self.called.err
        return json.loads(self.called.out)[0] if self.called.out else None

    def verify(self, *words, exits):
        found = self.call("verify", "toy", *words, exits=exits)
        self.cells = {(c["feature"], c["control"]): c for c in found["cells"]} if found else {}
        self.statuses = {key: cell["status"] for key, cell in self.cells.items()}
        return found


@pytest.fixture
def lab(tmp_path, monkeypatch):
    isolate(monkeypatch)
    made = Lab(tmp_path)
    monkeypatch.chdir(made.root)
    return made
