"""The conditions under which a line of Python runs, and the features that they seem to speak of."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

_CALLERS_FOLLOWED = 2
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Guards:
    """Of one file. Raises SyntaxError or ValueError if it is not Python."""

    def __init__(self, source: bytes) -> None:
        self._tree = ast.parse(source)
        self._calls: dict[str, list[int]] = defaultdict(list)
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Call):
                name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
                self._calls[name].append(node.lineno)

    def condition(self, line: int) -> str:
        """As in `beta != 0 and not is_eval`. Empty if the line runs whenever its file does."""
        return " and ".join(self._conditions(line, _CALLERS_FOLLOWED))

    def _conditions(self, line: int, depth: int) -> list[str]:
        """The outermost first. A function that has one call in the file takes on that call's."""
        conditions, function = list[str](), None
        for step in _path_to(self._tree, line):
            if isinstance(step, str):
                conditions.append(step)
            else:
                function, calls = step.name, self._calls[step.name]
                if len(calls) == 1 and depth:
                    conditions = self._conditions(calls[0], depth - 1)
        is_outermost = depth == _CALLERS_FOLLOWED
        return conditions or ([f"{function} is called"] if function and is_outermost else [])


def _path_to(node: ast.AST, line: int) -> Iterator[str | ast.FunctionDef | ast.AsyncFunctionDef]:
    """The functions and the conditions that lie around the line."""

    def holds(part: Any) -> bool:
        parts = part if isinstance(part, list) else [part]
        return any(one.lineno <= line <= one.end_lineno for one in parts)

    if isinstance(node, _FUNCTIONS):
        yield node
    elif isinstance(node, ast.ExceptHandler):
        yield f"{ast.unparse(node.type) if node.type else 'an exception'} is raised"
    elif isinstance(node, ast.If | ast.While) and holds(node.body):
        is_either = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or)
        yield f"({ast.unparse(node.test)})" if is_either else ast.unparse(node.test)
    elif isinstance(node, ast.If) and holds(node.orelse):
        # Of a chain of `elif`, the branch's own test says enough.
        if not (isinstance(branch := node.orelse[0], ast.If) and holds(branch.body)):
            yield _negated(node.test)
    elif isinstance(node, ast.IfExp) and node.lineno <= line:
        yield f"a branch on {ast.unparse(node.test)} is taken"
    if isinstance(node, _FUNCTIONS):
        for step in node.body:
            if isinstance(step, ast.If) and (step.end_lineno or 0) < line:
                is_way_out = isinstance(step.body[-1], ast.Return)
                yield from [_negated(step.test)] * is_way_out
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno") or holds(child):
            yield from _path_to(child, line)


def _negated(test: ast.expr) -> str:
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=ast.Name() | ast.Attribute() | ast.Call() as inner):
            return ast.unparse(inner)
    return ast.unparse(ast.UnaryOp(ast.Not(), test))


def likeliest(text: str, candidates: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The candidates whose name or settings share words with the text, the best match first.

    A word counts for more the fewer of them have it, and of two alike the simpler comes first.
    """
    wanted = _words(text)
    words = {
        name: _words(
            " ".join([name, *(f"{k.rpartition('.')[2]} {v}" for k, v in settings.items())])
        )
        for name, settings in candidates.items()
    }
    holders = Counter(word for own in words.values() for word in own)
    scores = {
        name: sum(math.log(1 + len(words) / holders[word]) for word in own & wanted)
        for name, own in words.items()
    }
    matches = [name for name in candidates if scores[name]]
    return sorted(matches, key=lambda name: (-round(scores[name], 6), len(candidates[name])))


def _words(text: str) -> set[str]:
    """Each name, and its parts."""
    names = re.findall(r"[a-z][a-z0-9_]+", text.lower())
    parts = {part for name in names for part in (name, *name.split("_")) if len(part) > 1}
    return parts - {
        "none",
        "true",
        "false",
        "self",
        "args",
        "config",
        "use",
        "is",
        "of",
        "to",
        "in",
    }
