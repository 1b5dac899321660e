"""How often runs that log when episodes end are called incomplete: healthy ones, and broken ones.

Usage: python benchmarks/readers_steps.py [FIRST_SEED]

The runs are simulated. Each logs a return for every episode and a loss every 512 steps. A broken
one loses the returns of a fifth of its steps, in the middle or at the end, or dies 5% early.
"""

import argparse
import heapq
import random
import sys
from collections import Counter
from collections.abc import Callable

from check_metrics import check

RUNS, STEPS = 100, 100_000
CHECKS = ['mean(data["return"], last=40000) > 0', 'max(data["return"]) > 0']
MAX_FALSE_ALARMS = 0.02

# An episode's length, from the share of training that is done.
LENGTHS: dict[str, Callable[[random.Random, float], float]] = {
    "growing to a limit": lambda rng, done: min(500, 9 + rng.expovariate(1 / (15 + 900 * done))),
    "shrinking, with relapses": lambda rng, done: (
        500 if rng.random() < max(1 - 4 * done, 0.01) else rng.uniform(70, 160)
    ),
    "jumping tenfold": lambda rng, done: (
        1000 if done > 0.6 and rng.random() < 0.5 else rng.gauss(100, 20)
    ),
    "geometric": lambda rng, done: 1 + rng.expovariate(1 / 80),
    "heavy-tailed": lambda rng, done: min(2000, rng.lognormvariate(4.5, 0.8)),
    "nearly fixed": lambda rng, done: (
        200 if done < 0.5 or rng.random() < 0.5 else rng.gauss(150, 15)
    ),
}


def episode_ends(length: Callable[[random.Random, float], float], seed: int) -> list[int]:
    rng = random.Random(seed)
    environments = rng.choice([1, 1, 4, 8])
    running = sorted(max(round(length(rng, 0)), 1) for _ in range(environments))
    ends = set()
    while (step := running[0] * environments) <= STEPS:
        ends.add(step)
        heapq.heapreplace(running, running[0] + max(round(length(rng, step / STEPS)), 1))
    return sorted(ends)


def is_incomplete(ends: list[int], lost: range, last: int = STEPS) -> bool:
    history = {
        "return": {step: 1.0 for step in ends if step not in lost and step <= last},
        "loss": dict.fromkeys(range(512, last + 1, 512), 1.0),
    }
    return check(history, CHECKS, max_steps=STEPS).status == "incomplete"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first_seed", nargs="?", type=int, default=1000)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    first_seed, runs = options.first_seed, 2 if options.tiny else RUNS
    print(f"Incomplete, of {runs} runs each:")
    false_alarms = 0
    for name, length in LENGTHS.items():
        counts: Counter[str] = Counter()
        for seed in range(first_seed, first_seed + runs):
            ends = episode_ends(length, seed)
            counts["healthy"] += is_incomplete(ends, range(0))
            counts["hole"] += is_incomplete(ends, range(70_000, 90_000))
            counts["returns stop"] += is_incomplete(ends, range(80_000, STEPS + 1))
            counts["dies early"] += is_incomplete(ends, range(0), 95_000)
        print(f"{name:26}", ", ".join(f"{kind} {count}" for kind, count in counts.items()))
        false_alarms += counts["healthy"]
    return int(not options.tiny and false_alarms > MAX_FALSE_ALARMS * runs * len(LENGTHS))


if __name__ == "__main__":
    sys.exit(main())
