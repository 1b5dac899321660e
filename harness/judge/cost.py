"""Says whether the head takes more time or memory than the base.

The runs that compared the numbers only show where to look: they carry the whole probe, and the
base's may be from another day. Only fresh runs of both sides can make a comparison fail.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist, fmean, median, stdev

from harness.judge.asking import BASE, HEAD, Question, Run, Runs, SideName
from harness.runs.comparison import Comparison
from harness.runs.usage import Cost, Memory, Ratio, Usage

MIN_PAIRS, MAX_PAIRS = 3, 6
_QUANTILE = 0.95  # for an interval of 90%
# How sure a failure is that the sides differ at all. It is asked up to four times.
_CERTAINTY = 1 - 0.01 / (MAX_PAIRS - MIN_PAIRS + 1)
# A smaller figure counts as this much, since noise alone can multiply it.
LEAST_SECONDS, LEAST_BYTES, LEAST_GROWTH = 0.02, 100e6, 2e6
# A machine stays slow or fast for seconds on end, so a short run is worth about two readings.
_INDEPENDENT_STEPS = 2
# A difference of this many margins gets fresh runs, however noisy the first ones were.
_ALWAYS_CONFIRMED = 3

FreshPair = Callable[[int], tuple[Usage, Usage]]


@dataclass(frozen=True)
class _Reading:
    """One figure from one pair of runs."""

    base: float
    head: float
    least: float
    noise: float = 0.0  # of `change`, as a standard deviation

    @property
    def change(self) -> float:
        return math.log(max(self.head, self.least) / max(self.base, self.least))


def weigh_cost(question: Question, runs: Runs, result: Comparison, confirms: bool) -> None:
    if question.cost_margin is None or result.finding is None:
        return

    def fresh_pair(number: int) -> tuple[Usage, Usage]:
        # One at a time, and each side goes first in turn, in case the machine is slowing down.
        order: list[SideName] = ["base", "head"] if number % 2 else ["head", "base"]
        usage = {side: runs.need(Run(side, timing=number))[0].usage for side in order}
        return usage["base"], usage["head"]

    base, head = (trace.usage for trace in runs.need(BASE, HEAD))
    max_steps = question.whole_steps or max(head.steps, 1)
    pairs = fresh_pair if confirms else None
    result.cost = judge_cost(base, head, question.cost_margin, max_steps, pairs)


def judge_cost(
    base: Usage, head: Usage, margin: float, max_steps: int, fresh_pair: FreshPair | None
) -> Cost:
    """`fresh_pair(n)` gives the nth fresh run of the base and of the head, counting from 1."""
    limit = math.log1p(margin)
    first = dict(_readings(base, head, margin, max_steps))
    ratios = {name: _at_first_sight(reading, limit) for name, reading in first.items()}
    doubtful: dict[str, list[_Reading]] = {
        name: [] for name, ratio in ratios.items() if ratio.status == "unconfirmed"
    }
    for number in range(1, MAX_PAIRS + 1):
        if not (doubtful and fresh_pair):
            break
        for name, reading in _readings(*fresh_pair(number), margin, max_steps):
            if name not in doubtful:
                continue
            doubtful[name].append(reading)
            if len(doubtful[name]) > 1:
                ratios[name] = ratio = _from_pairs(doubtful[name], limit)
                if ratio.status != "noisy" or abs(math.log(ratio.ratio)) < limit / 2:
                    del doubtful[name]
        if Cost(**ratios).fails:
            break
    return Cost(**ratios)


def _at_first_sight(reading: _Reading, limit: float) -> Ratio:
    reach = NormalDist().inv_cdf(_QUANTILE) * reading.noise
    ratio = _ratio([reading], reach)
    if abs(reading.change) > min(max(limit, reach), _ALWAYS_CONFIRMED * limit):
        ratio.status = "unconfirmed"
    elif reading.change + reach <= limit:
        ratio.status = "pass"
    return ratio


def _from_pairs(readings: list[_Reading], limit: float) -> Ratio:
    from scipy.special import stdtrit  # It is slow to import, and most comparisons do without.

    changes, pairs = [reading.change for reading in readings], len(readings)
    change, error = fmean(changes), stdev(changes) / math.sqrt(pairs)
    reach = stdtrit(pairs - 1, _QUANTILE) * error
    is_real = pairs >= MIN_PAIRS and abs(change) > stdtrit(pairs - 1, _CERTAINTY) * error
    ratio = _ratio(readings, reach)
    ratio.pairs = pairs
    if is_real and abs(change) - reach > limit:
        ratio.status = "fail" if change > 0 else "gain"
    elif change + reach <= limit and (change >= -limit or pairs == MAX_PAIRS):
        ratio.status = "pass"
    return ratio


def _ratio(readings: list[_Reading], reach: float) -> Ratio:
    change = fmean(reading.change for reading in readings)
    return Ratio(
        ratio=math.exp(change),
        low=math.exp(change - reach),
        high=math.exp(change + reach),
        status="noisy",
        # Taking the waits off a step that took no time can leave less than nothing.
        base=max(fmean(reading.base for reading in readings), 0),
        head=max(fmean(reading.head for reading in readings), 0),
        least=fmean(reading.least for reading in readings),
    )


def _readings(
    base: Usage, head: Usage, margin: float, max_steps: int
) -> Iterator[tuple[str, _Reading]]:
    """By their names in `Cost`."""
    if step_time := _step_time(base, head):
        yield "step_time", step_time
    for kind, old, new in (("memory", base.host, head.host), ("gpu_memory", base.gpu, head.gpu)):
        if not (old and new):
            continue
        yield f"peak_{kind}", _Reading(old.peak, new.peak, LEAST_BYTES)
        if old.by_step and new.by_step:
            # Growth matters if a whole run's would add a margin's worth to the peak.
            least = max(LEAST_GROWTH, margin * old.peak / max_steps)
            yield f"{kind}_growth", _Reading(_growth(old), _growth(new), least)


def _step_time(base: Usage, head: Usage) -> _Reading | None:
    """The mean, since a median would miss work that only some of the steps do."""
    old, new = base.step_seconds, head.step_seconds
    if old and new:
        typical = max(fmean(old + new), LEAST_SECONDS)
        differences = [after - before for before, after in zip(old[::-1], new[::-1], strict=False)]
        middle = median(differences)
        spread = median(abs(each - middle) for each in differences) / NormalDist().inv_cdf(0.75)
        noise = min(spread / typical / _INDEPENDENT_STEPS**0.5, 1)
        return _Reading(fmean(old), fmean(new), LEAST_SECONDS, noise)
    if not (old or new) or base.seconds is None or head.seconds is None:
        return None
    # One side's steps were too quick to tell apart, or it wrote its log all at once.
    longer = (head.seconds - base.seconds) / max(head.steps, 1)
    if new:
        return _Reading(max(fmean(new) - max(longer, 0), 0), fmean(new), LEAST_SECONDS)
    return _Reading(fmean(old), max(fmean(old) + min(longer, 0), 0), LEAST_SECONDS)


def _growth(memory: Memory) -> float:
    """Bytes a step. It must hold in both halves of the run, which one jump does not."""
    used = memory.by_step
    size = max(len(used) // 3, 1)
    starts = 0, (len(used) - size) // 2, len(used) - size
    early, middle, late = (median(used[start : start + size]) for start in starts)
    return max(min((middle - early) / starts[1], (late - middle) / (starts[2] - starts[1])), 0)
