"""How often a healthy run has a departure, which can only be chance. Timing metrics do not count.

    python benchmarks/explain_chance.py [--draws N] [SOURCE...]

A source is a folder of runs, such as .converge/runs, or a CSV as real_seeds.py reads it. With none,
the curves are made up. In a folder, each recipe's whole runs with no override are a set.
In a CSV, all the configs are the metrics of one set, each with its own draw of seeds.
A draw takes some runs as the baseline, in the form that its file keeps, and judges others.
The last column judges each seed against all the rest.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from real_seeds import curves_in, existing_path, made_up_curves

from check_metrics import History
from check_metrics.baseline.blocks import summary_to_store
from check_metrics.controls import without_controls
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.judge.departures import find_departures
from harness.runs.folder import find_folders, read_folder

# Baseline runs, and attempts.
SHAPES = ((3, 1), (5, 1), (5, 3))
MIN_SEEDS = 8

Draw = Callable[[np.random.Generator, int], list[History]]


def recipes_in(folder: Path) -> Iterator[tuple[str, int, Draw]]:
    sets: dict[tuple[str, str], dict[int, History]] = defaultdict(dict)
    for record, history in map(read_folder, find_folders(folder)):
        if record.whole and not record.overrides and record.trigger not in ("audit", "bisect"):
            sets[record.recipe, record.fingerprint][record.seed] = without_controls(history)
    for (recipe, fingerprint), by_seed in sets.items():
        yield f"{recipe} ({fingerprint[:6]})", len(by_seed), partial(_some, [*by_seed.values()])


def _some(runs: list[History], rng: np.random.Generator, count: int) -> list[History]:
    return [runs[index] for index in rng.permutation(len(runs))[:count]]


def configs_in(path: Path | None) -> Iterator[tuple[str, int, Draw]]:
    curves = []
    for _, runs in curves_in(path) if path else made_up_curves():
        if len(runs) >= MIN_SEEDS and runs.size:
            curves.append([dict(enumerate(run, start=1)) for run in runs.tolist()])

    def draw(rng: np.random.Generator, count: int) -> list[History]:
        orders = [rng.permutation(len(runs)) for runs in curves]
        return [
            History({f"m{m}": runs[orders[m][run]] for m, runs in enumerate(curves)})
            for run in range(count)
        ]

    yield path.name if path else "made up", min(map(len, curves), default=0), draw


def departs(healthy: list[History], attempts: list[History]) -> bool:
    summary = summary_to_store(healthy, whole=())
    judge = Judge(Schedule(), [History({})] * len(healthy), summary=summary)
    return bool(find_departures(attempts, judge).departures)


def chance_rate(draw: Draw, runs: int, attempts: int, draws: int) -> float:
    rng = np.random.default_rng(0)
    drawn = (draw(rng, runs + attempts) for _ in range(draws))
    return sum(departs(some[:runs], some[runs:]) for some in drawn) / draws


def leave_one_out(runs: list[History]) -> int:
    return sum(departs(runs[:i] + runs[i + 1 :], [run]) for i, run in enumerate(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", nargs="*", type=existing_path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    draws = 3 if options.tiny else options.draws
    shapes = "".join(f"{f'{runs} + {attempts}':>8}" for runs, attempts in SHAPES)
    print(f"{'':28}{'metrics':>8}{shapes}  one left out")
    for path in options.sources or [None]:
        for name, seeds, draw in recipes_in(path) if path and path.is_dir() else configs_in(path):
            if seeds < MIN_SEEDS:
                print(f"{name:28}  fewer than {MIN_SEEDS} seeds")
                continue
            runs = draw(np.random.default_rng(0), seeds)
            rates = "".join(f"{chance_rate(draw, *shape, draws):8.1%}" for shape in SHAPES)
            print(f"{name:28}{len(runs[0]):8}{rates}  {leave_one_out(runs)} of {seeds}", flush=True)


if __name__ == "__main__":
    main()
