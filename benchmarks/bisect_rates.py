"""How often the search of `converge bisect` is right, and in how many runs, beside plain bisection.

Usage: bisect_rates.py [RUNS.csv...]    columns: config,run,metric,step,value

Each file holds the curves of several seeds of one real training run, which you export yourself.
The first bad commit is drawn evenly from 32. A shift is in standard deviations between seeds. A
real seed's score is the mean of its last 10% of steps, and is drawn with replacement. Plain
bisection runs each probe once, and is given the ideal threshold and no runs at the ends.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from harness.tools.bisect.defaults import DEFAULT_MAX_RUNS
from harness.tools.bisect.search import Axis, Conclusion, Observation, Search

COMMITS, MIN_SEEDS = 32, 8
CALIBRATION_EDGES = (0.2, 0.5, 0.8, 0.95, 0.99, 1)
Noise = Callable[[np.random.Generator], np.ndarray]  # more draws than one search can use
DRAWS = 12 * DEFAULT_MAX_RUNS


def normal(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=DRAWS)


def heavy_tailed(rng: np.random.Generator) -> np.ndarray:
    return rng.standard_t(3, size=DRAWS) / np.sqrt(3)


def real_seeds(path: Path) -> Noise | None:
    pools = []
    for (_, metric), rows in pd.read_csv(path).groupby(["config", "metric"]):
        curves = rows.pivot_table("value", "run", "step").dropna(axis=1).to_numpy()
        if len(curves) >= MIN_SEEDS and curves.size:
            scores = curves[:, int(curves.shape[1] * 0.9) :].mean(axis=1)
            if scores.std() > 0:
                pools.append(
                    (-1 if "loss" in metric else 1) * (scores - scores.mean()) / scores.std()
                )
    return (lambda rng: rng.choice(pools[rng.integers(len(pools))], DRAWS)) if pools else None


@dataclass(frozen=True)
class Case:
    name: str
    shift: float
    searches: int
    noise: Noise = normal
    cores: int = 2
    jobs: int | None = None
    scores: int = 1  # only the first of them moves
    bites: float = 1.0  # the share of a bad commit's runs that are shifted


def scorer(case: Case, culprit: int, rng: np.random.Generator) -> Callable[[int], dict[str, float]]:
    draws = iter(case.noise(rng).tolist())

    def values_at(position: int) -> dict[str, float]:
        values = {str(number): next(draws) for number in range(case.scores)}
        values["0"] -= case.shift * (position >= culprit and rng.random() < case.bites)
        return values

    return values_at


def plain_bisection(values_at: Callable[[int], dict[str, float]], shift: float) -> int:
    good, bad = 0, COMMITS
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if values_at(middle)["0"] < -shift / 2 else (middle, bad)
    return bad


class Recording(Search):
    """Keeps each posterior that the search acted on."""

    posteriors: list[np.ndarray]

    def posterior(self) -> np.ndarray:
        self.posteriors.append(super().posterior())
        return self.posteriors[-1]


def one_search(case: Case, rng: np.random.Generator, claims: list[tuple[float, bool]]) -> dict:
    culprit = int(rng.integers(1, COMMITS + 1))
    values_at = scorer(case, culprit, rng)
    search = Recording(COMMITS, [Axis(str(number), 1) for number in range(case.scores)])
    search.posteriors, rounds = [], 0
    while not isinstance(step := search.step(case.cores, case.jobs), Conclusion):
        affordable = step[: DEFAULT_MAX_RUNS - len(search.observations)]
        if not affordable:
            break
        search.observations += [Observation(at, values_at(at)) for at in affordable]
        rounds += 1
    named = step.span.last if isinstance(step, Conclusion) and step.ending == "culprit" else None
    claims += [(chances.max(), chances.argmax() + 1 == culprit) for chances in search.posteriors]
    is_right = named == culprit and case.shift > 0
    return {
        "right": is_right,
        "wrong": named is not None and not is_right,
        "differ": bool(search.worse),
        "runs": len(search.observations),
        "rounds": rounds,
        "plain": case.shift > 0
        and plain_bisection(scorer(case, culprit, rng), case.shift) == culprit,
    }


def cases(paths: list[Path]) -> Iterator[Case]:
    yield Case("normal, 2 cores", 3, 1000)
    yield Case("normal, 16 cores", 3, 1000, cores=16)
    yield Case("normal, --jobs 1", 3, 400, jobs=1)
    yield Case("normal, --jobs 16", 3, 400, jobs=16)
    yield from (Case("normal", shift, 200) for shift in (6, 2, 1))
    yield Case("normal", 0, 2000)
    yield from (Case("12 scores", shift, count, scores=12) for shift, count in ((3, 200), (0, 500)))
    yield Case("4 bad runs in 5", 10, 200, bites=0.8)
    sources = {"Student t, 3": heavy_tailed} | {
        p.name.partition(".")[0]: real_seeds(p) for p in paths
    }
    for name, noise in sources.items():
        yield from (Case(name, shift, 300, noise) for shift in (3, 0) if noise)


def main() -> None:
    claims: dict[str, list[tuple[float, bool]]] = {"normal": [], "other": []}
    print(f"{'noise':20}shift searches  ends differ   right   wrong   runs  rounds  plain, right")
    is_tiny = sys.argv[1:] == ["--tiny"]
    chosen = list(cases([] if is_tiny else [Path(word) for word in sys.argv[1:]]))
    if is_tiny:
        chosen = [replace(case, searches=2) for case in (chosen[0], chosen[-2])]
    for number, case in enumerate(chosen):
        rng = np.random.default_rng(number)
        kind = "normal" if case.noise is normal and case.bites == 1 else "other"
        kept = claims[kind] if case.shift else []
        mean = pd.DataFrame(one_search(case, rng, kept) for _ in range(case.searches)).mean()
        print(
            f"{case.name:20}{case.shift:5g}{case.searches:9}{mean.differ:13.1%}{mean.right:8.1%}"
            f"{mean.wrong:8.1%}{mean.runs:7.1f}{mean.rounds:8.1f}{mean.plain:14.1%}",
            flush=True,
        )
    for kind, pairs in claims.items():
        print(f"\nThe leading commit before each round and at the end, under {kind} noise:")
        table = pd.DataFrame(pairs, columns=["stated", "right"])
        bins = table.groupby(pd.cut(table.stated, CALIBRATION_EDGES), observed=True)
        print(bins.mean().assign(count=bins.size()).rename_axis(None).round(3))


if __name__ == "__main__":
    main()
