"""A parsed check. Arithmetic on constants, MAX_STEPS included, is already done."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from check_metrics.language.windows import Window

SIDES = {"not_below_baseline": -1, "not_above_baseline": 1, "near_baseline": 0}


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

    @property
    def side(self) -> int:
        """-1 if lower is worse, 1 if higher is, 0 if both are."""
        return SIDES[self.function]


@dataclass(frozen=True, kw_only=True)
class _OfManyMetrics:
    ignore: tuple[str, ...] = ()

    def ignores(self, metric: str) -> bool:
        return any(metric == glob or fnmatchcase(metric, glob) for glob in self.ignore)


@dataclass(frozen=True)
class EveryMetricCheck(_OfManyMetrics):
    """`matches_baseline(data)`. Its tolerance is a share of each metric's level."""

    tolerance: float = 0.0


@dataclass(frozen=True)
class FiniteCheck(_OfManyMetrics):
    """`all_finite(data["loss"])`, or with no metric, on `data`. A whole check."""

    metric: str | None


@dataclass(frozen=True)
class ControlCheck(_OfManyMetrics):
    """`matches_control(data["loss"], "resumed")`, or with no metric, on `data`. A whole check."""

    control: str
    metric: str | None
    window: Window
    rtol: float
    atol: float


Number = Constant | LoneNumber | Point | Reduction | Arithmetic
Condition = Comparison | Logged | Logic
NeedsBaseline = BaselineCheck | EveryMetricCheck
Check = Condition | NeedsBaseline | ControlCheck | FiniteCheck
Read = LoneNumber | Point | Reduction | Logged | BaselineCheck


def reads_of(*roots: Check | Number) -> Iterator[Read]:
    """The nodes that read one metric, from left to right. Checks that take `data` have none."""
    for node in roots:
        if isinstance(node, Arithmetic | Comparison | Logic):
            yield from reads_of(*node.operands)
        elif not isinstance(node, Constant | _OfManyMetrics):
            yield node
            if isinstance(node, Reduction) and node.threshold is not None:
                yield from reads_of(node.threshold)


def metrics_of(*roots: Check | Number) -> list[str]:
    return [read.metric for read in reads_of(*roots)]
