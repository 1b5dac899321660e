"""The whole `converge bisect` command, with its default settings, on scratch repositories.

Usage: bisect_command.py [--searches 10] [--shift 3] [--every] [--seed 0] [--tiny]

Each repository has 32 commits after the good one, and a script whose reward is noisy. One commit
lowers it by --shift deviations, which breaks no bound. The others add a comment, or with --every
they each draw other random numbers, so that every commit changes training.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

LEVEL, DEVIATION = 0.95, 0.005
TRAINER = """
import json, random, sys
reward = random.Random(sys.argv[2] + "/{stream}").gauss({level}, {deviation})  # Change {number}
with open(sys.argv[1] + "/log.jsonl", "w") as log:
    for step in range(1, 11):
        print(json.dumps(dict(step=step, reward=reward)), file=log)
"""
RECIPE = """
stack: command
max_steps: 10
command: ["{{ python }}", -S, train.py, "{{ run_dir }}", "{{ seed }}"]
metrics: log.jsonl
checks:
  - mean(data["reward"], last=5) > 0.9
"""


def search(folder: Path, culprit: int, options: argparse.Namespace) -> tuple[str, dict]:
    def git(*arguments: str) -> str:
        identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)

    git("init", "--quiet")
    for number in range(options.commits + 1):
        level = LEVEL - options.shift * DEVIATION * (number >= culprit)
        stream = f"{options.seed}/{culprit}/{number * options.every}"
        trainer = TRAINER.format(level=level, deviation=DEVIATION, stream=stream, number=number)
        (folder / "train.py").write_text(trainer)
        git("add", "train.py")
        git("commit", "--quiet", "--no-verify", "--allow-empty", "--message", f"Change {number}")
    (folder / "noisy.yaml").write_text(RECIPE)
    call = ["bisect", "noisy.yaml", "--good", f"HEAD~{options.commits}", "--bad", "HEAD", "--json"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("CONVERGE_")}
    done = subprocess.run(
        [sys.executable, "-m", "harness", *call],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
    )
    if not done.stdout:
        sys.exit(done.stderr)
    return git("rev-parse", f"HEAD~{options.commits - culprit}").strip(), json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--searches", type=int, default=10)
    parser.add_argument("--shift", type=float, default=3.0)
    parser.add_argument("--every", action="store_true")
    parser.add_argument("--seed", type=int, default=0, help="of where the culprits are")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args(namespace=argparse.Namespace(commits=32))
    if options.tiny:
        options.searches, options.commits, options.shift = 1, 1, 20
    places, right, runs = random.Random(options.seed), 0, 0
    for _ in range(options.searches):
        culprit = places.randint(1, options.commits)
        with tempfile.TemporaryDirectory() as folder:
            truth, found = search(Path(folder), culprit, options)
        is_right = found["culprit"] == (truth if options.shift else None)
        right, runs = right + is_right, runs + found["runs"]
        short = sum(run["outcome"] == "compared" for run in found["probes"])
        print(
            f"change {culprit:2}: {found['ending']}, {'right' if is_right else 'not right'}, "
            f"{short} short runs and {found['runs'] - short} full ones",
            flush=True,
        )
    print(
        f"Right in {right} of {options.searches}, in {runs / options.searches:.1f} runs on average."
    )


if __name__ == "__main__":
    main()
