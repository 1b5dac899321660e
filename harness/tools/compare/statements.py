"""A Python file as statements: which lines hold code, and what shows that each one ran."""

import ast
import io
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from importlib.util import decode_source

_LAYOUT = {tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER}
_Node = ast.stmt | ast.ExceptHandler | ast.match_case


@dataclass(frozen=True)
class _Statement:
    """A simple statement, or the header of a compound one."""

    lines: range
    column: int
    # It ran if any of these lines did. For a function's signature, they are the body's.
    evidence: range


class PythonSource:
    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
        self._statements = list(_statements(tree.body))
        self._owner = {line: found for found in self._statements for line in found.lines}
        self._tokens: dict[int, list[str]] = defaultdict(list)
        self._indents: dict[int, int] = {}  # of the lines that begin a statement or a clause
        self._read_tokens(text)

    def _read_tokens(self, text: str) -> None:
        starts_line = True
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line, column = token.start
            if token.type == tokenize.NEWLINE:
                starts_line = True
            elif token.type not in _LAYOUT:
                if starts_line:  # Indentation is part of what the code means.
                    self._tokens[line].append(" " * column)
                    self._indents[line] = column
                    if token.string in ("else", "finally") and line not in self._owner:
                        following = (s for s in self._statements if s.lines.start > line)
                        if first := next(following, None):
                            self._owner[line] = first
                starts_line = False
                for offset, piece in enumerate(token.string.split("\n")):
                    self._tokens[line + offset].append(piece)

    def code_among(self, lines: Iterable[int]) -> list[int]:
        return [line for line in lines if line in self._owner and line in self._tokens]

    def tokens_on(self, lines: Iterable[int]) -> list[str]:
        return [token for line in lines for token in self._tokens[line]]

    def not_run(self, lines: Iterable[int], ran: Set[int]) -> list[int]:
        code = self.code_among(lines)
        return [line for line in code if ran.isdisjoint(self._owner[line].evidence)]

    def next_to_removal(self, at: int, before: "PythonSource", removed: int) -> list[int]:
        """The line that stands for code removed above line `at`. It began at `removed` before."""
        was = before._owner[removed]
        earlier = [found for found in self._statements if found.lines.start < at]
        if earlier and removed > was.lines.start:
            return [earlier[-1].lines.start]  # Part of a statement went.
        # Reaching the next statement of the same block means passing the gap.
        following = min(
            (line for line in self._indents if line >= at and line in self._owner), default=0
        )
        if following and self._indents[following] >= before._indents.get(removed, 0):
            return [following]
        around = [found for found in earlier if found.column <= was.column]
        return [found.lines.start for found in around[-1:]]


def parsed(content: bytes) -> PythonSource | None:
    try:
        return PythonSource(decode_source(content))
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        return None


def _statements(block: Iterable[_Node]) -> Iterator[_Statement]:
    for node in block:
        if _does_nothing(node):
            continue
        children = [child for child in ast.iter_child_nodes(node) if isinstance(child, _Node)]
        first, column = _start(node)
        last = _start(children[0])[0] - 1 if children else getattr(node, "end_lineno", first)
        lines = range(first, max(first, last) + 1)
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            children = list(node.orelse)
        inner = list(_statements(children))
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        is_try = isinstance(node, ast.Try)  # Python 3.9 reports no line for `try:` at times.
        evidence = inner[0].lines if inner and (is_function or is_try) else lines
        yield _Statement(lines, column, evidence)
        yield from inner


def _start(node: _Node) -> tuple[int, int]:
    if isinstance(node, ast.match_case):
        return node.pattern.lineno, node.pattern.col_offset - len("case ")
    decorators = getattr(node, "decorator_list", [])
    return min(each.lineno for each in [node, *decorators]), node.col_offset


def _does_nothing(node: _Node) -> bool:
    """Docstrings and declarations compile to no instruction, so no trace reports them."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Global | ast.Nonlocal)
