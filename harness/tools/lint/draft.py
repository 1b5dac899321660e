"""A check in pieces that can be replaced, so that the rest of it stays as its author wrote it."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from check_metrics.history import MAX_STEP
from check_metrics.language import nodes
from check_metrics.language.arguments import BASELINE_CHECKS, RANGE, REDUCTIONS, WINDOWS, bind
from check_metrics.language.parser import parse
from check_metrics.language.syntax import one_line, syntax_tree
from check_metrics.language.windows import Everything, First, Last, Listed, Range, Window
from check_metrics.schedule import Schedule

SeriesNode = nodes.Point | nodes.Reduction | nodes.BaselineCheck | nodes.Logged


@dataclass(frozen=True)
class Term:
    """One reading of a series, such as `data["m"][200]` or `mean(data["m"], last=20)`."""

    tree: ast.expr
    reading: SeriesNode
    schedule: Schedule

    @property
    def metric(self) -> str:
        return self.reading.metric

    @property
    def final(self) -> int | None:
        return self.schedule.final_step(self.metric)

    @property
    def window(self) -> Window:
        if isinstance(self.reading, nodes.Point | nodes.Logged):
            return Everything() if self.reading.step is None else Listed((self.reading.step,))
        return self.reading.window

    @property
    def names_max_steps(self) -> bool:
        return any(isinstance(n, ast.Name) and n.id == "MAX_STEPS" for n in ast.walk(self.tree))

    def span(self, final: int) -> tuple[int, int]:
        """The first and the last step that it reads, in a run that ends at `final`."""
        first = self.schedule.first_step
        match self.window:
            case Listed(steps):
                return steps[0], steps[-1]
            case First(count):
                return first, first + count - 1
            case Last(count):
                return final - count + 1, final
            case Range(start, end):
                return start + (final + 1) * (start < 0), end - 1 + (final + 1) * (end <= 0)
        return first, final


class Draft:
    """Raises CheckError for any fault but a step beyond the end of the run."""

    def __init__(self, text: str, schedule: Schedule) -> None:
        self.text, self.schedule = one_line(text), schedule
        self._endless = replace(schedule, final_steps={"": MAX_STEP})
        self.check = parse(self.text, self._endless)
        self.tree = syntax_tree(self.text)

    @cached_property
    def terms(self) -> list[Term]:
        return sorted(self._terms(), key=lambda term: term.tree.col_offset)

    def source(self, tree: ast.expr | ast.keyword) -> str:
        # The tree counts columns in UTF-8 bytes.
        return self.text.encode()[tree.col_offset : tree.end_col_offset].decode()

    def replaced(self, tree: ast.expr, text: str) -> str:
        line = self.text.encode()
        return line[: tree.col_offset].decode() + text + line[tree.end_col_offset :].decode()

    def with_window(self, term: Term, window: str, function: str = "") -> str:
        """The check with this term reading other steps, and through another function if given."""
        if not isinstance(term.tree, ast.Call):
            return self.replaced(term.tree, f"{function}({series(term.metric)}, {window})")
        called, arguments = bind(term.tree)
        kept = [
            ("" if name in ("value", "threshold") else f"{name}=") + self.source(argument)
            for name, argument in arguments.items()
            if name not in (*RANGE, *WINDOWS, "value")
        ]
        words = ", ".join([series(term.metric), *kept, window])
        return self.replaced(term.tree, f"{function or called}({words})")

    def condition(self, tree: ast.expr) -> nodes.Check:
        # The parser refuses a comparison of constants, unless it stands beside a metric.
        both = parse(f'({self.source(tree)}) and "" in data', self._endless)
        assert isinstance(both, nodes.Logic)
        return both.operands[0]

    def _terms(self) -> Iterator[Term]:
        for tree in ast.walk(self.tree):
            reading: object = None
            match tree:
                case ast.Call(ast.Name(function)) if function in BASELINE_CHECKS:
                    reading = self.check
                case ast.Call(ast.Name(function)) if function in REDUCTIONS:
                    reading = self._number(tree)
                case ast.Subscript(ast.Subscript()):
                    reading = self._number(tree)
                case ast.Compare(_, [ast.In()], [ast.Subscript()]):
                    reading = self.condition(tree)
            if isinstance(tree, ast.expr) and isinstance(reading, SeriesNode):
                yield Term(tree, reading, self.schedule)

    def _number(self, tree: ast.expr) -> nodes.Number:
        comparison = parse(f"{self.source(tree)} > 0", self._endless)
        assert isinstance(comparison, nodes.Comparison)
        return comparison.operands[0]


def draft_of(text: str, schedule: Schedule) -> Draft:
    """The recipes of a suite have many checks in common."""
    ends = tuple(schedule.final_steps.items())
    return _cached(text, schedule.max_steps, schedule.first_step, schedule.progress, ends)


@lru_cache(maxsize=4096)
def _cached(
    text: str,
    steps: int | None,
    first: int,
    progress: str | None,
    ends: tuple[tuple[str, int], ...],
) -> Draft:
    return Draft(text, Schedule(steps, first, progress, dict(ends)))


def series(metric: str) -> str:
    return f"data[{json.dumps(metric, ensure_ascii=False)}]"
