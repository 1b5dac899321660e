"""How often the rule for time and memory is right on nanoGPT, on this machine as it is now.

Usage: cost_nanogpt.py NANOGPT [--rounds N] [--neighbour] [--pool FILE]
       cost_nanogpt.py --tiny
NANOGPT is a checkout with its character data prepared, and is left as it is.

Each round launches six real runs: the first run and a confirming run of the base, of a harmless
edit, and of an edit that takes 20% longer and holds 15% more memory. Comparisons are then drawn
from that pool: any base with any head, as when the base is cached, and confirming pairs from
consecutive rounds. `--pool` keeps the runs, and a later call adds only the rounds that it lacks.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from harness import yaml_files
from harness.execution.session import Session, make_launcher
from harness.execution.trees import Trees
from harness.git import git
from harness.judge.asking import BASE, HEAD, Run
from harness.judge.cost import judge_cost
from harness.recipe.project import Project
from harness.runs.usage import Cost, Usage
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair
from harness.tools.compare.request import Request
from harness.tools.compare.sides import make_side

COMPARISONS, MARGIN, MAX_STEPS = 200, 0.1, 2000
LOOP, END = "while True:\n", "    # timing and logging\n"
SPIN = """\
    until = began + 1.2 * (time.thread_time() - began)
    while time.thread_time() < until:
        pass
"""
SETTINGS = """config/train_shakespeare_char.py --device=cpu --compile=False --dtype=float32
--eval_iters=1 --log_interval=1 --block_size=64 --batch_size=12 --n_layer=4 --n_head=4
--n_embd=128 --lr_decay_iters=2000 --dropout=0.0"""
Round = dict[str, Usage]


def make_project(checkout: Path, tree: Path) -> None:
    shutil.copytree(checkout, tree, ignore=shutil.ignore_patterns(".git", "assets", "*.ipynb"))
    own = ["--max_iters={{ max_steps - 1 }}", "--out_dir={{ run_dir }}"]
    recipe = {
        "stack": "command",
        "command": [sys.executable, "train.py", *SETTINGS.split(), *own],
        "metrics": "run.log",
        "first_step": 0,
        "max_steps": MAX_STEPS,
        "env": {"OMP_NUM_THREADS": 1},
        "checks": ['mean(data["loss"], last=20) < 2.1'],
    }
    # Start-up is not timed, and nearly half of it goes on collecting garbage as torch is imported.
    source = (tree / "train.py").read_text().replace(LOOP, f"gc.freeze()\ngc.enable()\n{LOOP}")
    (tree / "train.py").write_text(f"import gc\ngc.disable()\n{source}")
    (tree / "recipes").mkdir()
    (tree / "recipes/shakespeare.yaml").write_text(yaml_files.to_text(recipe))
    git(tree, "init", "-q")


def record(tree: Path, rounds: range) -> Iterator[Round]:
    project, source = Project(tree), (tree / "train.py").read_text()
    template = project.catalog.one("shakespeare")
    launches = Launches(Session(project, make_launcher(project, None), trigger="compare"))
    with ExitStack() as stack:

        def side(text: str):
            (tree / "train.py").write_text(text)
            return make_side(project, stack.enter_context(Trees(tree, project.home)), template)

        def usage(pair: Pair, run: Run) -> Usage:
            launch = replace(pair.launch_of(run, launches), may_reuse=False)
            (finished,) = launches.get([launch])
            if finished.trace.fault:
                sys.exit(finished.trace.fault)
            pair.traces.setdefault(run, finished.trace)
            return finished.trace.usage

        base = side(source)
        same = Pair(project, base, side(source.replace("lossf", "shown")), Request())
        held = f"held = b'x' * {int(0.15 * usage(same, HEAD).host.peak)}\n"
        planted = source.replace(LOOP, f"{held}{LOOP}    began = time.thread_time()\n")
        costly = Pair(project, base, side(planted.replace(END, SPIN + END)), Request())
        for number in rounds:
            wanted = [("base", same, BASE), ("same", same, HEAD), ("costly", costly, HEAD)]
            fresh = [(f"fresh {n}", pair, replace(run, timing=1)) for n, pair, run in wanted]
            # The base is in the middle, so that it is next to both heads, and they take turns.
            fresh = [fresh[1], fresh[0], fresh[2]][:: 1 if number % 2 else -1]
            yield {name: usage(pair, run) for name, pair, run in wanted + fresh}


def judged(pool: list[Round], head: str, change=lambda usage: usage, keep=None) -> list[tuple]:
    """The cost that each drawn comparison finds, and how many fresh pairs it takes."""
    draw, results = random.Random(1), []

    def only(usage: Usage) -> Usage:
        return usage.model_copy(
            update={"time": {"host": None}, "memory": {"step_seconds": []}}.get(keep, {})
        )

    for _ in range(COMPARISONS):
        old, now = draw.sample(range(len(pool)), 2)
        asked = []

        def fresh(number: int, now: int = now, asked: list = asked) -> tuple[Usage, Usage]:
            asked.append(runs := pool[(now + number) % len(pool)])
            return only(runs["fresh base"]), only(change(runs[f"fresh {head}"]))

        first = only(pool[old]["base"]), only(change(pool[now][head]))
        results.append((judge_cost(*first, MARGIN, MAX_STEPS, fresh), len(asked)))
    return results


def scaled(factor: float):
    def change(usage: Usage) -> Usage:
        host = usage.host.model_copy(update={"peak": usage.host.peak * factor})
        seconds = [factor * each for each in usage.step_seconds]
        return usage.model_copy(update={"step_seconds": seconds, "host": host})

    return change


def report(pool: list[Round]) -> None:
    def reds(results: list[tuple[Cost, int]]) -> int:
        return sum(cost.fails for cost, _ in results)

    for name in pool[0]:
        times = [fmean(runs[name].step_seconds) * 1e3 for runs in pool]
        peaks = [runs[name].host.peak / 1e6 for runs in pool]
        print(
            f"{name:14}{fmean(times):6.1f} ± {stdev(times):4.1f} ms a step"
            f"{fmean(peaks):8.1f} ± {stdev(peaks):.1f} MB"
        )
    unchanged = judged(pool, "same")
    print(f"Of {COMPARISONS} comparisons drawn from {len(pool)} rounds:")
    print(f"  unchanged: {reds(unchanged)} red, {sum(not n for _, n in unchanged)} with no launch")
    print(f"  20% slower: {reds(judged(pool, 'costly', keep='time'))} caught")
    print(f"  15% more memory: {reds(judged(pool, 'costly', keep='memory'))} caught")
    for keep in ("time", "memory"):
        rises = (
            n
            for n in range(10, 301)
            if reds(judged(pool, "same", scaled(1 + n / 100), keep)) >= 0.9 * COMPARISONS
        )
        print(f"  nine in ten caught, by scaling harmless runs' {keep}: from +{next(rises, '?')}%")


def made_up_pool() -> list[Round]:
    draw = random.Random(1)

    def usage(name: str) -> Usage:
        slower, larger = (1.2, 1.15) if "costly" in name else (1, 1)
        seconds = [0.1 * slower * draw.gauss(1, 0.02) for _ in range(9)]
        return Usage(step_seconds=seconds, host={"peak": int(4e8 * larger * draw.gauss(1, 0.002))})

    names = [f"{kind}{name}" for kind in ("", "fresh ") for name in ("base", "same", "costly")]
    return [{name: usage(name) for name in names} for _ in range(8)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--neighbour", action="store_true", help="keeps one more core busy")
    parser.add_argument("--pool", type=Path)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if options.tiny:
        report(made_up_pool())
        print("Skipped: real runs, which need a checkout of nanoGPT. Those above are made up.")
        return
    kept = json.loads(options.pool.read_text()) if options.pool and options.pool.exists() else []
    pool = [{name: Usage(**usage) for name, usage in runs.items()} for runs in kept]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        if options.neighbour:
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        make_project(options.checkout, tree := Path(scratch, "nanoGPT"))
        for runs in record(tree, rounds) if (rounds := range(len(pool), options.rounds)) else ():
            pool.append(runs)
            if options.pool:
                options.pool.write_text(json.dumps(pool, default=Usage.model_dump))
    report(pool)


if __name__ == "__main__":
    main()
