"""False findings and detection of `converge drift` on real seeds, beside a plain t-test scan.

    python benchmarks/drift_rates.py [RUNS.csv...] [--simulated] [--series N] [--recipes-only]

The files have the columns config,run,metric,step,value. A metric with "loss" or "norm" in its name
is worse when higher. Each run is reduced to the mean of the last 10% of the steps that all runs of
its config logged. A series draws each night from the runs of one config, with replacement, and a
deviation is the standard deviation of those runs. A pool has 5 to 75 runs, so values repeat, which
they seldom do in real nights. The rows marked "blurred" add noise of 0.3 deviations, which parts
the repeats and keeps the outliers.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from check_metrics.statistics.shift_scan import MIN_BEFORE, MIN_NIGHTS, first_alarm
from check_metrics.statistics.shifts import (
    SLIDE_NIGHTS,
    STEP_NIGHTS,
    Shift,
    find_shifts,
    sensitivity,
    was_ever_clear,
)
from harness.tools.drift.series import MAX_NIGHTS, first_kept

NIGHTS, WITHIN, SHIFT, BLUR, MIN_RUNS = 60, 10, 2.0, 0.3, 5
SERIES = 5  # in a recipe
NIGHTS_BEFORE = (15, 30, 50)
# A step, and a slide to three deviations on the last night, both begin here.
ONSET, SLIDE = 30, 3.0
UNDONE_AT = 45
# Slides of ten deviations: the healthy nights before, the nights that it takes, and those after.
STEEP, STEEP_SLIDES = 10, [(0, 20, 0), (0, 20, 5), (5, 20, 0), (10, 20, 0), (0, 40, 0), (30, 10, 0)]
Draw = Callable[[], np.ndarray]  # healthy nights, in deviations, where higher is worse
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Pool:
    config: str
    looks: np.ndarray  # runs by (late mean, mean of the last 75%), in deviations


def pools_of(path: Path) -> list[Pool]:
    pools = []
    for (config, metric), rows in pd.read_csv(path).groupby(["config", "metric"]):
        runs = rows.pivot_table("value", "run", "step").dropna(axis=1).to_numpy()
        if len(runs) < MIN_RUNS or not runs.size:
            continue
        looks = np.stack([runs[:, int(runs.shape[1] * at) :].mean(1) for at in (0.9, 0.25)], 1)
        if np.ptp(looks, axis=0).all():
            worse = 1 if "loss" in metric or "norm" in metric else -1
            pools.append(Pool(config, worse * stats.zscore(looks)))
    return pools


def redrawn(pools: list[Pool], blur: float, nights: int = NIGHTS) -> np.ndarray:
    """Nights by looks, of a pool picked at random."""
    looks = rng.choice(pools[rng.integers(len(pools))].looks, nights)
    return (looks + blur * rng.normal(size=(nights, 1))) / np.hypot(1, blur)


SIMULATED: dict[str, Draw] = {
    "normal": lambda: rng.normal(size=NIGHTS),
    "Student t, 3 df": lambda: rng.standard_t(3, NIGHTS) / np.sqrt(3),
    "exponential": lambda: rng.exponential(size=NIGHTS),
    "10% collapse": lambda: (rng.normal(size=NIGHTS) + 8 * (rng.random(NIGHTS) < 0.1)) / 2.6,
}


def lasting(values: np.ndarray, worse: int = 1, among: int = 1) -> list[Shift]:
    return [shift for shift in find_shifts(values, worse, among=among) if shift.undone is None]


def on_any_morning(values: np.ndarray, worse: int = 1, among: int = 1) -> bool:
    """Undone findings count too. No morning before the first alarm can have a finding."""
    alarm = was_ever_clear(values, worse, among) and first_alarm(values, worse)
    mornings = range(alarm.seen, len(values) + 1) if alarm else ()
    return any(find_shifts(values[:seen], worse, among=among) for seen in mornings)


def is_found(values: np.ndarray, before: int) -> bool:
    """A false finding from before the shift is no find: the fit must reach into the shift."""
    mornings = reversed(range(before + 1, before + WITHIN + 1))
    return any(shift.latest >= before - 2 for seen in mornings for shift in lasting(values[:seen]))


def t_scan(series: np.ndarray) -> np.ndarray:
    """The peer, by series and morning: the largest Student's t over the splits, as a deviate.

    It looks on the same mornings, and wants five nights after a split, which helps it with tails.
    """
    scores = np.full(series.shape, -np.inf)
    for seen in range(MIN_NIGHTS, series.shape[1] + 1):
        centred = series[:, :seen] - series[:, :seen].mean(axis=1, keepdims=True)
        before = np.arange(MIN_BEFORE, seen - 4)
        total = (centred**2).sum(axis=1, keepdims=True) + 1e-12
        r = -centred.cumsum(axis=1)[:, before - 1] / np.sqrt(
            total * before * (seen - before) / seen
        )
        best = r.max(axis=1)
        t = best * np.sqrt((seen - 2) / (1 - best**2 + 1e-12))
        scores[:, seen - 1] = stats.norm.isf(stats.t.sf(t, seen - 2))
    return scores


def detection_row(draw: Draw, count: int, peer_limit: float) -> list[float]:
    healthy = np.array([draw() for _ in range(count)])
    shifted = {b: healthy[: count // 5] + SHIFT * (np.arange(NIGHTS) >= b) for b in NIGHTS_BEFORE}
    return [
        np.mean([on_any_morning(values) for values in healthy]),
        np.mean([bool(lasting(values)) for values in healthy]),
        *(np.mean([is_found(values, b) for values in series]) for b, series in shifted.items()),
        np.mean(t_scan(healthy).max(axis=1) > peer_limit),
        *(
            np.mean(t_scan(series)[:, b : b + WITHIN].max(axis=1) > peer_limit)
            for b, series in shifted.items()
        ),
    ]


def description_row(draw: Draw, count: int) -> Iterator[str]:
    """As things stand on the last morning."""
    night = np.arange(NIGHTS)
    step = SHIFT * (night >= ONSET)
    slide = SLIDE * np.clip((night - ONSET + 1) / (NIGHTS - ONSET), 0, 1)
    for harm in (step, slide):
        found = [shifts[0] for _ in range(count) if (shifts := lasting(draw() + harm))]
        yield f"{len(found) / count:.0%}"
        yield f"{np.mean([shift.is_slide == (harm is slide) for shift in found]):.0%}"
        yield f"{np.mean([s.earliest <= ONSET <= max(s.latest, s.end) for s in found]):.0%}"
        yield f"{np.median([max(s.latest, s.end) - s.earliest + 1 for s in found]):.0f}"
    yield f"{np.mean([not lasting(draw() + step * (night < UNDONE_AT)) for _ in range(count)]):.0%}"


def recipe_row(pools: list[Pool], count: int) -> list[float]:
    """A baseline check's two looks at the same runs, two other checks, and step time."""
    rates = []
    for _ in range(count):
        series = [*redrawn(pools, BLUR).T, *(redrawn(pools, BLUR)[:, 0] for _ in range(3))]
        rates.append(
            [
                any(on_any_morning(values, among=SERIES) for values in series),
                any(lasting(values, among=SERIES) for values in series),
                on_any_morning(series[0], worse=0),
            ]
        )
    return list(np.mean(rates, axis=0))


def long_running(count: int) -> list[float]:
    """60 mornings of a store that is already full, so that old nights drop out."""
    mornings = range(MAX_NIGHTS + 1, MAX_NIGHTS + NIGHTS + 1)
    shown = np.array(
        [
            [bool(lasting(values[first_kept(seen) : seen])) for seen in mornings]
            for values in rng.normal(size=(count, MAX_NIGHTS + NIGHTS))
        ]
    )
    return [shown.any(axis=1).mean(), shown.mean()]


def correlated(share: float) -> np.ndarray:
    """Each night keeps a share of the last one's luck, as step time may on a shared cluster."""
    values = rng.normal(size=NIGHTS)
    for night in range(1, NIGHTS):
        values[night] = share * values[night - 1] + np.sqrt(1 - share**2) * values[night]
    return values


def correlated_recipe_row(share: float, count: int) -> list[float]:
    recipes = [[correlated(share) for _ in range(SERIES)] for _ in range(count)]
    rates = [
        np.mean([any(finds(values, among=SERIES) for values in recipe) for recipe in recipes])
        for finds in (on_any_morning, lasting)
    ]
    for size, nights in ((2, 10), (2, 20), (3, 10)):
        harm = size * (np.arange(NIGHTS) >= ONSET)
        shifted = ((recipe[0] + harm)[: ONSET + nights] for recipe in recipes[: count // 5])
        rates.append(np.mean([bool(lasting(values, among=SERIES)) for values in shifted]))
    return rates


def ramp(before: int, nights: int, after: int) -> np.ndarray:
    return np.clip((np.arange(before + nights + after) - before + 1) / nights, 0, 1)


def share_found(series: Iterable[np.ndarray]) -> float:
    return np.mean([bool(lasting(values, among=SERIES)) for values in series])


def steep_slide_row(draw: Draw, count: int) -> list[float]:
    harms = [STEEP * ramp(*nights) for nights in STEEP_SLIDES]
    return [share_found(draw()[: len(harm)] + harm for _ in range(count)) for harm in harms]


def stated_row(draw: Draw, count: int) -> list[float]:
    """Each series is given the step, and the slide, that its healthy nights said would show."""

    def harmed(before: int, which: int, shape: np.ndarray) -> np.ndarray:
        values = draw()[: len(shape)]
        return values + sensitivity(values[:before])[which] * shape

    return [
        share_found(harmed(before, which, shape) for _ in range(count))
        for before in (MIN_NIGHTS, NIGHTS - SLIDE_NIGHTS)
        for which, shape in enumerate(
            [ramp(before, 1, STEP_NIGHTS - 1), ramp(before, SLIDE_NIGHTS, 0)]
        )
    ]


def show(name: str, cells: list[float] | list[str]) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.1%}" for cell in cells)
    print(f"{name:28}" + "".join(f"{text:>8}" for text in texts), flush=True)


def show_single_series(
    draws: dict[str, Draw], sources: dict[str, list[Pool]], given: argparse.Namespace
) -> None:
    # The peer is given the rate that our limit has on normal series.
    peer_limit = np.quantile(t_scan(rng.normal(size=(5 * given.series, NIGHTS))).max(axis=1), 0.965)

    print(f"\nFalse findings, and shifts of {SHIFT:g} deviations found within {WITHIN} nights")
    after = [f"from {before}" for before in NIGHTS_BEFORE]
    show("", ["any day", "day 60", *after, "t: any", *after])
    for name, draw in draws.items():
        show(name, detection_row(draw, given.series, peer_limit))

    print("\nOn day 60: found, shape named right, range holds the onset, nights in the range")
    show("", ["step", "named", "holds", "nights", "slide", "named", "holds", "nights", "undone"])
    for name, draw in draws.items():
        if name not in sources:
            show(name, list(description_row(draw, given.series // 20)))

    print("\nFalse findings in a recipe of five series, and in one two-sided series")
    show("", ["any day", "day 60", "2-sided"])
    for name, pools in sources.items():
        show(f"{name}, blurred", recipe_row(pools, given.series // 4))

    if given.simulated:
        print("\nFalse findings in other normal series")
        show("", ["any day", "one day"])
        show(f"after {MAX_NIGHTS} nights", long_running(given.series // 10))


def show_recipes(draws: dict[str, Draw], given: argparse.Namespace) -> None:
    if given.simulated:
        print(f"\nA recipe of {SERIES} series: false findings, and shifts found within N nights")
        show("", ["any day", "day 60", "2 in 10", "2 in 20", "3 in 10"])
        for share in (0.0, 0.2, 0.5, 0.8):
            show(f"correlation {share}", correlated_recipe_row(share, given.series // 2))
        draws["correlation 0.5"] = lambda: correlated(0.5)

    print(f"\nSlides of {STEEP} deviations found, by the nights before, of and after the slide")
    show("", [",".join(map(str, nights)) for nights in STEEP_SLIDES])
    for name, draw in draws.items():
        show(name, steep_slide_row(draw, given.series // 20))

    print("\nShifts of the size that is said to show, found after so many healthy nights")
    befores = (MIN_NIGHTS, NIGHTS - SLIDE_NIGHTS)
    show("", [f"{shape} {before}" for before in befores for shape in ("step", "ramp")])
    for name, draw in draws.items():
        show(name, stated_row(draw, given.series // 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--simulated", action="store_true", help="add series from formulas")
    parser.add_argument("--series", type=int, default=2000, help="healthy series for each row")
    parser.add_argument("--recipes-only", action="store_true", help="only the last three tables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    given = parser.parse_args()
    rng.bit_generator.state = np.random.PCG64(given.seed).state
    if given.tiny:
        given.simulated, given.series = True, 40
    if absent := [str(path) for path in given.runs if not path.is_file()]:
        parser.error(f"{', '.join(absent)}: no such file. Give CSV files of runs.")
    if given.series < 40 or not (given.runs or given.simulated):
        parser.error("Give files of runs or --simulated, and 40 series or more.")
    draws, sources = dict(SIMULATED) if given.simulated else {}, {}
    for path in given.runs:
        name, pools = path.name.partition(".")[0], pools_of(path)
        print(f"{name}: {len(pools)} pools of runs, of {len({p.config for p in pools})} configs")
        if pools:
            sources[name] = pools
            draws[name] = lambda pools=pools: redrawn(pools, 0)[:, 0]
            draws[f"{name}, blurred"] = lambda pools=pools: redrawn(pools, BLUR)[:, 0]
    if not given.recipes_only:
        show_single_series(draws, sources, given)
    show_recipes(draws, given)


if __name__ == "__main__":
    main()
