"""Run a recipe on many seeds: how many pass, what each costs, and how far its checks spread.

    .venv/bin/python benchmarks/trainer_seeds.py clevr-cpu --seeds 20 [--set params.lr=1.4e-4]

CPU time covers the harness and every process that it waited for. That leaves out Ray's actors, so
read the wall time of a recipe that has them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

CONVERGE = Path(sys.executable).with_name("converge")


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("--seeds", type=int, default=10, choices=range(2, 1001), metavar="N")
    options, passed_on = parser.parse_known_args()

    figures: dict[str, list[float]] = defaultdict(list)
    passes = 0
    for seed in range(1, options.seeds + 1):
        with tempfile.TemporaryDirectory() as home:
            command = [CONVERGE, "run", options.recipe, "--seed", str(seed), "--json", *passed_on]
            started, cpu_before = time.perf_counter(), cpu_seconds()
            done = subprocess.run(
                command, env=os.environ | {"CONVERGE_HOME": home}, capture_output=True, text=True
            )
            if done.returncode not in (0, 1):  # nothing was judged
                sys.exit(done.stderr + done.stdout)
            figures["wall seconds"].append(time.perf_counter() - started)
            figures["CPU seconds"].append(cpu_seconds() - cpu_before)
            (run,) = json.loads(done.stdout)
            history = json.loads((Path(run["run_dir"]) / "metrics.json").read_text())
        curve = history["rollout/raw_reward"].values()
        figures["raw reward over all steps"].append(statistics.fmean(curve))
        for check in run["checks"]:
            if isinstance(check["value"], int | float):
                figures[check["check"]].append(check["value"])
        passes += run["status"] == "pass"
        print(f"seed {seed}: {run['status']} in {figures['wall seconds'][-1]:.0f} s", flush=True)

    print(f"{passes} of {options.seeds} passed\n{'lowest':>9} {'mean':>9} {'highest':>9} {'sd':>9}")
    for name, values in figures.items():
        spread = min(values), statistics.fmean(values), max(values), statistics.pstdev(values)
        print(*(f"{value:9.4g}" for value in spread), name)
    return 0 if passes == options.seeds else 1


if __name__ == "__main__":
    sys.exit(main())
