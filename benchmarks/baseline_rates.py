"""False alarms and detection of the baseline checks on real seeds, beside a plain t-test rule.

Usage: baseline_rates.py [RUNS.csv...]    as real_seeds.py reads them; made-up curves by default

A metric with "loss" in its name is better when lower. Each night draws 8 runs of one config:
5 for the baseline, one to judge, and 2 reruns in case it is suspect.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from real_seeds import curves_in, existing_path, made_up_curves
from scipy import stats

from check_metrics import check

HEALTHY_NIGHTS, FAULTY_NIGHTS, MIN_STEPS = 3000, 600, 7
Rule = Callable[[np.ndarray], tuple[bool, bool]]  # from 8 runs to (red, needed reruns)


def ours(runs: np.ndarray) -> tuple[bool, bool]:
    histories = [{"m": dict(enumerate(run.tolist(), start=1))} for run in runs]
    call = (histories[5], ['not_below_baseline(data["m"])'])
    if check(*call, baseline=histories[:5]).status == "pass":
        return False, False
    return check(*call, baseline=histories[:5], reruns=histories[6:]).status == "fail", True


def plain_t_test(runs: np.ndarray) -> tuple[bool, bool]:
    """Two looks; suspect at 10%; red if three runs have p < 0.006, or any one has p < 1e-6."""
    steps = runs.shape[1]
    looks = np.stack([runs[:, int(steps * start) :].mean(axis=1) for start in (0.9, 0.25)], axis=1)

    def p_value(judged: np.ndarray) -> float:
        squares = sum(((part - part.mean(axis=0)) ** 2).sum(axis=0) for part in (looks[:5], judged))
        freedom = 5 + len(judged) - 2
        error = np.sqrt(squares / freedom * (1 / 5 + 1 / len(judged))) + 1e-12
        return (
            2 * stats.t.cdf((judged.mean(axis=0) - looks[:5].mean(axis=0)) / error, freedom).min()
        )

    if p_value(looks[5:6]) >= 0.1:
        return False, False
    return p_value(looks[5:]) < 0.006 or any(p_value(run[None]) < 1e-6 for run in looks[5:]), True


def slow_down(runs: np.ndarray) -> None:
    """The judged runs replay their curves at 70% of the pace."""
    runs[5:] = runs[5:, np.rint(0.7 * np.arange(runs.shape[1])).astype(int)]


def collapse(runs: np.ndarray) -> None:
    """The first judged run falls back to its start halfway. Its reruns are healthy."""
    runs[5, runs.shape[1] // 2 :] = runs[5, 0]


def configs(path: Path | None) -> Iterator[np.ndarray]:
    for metric, runs in curves_in(path) if path else made_up_curves():
        if len(runs) >= 8 and runs.shape[1] >= MIN_STEPS:
            yield -runs if "loss" in metric else runs


def rates(
    rule: Rule, groups: list[np.ndarray], nights: int, harm: Callable[[np.ndarray], None] | None
) -> np.ndarray:
    rng, outcomes = np.random.default_rng(1), []
    for night in range(nights):
        runs = rng.permutation(groups[night % len(groups)])[:8]
        if harm:
            harm(runs)
        outcomes.append(rule(runs))
    return np.mean(outcomes, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="*", type=existing_path)
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    healthy, faulty = (20, 5) if options.tiny else (HEALTHY_NIGHTS, FAULTY_NIGHTS)
    print(f"{'runs':20}{'rule':14}false alarms  extra runs  slowed  collapsed")
    for path in options.runs or [None]:
        groups = list(configs(path))
        for rule in (ours, plain_t_test) if groups else ():
            red, reran = rates(rule, groups, healthy, None)
            slow, fallen = (rates(rule, groups, faulty, h)[0] for h in (slow_down, collapse))
            name = path.name.partition(".")[0] if path else "made up"
            print(
                f"{name:20}{rule.__name__:14}{red:12.1%}{2 * reran:12.2f}{slow:8.0%}{fallen:11.0%}"
            )


if __name__ == "__main__":
    main()
