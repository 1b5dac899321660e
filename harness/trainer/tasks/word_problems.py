"""Generated one-step word problems, with solutions of several lengths in GSM8K's format."""

import itertools
import random
from collections.abc import Sequence

from harness.trainer.config import DataConfig
from harness.trainer.records import Problem

NAMES = ("Ada", "Ben", "Cy", "Dee", "Eli", "Flo")
THINGS = ("apples", "books", "coins", "eggs", "pens")
GAINS = ("buys", "finds")
LOSSES = ("sells", "loses")
HELD_OUT = 256


class WordProblems:
    """Held-out problems are new stories; their sums also occur in training."""

    def __init__(self, data: DataConfig) -> None:
        rng = random.Random(0)
        stories = itertools.product(NAMES, THINGS, GAINS + LOSSES, range(4, 9), range(1, 5))
        self._problems = [_problem_of(rng, *story) for story in stories]
        rng.shuffle(self._problems)

    def train(self) -> Sequence[Problem]:
        return self._problems[HELD_OUT:]

    def held_out(self) -> Sequence[Problem]:
        return self._problems[:HELD_OUT]


def _problem_of(
    rng: random.Random, name: str, things: str, verb: str, had: int, change: int
) -> Problem:
    sign, left = ("+", had + change) if verb in GAINS else ("-", had - change)
    working = f"{had} {sign} {change} = {left}"
    reasoning = rng.choice(["", f"{working} ", f"{working} so {left} now "])
    question = f"{name} has {had} {things} and {verb} {change}. How many now?"
    return Problem(question, str(left), f"{reasoning}#### {left}")
