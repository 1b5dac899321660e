"""Loggers keep float32, in which 0.9 is 0.89999998. A bound of 0.9 must meet it exactly."""

import math
import struct

_FLOAT32 = struct.Struct("f")
_LARGEST = 3.4e38


def as_written(value: float) -> float:
    """The shortest decimal that float32 stores as `value`, or `value` if it is no float32."""
    if abs(value) < _LARGEST and _rounded(value) == value:
        for digits in range(1, 10):
            decimal = float(f"{value:.{digits}g}")
            if _rounded(decimal) == value:
                return decimal
    return value


def could_tie(left: float, right: float) -> bool:
    """A cheap test, loose enough for a difference of two float32 values."""
    return left != right and math.isclose(left, right, rel_tol=1e-3)


def _rounded(value: float) -> float:
    return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])
