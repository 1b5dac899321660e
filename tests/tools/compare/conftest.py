import json

import pytest

from ...ci.nightly.workbench import Repo, converge, git, isolate

# A softmax bandit that learns by REINFORCE, in plain Python. It starts in a few milliseconds.
BANDIT = """\
import json, math, os, random, sys, time
from learner import advantages, update

run_dir, seed, max_steps, lr = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
rng, logits = random.Random(seed), [0.0] * 4
payoffs = json.load(open("data/payoffs.json"))
log = open(f"{run_dir}/log.jsonl", "a", buffering=1)
for step in range(1, max_steps + 1):
    weights = [math.exp(logit) for logit in logits]
    probs = [weight / sum(weights) for weight in weights]
    arms = rng.choices(range(4), probs, k=32)
    rewards = [payoffs[arm] for arm in arms]
    scaled = advantages(rewards)
    grad = [sum(a * ((arm == i) - probs[i]) for a, arm in zip(scaled, arms)) / 32 for i in range(4)]
    logits = update(logits, grad, lr, step)
    row = {
        "step": step,
        "rollout/mean_arm": sum(arms) / 32,
        "reward": sum(rewards) / 32,
        "advantage_abs": sum(map(abs, scaled)) / 32,
        "grad_norm": math.sqrt(sum(g * g for g in grad)),
        "weight_norm": math.sqrt(sum(w * w for w in logits)),
        "tokens_per_sec": time.time_ns() % 977,
    }
    print(json.dumps(row), file=log)
"""
LEARNER = """\
def advantages(rewards):
    mean = sum(rewards) / len(rewards)
    return [reward - mean for reward in rewards]


def update(logits, grad, lr, step):
    return [logit + lr * g for logit, g in zip(logits, grad)]


def unused():
    return 1
"""


class Lab(Repo):
    def __init__(self, scratch):
        super().__init__(scratch)
        self.write("train.py", BANDIT)
        self.write("learner.py", LEARNER)
        self.write("data/payoffs.json", "[0.1, 0.3, 0.2, 0.9]")
        self.write(".gitignore", ".converge/\n__pycache__/\ndata/\n")
        self.recipe("bandit")

    def recipe(self, file, **keys):
        arguments = ["{{ run_dir }}", "{{ seed }}", "{{ max_steps }}", "{{ params.lr }}"]
        own = {
            "max_steps": 60,
            "params": {"lr": 1.0},
            "command": ["{{ python }}", "train.py", *arguments],
            "checks": ['mean(data["reward"], last=10) > 0.3'],
        }
        super().recipe(file, **own | keys)

    def edit(self, file, old, new):
        text = (self.root / file).read_text()
        assert old in text
        self.write(file, text.replace(old, new))

    def refactor(self):
        """An edit that runs, and changes nothing."""
        self.edit("learner.py", "mean", "average")

    def git(self, *words):
        return git(self.root, *words)

    def compare(self, *words, exits):
        self.called = converge("compare", *words, "--json")
        assert self.called.code == exits, self.called.err
        results = json.loads(self.called.out)
        return results[0] if len(results) == 1 else results


@pytest.fixture
def lab(tmp_path, monkeypatch):
    isolate(monkeypatch)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    made = Lab(tmp_path)
    made.commit()
    monkeypatch.chdir(made.root)
    return made
