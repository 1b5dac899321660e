"""Arithmetic and comparison, by the symbols that checks use.

Loggers keep float32, in which 0.9 is 0.89999998, and a bound of 0.9 must still meet it exactly.
"""

import math
import operator
import struct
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
_FLOAT32 = struct.Struct("f")
_LARGEST_FLOAT32 = 3.4e38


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


def as_written(value: float) -> float:
    """The shortest decimal that float32 stores as `value`, or `value` if it is no float32."""
    if abs(value) < _LARGEST_FLOAT32 and _to_float32(value) == value:
        for digits in range(1, 10):
            decimal = float(f"{value:.{digits}g}")
            if _to_float32(decimal) == value:
                return decimal
    return value


def could_tie_in_float32(left: float, right: float) -> bool:
    """A cheap test, loose enough for a difference of two float32 values."""
    return left != right and math.isclose(left, right, rel_tol=1e-3)


def _to_float32(value: float) -> float:
    return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])
