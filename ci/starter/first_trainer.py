"""A small policy-gradient trainer for the first recipe. It needs only Python."""

import argparse
import json
import math
import random
from pathlib import Path

ANSWERS, RIGHT_ANSWER, GROUP_SIZE = 10, 7, 64

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--lr", type=float, required=True)
options = parser.parse_args()

rng = random.Random(options.seed)
logits = [0.0] * ANSWERS
with options.out.open("w") as log:
    for step in range(1, options.steps + 1):
        group = rng.choices(range(ANSWERS), [math.exp(logit) for logit in logits], k=GROUP_SIZE)
        rewards = [float(answer == RIGHT_ANSWER) for answer in group]
        mean = sum(rewards) / GROUP_SIZE
        # Advantages sum to zero over the group, so the softmax's own term drops out.
        for answer, reward in zip(group, rewards, strict=True):
            logits[answer] += options.lr * (reward - mean) / GROUP_SIZE
        print(json.dumps({"step": step, "reward": mean}), file=log, flush=True)
