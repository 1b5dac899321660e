"""What `converge compare` adds to the trainer's own time. The target is under 1.5 s.

Usage: probe_overhead.py [CHECKOUT | --tiny]
The files of CHECKOUT make the repository a real one's size.

The trainer only writes 12 rows, so nearly all of the time is the harness's: start-up, the sides'
copies, the diff, launching, judging and storing. Exits with 1 if a median misses the target.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bfloat16.projects import commit

from harness.git import git

REPEATS, TARGET = 5, 1.5
TRAINER = """\
import json, sys
with open(sys.argv[1] + "/metrics.jsonl", "w") as log:
    for step in range(1, 13):
        print(json.dumps({"step": step, "loss": 1 / step}), file=log)
"""
RECIPE = f"""\
stack: command
command: ["{sys.executable}", trainer.py, "{{{{ run_dir }}}}"]
metrics: metrics.jsonl
max_steps: 12
checks: ['min(data["loss"]) < 0.1']
"""


def timed(action: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in child processes."""
    started, used = time.perf_counter(), sum(os.times()[2:4])
    action()
    return time.perf_counter() - started, sum(os.times()[2:4]) - used


def identical(tree: Path) -> None:
    command = [sys.executable, "-P", "-m", "harness", "compare", "rows", "--base", "main"]
    done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
    if done.returncode or "identical" not in done.stdout:
        sys.exit(done.stdout + done.stderr)


def main() -> None:
    is_tiny = sys.argv[1:] == ["--tiny"]
    times: dict[str, list[tuple[float, float]]] = {"trainer": [], "first": [], "cached": []}
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "project")
        if len(sys.argv) > 1 and not is_tiny:
            shutil.copytree(sys.argv[1], tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        (tree / "recipes").mkdir(parents=True, exist_ok=True)
        (tree / "recipes/rows.yaml").write_text(RECIPE)
        (tree / "trainer.py").write_text(TRAINER)
        git(tree, "init", "-q", "-b", "main")
        train = partial(subprocess.run, [sys.executable, tree / "trainer.py", scratch], check=True)
        for repeat in range(1 if is_tiny else REPEATS):
            commit(tree, "A new base")
            (tree / "trainer.py").write_text(f"{TRAINER}str({repeat})\n")
            times["trainer"].append(timed(train))
            times["first"].append(timed(partial(identical, tree)))
            times["cached"].append(timed(partial(identical, tree)))
    medians = {
        name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in times.items()
    }
    for name, (clock, cpu) in medians.items():
        print(f"{name:10} {clock:5.2f} s on the clock  {cpu:5.2f} s of CPU")
    sys.exit(medians["first"][0] - medians["trainer"][0] >= TARGET and not is_tiny)


if __name__ == "__main__":
    main()
