"""How long `check-metrics` takes to answer on a JSON history, start-up included.

Usage: check_startup.py [PEER]    PEER is NeMo-RL's tests/check_metrics.py, to time beside it.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

METRICS, STEPS, REPEATS = 50, 200, 20
CHECKS = ['mean(data["m0"], -20) > 0', 'max(data["m1"]) < 2', 'median(data["m2"]) < 2']


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    rng = random.Random(0)
    history = {f"m{i}": {s: rng.random() for s in range(1, STEPS + 1)} for i in range(METRICS)}
    programs = {"check-metrics": [sys.executable, "-m", "check_metrics"]}
    if len(sys.argv) > 1:
        programs["NeMo-RL"] = [sys.executable, sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metrics.json")
        path.write_text(json.dumps(history))
        for name, program in programs.items():
            times = [seconds([*program, str(path), *CHECKS]) for _ in range(REPEATS)]
            print(f"{name:14} median {statistics.median(times):.3f} s")


if __name__ == "__main__":
    main()
