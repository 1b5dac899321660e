"""A parsed check. Arithmetic on constants, MAX_STEPS included, is already done."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass

from check_metrics.language.windows import Window


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class LoneNumber:
    """`data["score"]`"""

    metric: str


@dataclass(frozen=True)
class Point:
    """`data["reward"][200]`"""

    metric: str
    step: int


@dataclass(frozen=True)
class Reduction:
    """`mean(data["reward"], last=20)`, and the other functions of a series."""

    function: str
    metric: str
    window: Window
    threshold: "Number | None" = None
    ignore_top_p: float = 0.0


@dataclass(frozen=True)
class Arithmetic:
    operator: str
    operands: tuple["Number", ...]


@dataclass(frozen=True)
class Comparison:
    """`a < b`, or a chain such as `a < b < c`."""

    operands: tuple["Number", ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Logged:
    """`"3" in data["reward"]`, or with no step, `"reward" in data`."""

    metric: str
    step: int | None


@dataclass(frozen=True)
class Logic:
    operator: str
    operands: tuple["Condition", ...]


@dataclass(frozen=True)
class BaselineCheck:
    """`not_below_baseline(data["reward"])` and its kin. Always a whole check."""

    function: str
    metric: str
    window: Window
    tolerance: float = 0.0
    log: bool = False


Number = Constant | LoneNumber | Point | Reduction | Arithmetic
Condition = Comparison | Logged | Logic
Check = Condition | BaselineCheck


def metrics_of(node: object) -> Iterator[str]:
    """The metrics that a node reads, from left to right."""
    if isinstance(node, LoneNumber | Point | Reduction | Logged | BaselineCheck):
        yield node.metric
    if isinstance(node, tuple):
        for child in node:
            yield from metrics_of(child)
    elif is_dataclass(node):
        for part in fields(node):
            yield from metrics_of(getattr(node, part.name))
