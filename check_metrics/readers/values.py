"""Numbers and steps, as trainers spell them."""

import math
import re
from collections.abc import Collection
from typing import Any

from check_metrics.history import MAX_STEP

_DECIMAL = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf(?:inity)?)"
_NUMBER = re.compile(
    rf"({_DECIMAL})"
    # The reprs of numpy and torch scalars: np.float64(2.0), tensor([0.5], device='cuda:0').
    rf"|(?:(?:np|numpy)\.\w++|tensor|array)\(\[*+\s*+({_DECIMAL})\]*+(?:,\s*+\w++=[^()]*+)?\)",
    re.IGNORECASE | re.ASCII,
)


def number(value: Any) -> float | None:
    """The number that a logged value stands for. None for text, lists and nulls."""
    if isinstance(value, str):
        match = _NUMBER.fullmatch(value.strip())
        return float(match[1] or match[2]) if match else None
    if isinstance(value, int | float):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
    return None


def whole_step(value: Any) -> int | None:
    """The step that 7, 7.0, "7" or "7/100" stands for. None if it is no whole number of 64 bits."""
    if isinstance(value, str):
        text = value.strip()
        if "/" in text and (of_total := re.fullmatch(r"(\d+) ?/ ?\d+", text)):
            text = of_total[1]
        value = int(text) if text.isdecimal() and len(text) < 20 else number(text)
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and abs(value) <= MAX_STEP else None


def same(left: float, right: float) -> bool:
    return left == right or (math.isnan(left) and math.isnan(right))


def standing(earlier: float, later: float) -> float:
    """Of two values at one step the later stands, but NaN and infinity are never forgotten."""
    return later if math.isfinite(earlier) else earlier


def looks_cut(last: str, earlier: Collection[str]) -> bool:
    """Whether the text that ends a file is a number cut short, to judge by those before it."""
    if not earlier:
        return False
    if number(last) is None:
        return bool(last) and all(number(text) is not None for text in earlier)
    if last.endswith("."):
        return not any(text.endswith(".") for text in earlier)
    if "e" not in last.lower() and all("e" in text.lower() for text in earlier):
        return last[-1].isdigit()
    fewest = min(map(_decimals, earlier))
    # Shortest reprs differ by a digit or two, so only a clear shortfall counts.
    return fewest >= 3 and _decimals(last) < min(fewest, 8) and last[-1].isdigit()


def _decimals(text: str) -> int:
    return len(text.partition(".")[2])
