"""Chance findings, detection, dating and speed of explanations, on made-up curves.

    python benchmarks/explain_synthetic.py [--draws N] [--speed]

A run has 200 learning curves of 200 steps. Their noise is Student's t with 5 degrees of freedom,
correlated from step to step. Each metric's seeds differ by an offset, of up to 3 times its noise.
Forty more metrics get a lasting shift, at a step from 5 to 150. Shifts are in deviations of a
single step between runs.
"""

import argparse
import time

import numpy as np
from scipy.signal import lfilter

from check_metrics import History
from check_metrics.baseline.blocks import summary_to_store
from check_metrics.baseline.file import BlockSummary, baseline_text
from check_metrics.judge import Judge
from check_metrics.schedule import Schedule
from harness.judge.departures import find_departures

HEALTHY, STEPS, SHIFTS, EACH = 200, 200, (2, 4, 8, 30), 10
SHAPES = ((3, 1), (5, 1), (5, 3), (16, 1))


def curves(rng: np.random.Generator, runs: int, metrics: int, steps: int) -> np.ndarray:
    """Runs by metrics by steps, with a deviation of 1 at each step."""
    white = rng.standard_t(5, (runs, metrics, steps)) / np.sqrt(5 / 3)
    noise = lfilter([np.sqrt(1 - 0.3**2)], [1, -0.3], white)
    between = rng.choice([0, 0.3, 1, 3], (metrics, 1))
    scatter = (noise + between * rng.normal(size=(runs, metrics, 1))) / np.hypot(1, between)
    return 60 - 20 * np.exp(-5 * np.arange(steps) / steps) + scatter


def histories(values: np.ndarray) -> list[History]:
    steps = list(range(1, values.shape[2] + 1))
    return [
        History._from_clean(
            {f"m{m}": dict(zip(steps, curve.tolist(), strict=True)) for m, curve in enumerate(run)}
        )
        for run in values
    ]


def judge_of(summary: BlockSummary, runs: int, steps: int) -> Judge:
    return Judge(Schedule(steps), [History({})] * runs, summary=summary)


def rates(runs: int, attempts: int, draws: int) -> str:
    rng, by_chance = np.random.default_rng(0), 0
    errors: dict[int, list[int]] = {size: [] for size in SHIFTS}
    for _ in range(draws):
        values = curves(rng, runs + attempts, HEALTHY + EACH * len(SHIFTS), STEPS)
        planted = {}
        for metric, size in enumerate(np.repeat(SHIFTS, EACH).tolist()):
            planted[f"m{metric}"] = size, (step := int(rng.integers(5, 151)))
            values[runs:, metric, step - 1 :] += size * rng.choice([-1, 1])
        drawn = histories(values)
        baseline = summary_to_store(drawn[:runs], whole=())
        found = find_departures(drawn[runs:], judge_of(baseline, runs, STEPS)).departures
        by_chance += any(one.metric not in planted for one in found)
        for one in found:
            if one.metric in planted:
                size, step = planted[one.metric]
                errors[size].append(abs(one.step - step))
    cells = (
        f"{len(off) / EACH / draws:.0%} ({np.mean(np.array(off) <= 3) if off else 0:.0%})"
        for off in errors.values()
    )
    return f"{by_chance / draws:8.1%}" + "".join(f"{cell:>13}" for cell in cells)


def speed(runs: int = 5, metrics: int = 500, steps: int = 10_000) -> str:
    *healthy, judged = histories(curves(np.random.default_rng(0), runs + 1, metrics, steps))
    start = time.process_time()
    baseline = summary_to_store(healthy, whole=())
    pinned = time.process_time()
    find_departures([judged], judge_of(baseline, runs, steps))
    explained = time.process_time()
    size = len(baseline_text({}, [], [], baseline))
    return (
        f"{metrics} metrics of {steps:,} steps: {runs} runs are reduced to {size / 1000:.0f} kB in "
        f"{pinned - start:.1f} s, and one is explained in {explained - pinned:.1f} s of CPU time."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--speed", action="store_true", help="time a large run; takes 3 GB")
    options = parser.parse_args()
    if options.speed:
        print(speed())
        return
    print("Each shift: found (and of those, dated within 3 steps).")
    print(f"{'runs':8}{'chance':>8}", *(f"{size:>13}" for size in SHIFTS), sep="")
    for runs, attempts in SHAPES:
        print(f"{f'{runs} + {attempts}':8}{rates(runs, attempts, options.draws)}", flush=True)


if __name__ == "__main__":
    main()
