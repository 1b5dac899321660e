"""Paired seeds beside unpaired ones and beside the baseline gate, on real runs of a recipe.

Usage: compare_pairs.py [--recipe NAME] [--seeds N] [--set K=V]... [--draws N]

The recipe is trained at N seeds as it is, and again with each change. By default the changes lower
the learning rate of clevr-cpu by 15% and by 30%. A draw gives each rule seeds from that pool:

  paired     the test of `--expect no-worse`, on both sides at the same seeds, up to 8 pairs
  unpaired   the same test, with other seeds on the head
  gate       `not_below_baseline` on the reward: 5 baseline runs, 1 of the head, 2 more if suspect
  every      the same with `matches_baseline(data)`, which is not shown the learning rate itself

Runs are counted on both sides. In the row "no change", a red is a false alarm at a stated 1%.
Runs that are in the store already are not made again.
"""

import argparse
from collections.abc import Sequence

import numpy as np

from check_metrics import History, check
from check_metrics.statistics.paired import MIN_PAIRS, judge_pairs
from harness import api
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.store import open_store

MAX_PAIRS = 8
GATES = {
    "gate": 'not_below_baseline(data["train/reward"])',
    "every": 'matches_baseline(data, ignore="train/lr")',
}
Runs = Sequence[History]


def train(recipe: str, seeds: int, change: str | None) -> list[History]:
    # Without its baseline check and controls, a recipe takes one launch for each seed.
    overrides: dict[str, object] = {"checks": ['len(data["train/loss"]) > 0']}
    if change:
        key, _, value = change.partition("=")
        overrides[key] = float(value)
    store, texts = open_store(Project()), [Override.of(*pair).text for pair in overrides.items()]
    records = store.records(run.id for run in store.runs(recipe) if run.whole)
    kept = {one.seed: store.history(one.id) for one in records if one.overrides == texts}
    return [
        kept.get(seed) or api.run([recipe], seed=seed, overrides=overrides)[0].history
        for seed in range(seeds)
    ]


def sequential(bases: Runs, heads: Runs) -> tuple[bool, int]:
    for count in range(MIN_PAIRS, MAX_PAIRS + 1):
        pairs = list(zip(bases[:count], heads, strict=False))
        if (outcome := judge_pairs(pairs, max_pairs=MAX_PAIRS).outcome) != "undecided":
            break
    return outcome == "worse", 2 * count


def gate(text: str, bases: Runs, heads: Runs) -> tuple[bool, int]:
    call = (heads[0], [text])
    if (status := check(*call, baseline=bases[:5]).status) != "suspect":
        return status == "fail", 6
    return check(*call, baseline=bases[:5], reruns=heads[1:3]).status == "fail", 8


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("--recipe", default="clevr-cpu")
    parser.add_argument("--seeds", type=int, default=2 * MAX_PAIRS)
    parser.add_argument("--set", action="append", dest="changes")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--tiny", action="store_true", help="one run stands for every seed")
    options = parser.parse_args()
    if options.tiny:
        runs = train(options.recipe, 1, None) * MAX_PAIRS
        print(sequential(runs, runs), *(gate(text, runs, runs) for text in GATES.values()))
        return
    healthy = train(options.recipe, options.seeds, None)
    print(f"{'Change':22}{'Rule':10}{'Red':>7}{'Runs':>6}")
    for change in [None, *(options.changes or ["params.lr=2.55e-4", "params.lr=2.1e-4"])]:
        changed = train(options.recipe, options.seeds, change) if change else healthy
        rng, outcomes = np.random.default_rng(0), {}
        for _ in range(options.draws):
            order = rng.permutation(options.seeds)
            own, others = order[:MAX_PAIRS], order[MAX_PAIRS:]
            bases, twins = [healthy[i] for i in own], [changed[i] for i in own]
            strangers = [changed[i] for i in others]
            found = {"paired": sequential(bases, twins)} if change else {}
            found["unpaired"] = sequential(bases, strangers)
            found |= {rule: gate(text, bases, strangers) for rule, text in GATES.items()}
            for rule, outcome in found.items():
                outcomes.setdefault(rule, []).append(outcome)
        for rule, of_rule in outcomes.items():
            red, runs = np.mean(of_rule, axis=0)
            print(f"{change or 'no change':22}{rule:10}{red:7.1%}{runs:6.1f}", flush=True)


if __name__ == "__main__":
    main()
