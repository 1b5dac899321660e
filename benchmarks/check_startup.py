"""How long `check-metrics` takes to answer on a JSON history, start-up included.

Usage: check_startup.py [PEER]    PEER is NeMo-RL's tests/check_metrics.py, to time beside it.

The programs take turns, and are timed by the CPU. An installed package has its bytecode, so each
is run once beforehand to write that.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

METRICS, STEPS, REPEATS = 50, 200, 20
CHECKS = ['mean(data["m0"], -20) > 0', 'max(data["m1"]) < 2', 'median(data["m2"]) < 2']
OURS = [sys.executable, "-m", "check_metrics"]


def cpu_seconds(command: list[str], env: dict[str, str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peer", nargs="?")
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    rng = random.Random(0)
    history = {f"m{i}": {s: rng.random() for s in range(1, STEPS + 1)} for i in range(METRICS)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metrics.json")
        path.write_text(json.dumps(history))
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        programs = {"check-metrics": (OURS, cached)}
        if options.peer:
            programs["NeMo-RL"] = ([sys.executable, options.peer], cached)
        rounds = [
            [cpu_seconds([*program, str(path), *CHECKS], env) for program, env in programs.values()]
            for _ in range(2 if options.tiny else 1 + REPEATS)
        ]
    medians = dict(
        zip(programs, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True)
    )
    for name, seconds in medians.items():
        print(f"{name:18} median {seconds:.3f} s of CPU")
    return int(medians["check-metrics"] > medians.get("NeMo-RL", float("inf")))


if __name__ == "__main__":
    sys.exit(main())
