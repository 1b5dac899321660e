"""An explanation in words. The terminal, the report and the bot each escape them their own way."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from check_metrics.english import counted
from check_metrics.language.windows import describe_span
from check_metrics.verdict import attempt_label
from harness.runs.explanation import Departure, Direction, Explanation

Quote = Callable[[str], str]

HEADINGS = ("Step", "Metric", "Went", "Value", "Baseline", "Over")

NAMED_IN_LINE = 3
MAX_NAME = 120
_VERBS: dict[Direction, str] = {
    "above": "left its range",
    "below": "left its range",
    "not finite": "turned NaN or infinite",
    "stopped": "ceased to be logged",
    "parted": "parted from a control run",
    "absent": "was never logged",
    "new": "is not in the baseline",
}
_TIMELESS = ("absent", "new")


class Row(NamedTuple):
    """The cells under HEADINGS. Only `metric` is users' text."""

    step: str
    metric: str
    went: str
    value: str
    baseline: str
    over: str


def on_one_line(name: str) -> str:
    name = " ".join(name.split())
    return name[:MAX_NAME] + "…" * (len(name) > MAX_NAME)


def line_of(explanation: Explanation, quote: Quote = on_one_line) -> str:
    """Such as "gap left its range at step 12, reward at step 80." `quote` marks users' text."""
    departures = explanation.departures
    dated = [one for one in departures if one.direction not in (*_TIMELESS, "parted")]
    sentences = []
    if explanation.obstacle:
        sentences += ["Nothing was compared with a baseline."] * _wants_baseline(explanation)
    elif dated:
        sentences.append(_sentence(dated, quote))
    elif not explanation.compared:
        sentences.append("The run and its baseline share no metric.")
    else:
        but = " but for timings" * bool(explanation.timings)
        sentences.append(
            f"No metric left the baseline's range{but} ({explanation.compared} compared)."
        )
    for direction in ("parted", "absent", "new"):
        found = [one for one in departures if one.direction == direction]
        # A new metric is seldom the matter, unless it is an old one's new name.
        if found and (direction != "new" or not dated):
            sentences.append(_sentence(found, quote, most=1))
    if timings := [one for one in explanation.timings if one.checked]:
        sentences.append(_sentence(timings, quote, most=1))
    return " ".join(sentences)


def says_something(explanation: Explanation) -> bool:
    """Whether its line is worth a place where there is little room."""
    return bool(explanation.departures) or not explanation.obstacle


def scope_of(explanation: Explanation) -> str:
    count, runs = explanation.compared, explanation.baseline_runs
    return f"Compared {counted(count, 'metric')} with {runs} baseline runs."


def remarks_of(explanation: Explanation) -> list[str]:
    """What limits the comparison. These hold users' text."""
    obstacle = explanation.obstacle if _wants_baseline(explanation) else None
    return [*([obstacle] if obstacle else []), *explanation.notes]


def _wants_baseline(explanation: Explanation) -> bool:
    """A run that parts from its control is explained by that, and a baseline would add nothing."""
    return not any(one.direction == "parted" for one in explanation.departures)


def rows_of(explanation: Explanation) -> list[Row]:
    return [
        *(_row(one, "") for one in explanation.departures),
        *(_row(one, " (timing)") for one in explanation.timings),
    ]


def _sentence(departures: Sequence[Departure], quote: Quote, most: int = NAMED_IN_LINE) -> str:
    named = _to_name(departures, most)
    rest = len(departures) - len(named)
    return ", ".join(_clauses(named, quote)) + f" (and {rest} more)" * bool(rest) + "."


def _to_name(departures: Sequence[Departure], most: int) -> list[Departure]:
    """The first, and the first that failed its check. Then those that are no other's double."""
    chosen = {0, next((i for i, one in enumerate(departures) if one.checked and most > 1), 0)}
    for index, one in enumerate(departures):
        if len(chosen) < most and not any(_is_double(one, departures[i]) for i in chosen):
            chosen.add(index)
    return [departures[index] for index in sorted(chosen)]


def _is_double(one: Departure, other: Departure) -> bool:
    """One quantity under two names."""
    return one.value is not None and (one.step, one.direction, one.value) == (
        other.step,
        other.direction,
        other.value,
    )


def _clauses(departures: Sequence[Departure], quote: Quote) -> Iterator[str]:
    said = None
    for one in departures:
        verb = _VERBS[one.direction]
        words = [quote(one.metric), *([verb] if verb != said else [])]
        words += [] if one.direction in _TIMELESS else [f"at step {one.step}"]
        words += [] if one.attempt is None else [f"in {_attempt(one.attempt)}"]
        said = verb
        yield " ".join(words)


def _attempt(number: int) -> str:
    return attempt_label(number).rstrip(": ").lower() or "the first run"


def _row(one: Departure, remark: str) -> Row:
    went = one.direction if one.direction in ("above", "below") else _VERBS[one.direction]
    went += remark if one.attempt is None else f" in {_attempt(one.attempt)}{remark}"
    step, metric = "-" if one.direction in _TIMELESS else str(one.step), on_one_line(one.metric)
    if one.value is None or one.low is None or one.high is None or one.window is None:
        return Row(step, metric, went, "-", "-", "-")
    # As many digits as it takes to tell the value from the range.
    digits = next(
        (n for n in range(3, 7) if f"{one.value:.{n}g}" not in _to_digits(n, one.low, one.high)), 7
    )
    span = " to ".join(dict.fromkeys(_to_digits(digits, one.low, one.high)))
    return Row(step, metric, went, f"{one.value:.{digits}g}", span, describe_span(*one.window))


def _to_digits(digits: int, *values: float) -> list[str]:
    return [f"{value:.{digits}g}" for value in values]
