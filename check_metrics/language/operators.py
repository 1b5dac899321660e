"""Arithmetic and comparison, by the symbols that checks use."""

import math
import operator
from collections.abc import Callable

_ARITHMETIC: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "negative": operator.neg,
    "abs": abs,
}
COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def calculate(symbol: str, operands: list[float]) -> float:
    """The result, which is NaN after a division by zero."""
    try:
        return _ARITHMETIC[symbol](*operands)
    except ZeroDivisionError:
        return math.nan


def margin(symbol: str, left: float, right: float) -> float:
    """How far `left` could move before the comparison fails. Negative once it has."""
    if symbol in ("==", "!="):
        return abs(left - right) if symbol == "!=" else 0 - abs(left - right)
    return left - right if symbol in (">", ">=") else right - left
