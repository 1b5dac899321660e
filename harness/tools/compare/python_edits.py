"""Which code differs between two versions of a Python file, and what would show that it ran."""

import ast
import io
import re
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from importlib.util import decode_source
from typing import NamedTuple

from harness.runs.diff import Edit
from harness.runs.trace import Span

_LAYOUT = {tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER}
_Node = ast.stmt | ast.ExceptHandler | ast.match_case
_SAYS_SOMETHING = re.compile(
    r"\w*print\w*|debug|info|warn(ing)?|error|exception|critical|\w+_once|exit|echo"
)
_DESCRIBES = ("help", "description", "desc", "epilog", "usage")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAKES_A_VALUE = ("field", "Field", "dict", "list", "tuple", "set", "frozenset", "int", "float")
_MAX_COMPARED_TOKENS = 5000  # In a larger rewrite, every token counts as changed.


class _Token(NamedTuple):
    text: str
    line: int
    column: int  # in bytes, as Python counts them


@dataclass(frozen=True)
class _Statement:
    """A simple statement, or the header of a compound one."""

    lines: range
    column: int
    # It ran if any of these lines did. For a function's signature, they are the body's.
    evidence: range
    node: _Node


class PythonSource:
    """`tokens` holds the code of each line. Comments, docstrings and messages are not code."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
        self._statements = list(_statements(tree.body))
        self._owner = {line: found for found in self._statements for line in found.lines}
        self._indents: dict[int, int] = {}  # of the lines that begin a statement or a clause
        self._nodes = nodes = list(ast.walk(tree))
        self._constants = dict(_constants(tree.body))
        self._skippable = _by_line(part for node in nodes for part in _skippable_parts(node))
        self._messages = _by_line(text for node in nodes for text in _messages(node))
        self.tokens: dict[int, list[_Token]] = {}
        for token in self._read_tokens(text):
            if token.line in self._owner:
                self.tokens.setdefault(token.line, []).append(token)

    def _read_tokens(self, text: str) -> Iterator[_Token]:
        starts_line, lines, said = True, text.split("\n"), set()
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.NEWLINE or token.type in _LAYOUT:
                starts_line |= token.type == tokenize.NEWLINE
                continue
            line, column = token.start[0], len(lines[token.start[0] - 1][: token.start[1]].encode())
            if starts_line:  # Indentation is part of what the code means.
                self._indents[line], starts_line = column, False
                if token.string in ("else", "finally") and line not in self._owner:
                    following = (s for s in self._statements if s.lines.start > line)
                    if first := next(following, None):
                        self._owner[line] = first
                yield _Token(" " * column, line, column)
            if (message := _innermost(self._messages, line, column)) is None:
                for offset, piece in enumerate(token.string.split("\n")):
                    yield _Token(piece, line + offset, 0 if offset else column)
            elif message not in said:
                said.add(message)
                yield _Token("a message", line, column)

    def edit_at(self, line: int, column: int | None = None) -> Edit:
        part = None if column is None else _innermost(self._skippable, line, column)
        return Edit(line, self._owner[line].evidence, part)

    def constant_at(self, line: int) -> str:
        return self._constants.get(self._owner[line].node, "")

    def uses_of(self, name: str) -> list[Edit]:
        uses = (node for node in self._nodes if _name_read_by(node) == name)
        places = ((node.lineno, node.col_offset) for node in uses)  # type: ignore[attr-defined]
        return [self.edit_at(*place) for place in places if place[0] in self._owner]

    def blocks_within(self, first: int, last: int) -> Iterator[tuple[str, list[Edit]]]:
        """What of these lines need not run when they are reached.

        That is the name of each definition, and the work inside each branch or loop.
        """
        inside = [found for found in self._statements if first <= found.lines.start <= last]
        end = 0
        for outer in inside:
            if outer.lines.start <= end:
                continue
            end = getattr(outer.node, "end_lineno", 0)
            if isinstance(outer.node, _DEFINITIONS):
                yield outer.node.name, []
            elif work := [
                self.edit_at(found.lines.start)
                for found in inside
                if outer.lines.stop <= found.lines.start <= end and _does_work(found.node)
            ]:
                yield "", work

    def next_to_removal(self, at: int, before: "PythonSource", removed: int) -> list[int]:
        """The line that stands for statements removed above line `at`, from `removed` on."""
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


def edits_between(before: PythonSource | None, after: PythonSource, old_file: str) -> list[Edit]:
    """Code that was only removed is represented by the code next to it."""
    old, new = list(before.tokens.values()) if before else [], list(after.tokens.values())
    was, now = ([tuple(token.text for token in line) for line in side] for side in (old, new))
    edits: list[Edit] = []
    for tag, start, end, first, last in SequenceMatcher(None, was, now, False).get_opcodes():
        removed = [token for line in old[start:end] for token in line]
        added = [token for line in new[first:last] for token in line]
        if tag == "delete" and before:
            at = new[first][0].line if first < len(new) else max(after.tokens, default=0) + 1
            blocks = list(before.blocks_within(removed[0].line, removed[-1].line)) or [("", [])]
            edits += (
                replace(
                    after.edit_at(line), name=name, removes=tuple((old_file, one) for one in work)
                )
                for line in after.next_to_removal(at, before, removed[0].line)
                for name, work in blocks
            )
        elif tag != "equal":
            edits += (
                replace(after.edit_at(one.line, one.column), name=after.constant_at(one.line))
                for one in _changed(removed, added)
            )
    return list(dict.fromkeys(edits))


def _changed(removed: list[_Token], added: list[_Token]) -> Iterator[_Token]:
    """A token that was only removed is represented by the one before it."""
    if not removed or len(removed) + len(added) > _MAX_COMPARED_TOKENS:
        yield from added
        return
    was, now = ([token.text for token in side] for side in (removed, added))
    for tag, _, _, first, last in SequenceMatcher(None, was, now, False).get_opcodes():
        if tag != "equal":
            yield from added[first:last] or added[max(first - 1, 0) :][:1]


def _by_line(nodes: Iterable[ast.expr]) -> dict[int, list[Span]]:
    spans = defaultdict(list)
    for node in nodes:
        last, end = node.end_lineno or node.lineno, node.end_col_offset or 0
        for line in range(node.lineno, last + 1):
            spans[line].append((node.lineno, node.col_offset, last, end))
    return spans


def _innermost(spans: dict[int, list[Span]], line: int, column: int) -> Span | None:
    around = (span for span in spans.get(line, ()) if span[:2] <= (line, column) < span[2:])
    return max(around, key=lambda span: (span[:2], -span[2], -span[3]), default=None)


def _skippable_parts(node: ast.AST) -> list[ast.expr]:
    """What may not be evaluated although the line that it is on has run."""
    match node:
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.BoolOp():
            return node.values[1:]
        case ast.Lambda():
            return [node.body]
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
            return [node.elt]
        case ast.DictComp():
            return [node.key, node.value]
        case ast.If() | ast.For() | ast.While() if node.body[0].lineno == node.lineno:
            return node.body  # type: ignore[return-value]
    return []


def _constants(block: Iterable[ast.stmt]) -> Iterator[tuple[_Node, str]]:
    """The statements of a module or class that only give a name its value, with that name."""
    for node in block:
        match node:
            case ast.ClassDef():
                yield from _constants(node.body)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                calls = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
                is_plain = all(_name_read_by(called) in _MAKES_A_VALUE for called in calls)
                if is_plain and not name.startswith("__"):
                    yield node, name


def _name_read_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
            return name
        case ast.alias(name=name, asname=str()) | ast.Constant(value=str(name)):
            return name  # It goes on under another name, or is looked up by this one.
    return None


def _does_work(node: _Node) -> bool:
    """Whether it is a simple statement that does more than complain."""
    match node:
        case ast.Expr(value=ast.Call(func=called)):
            return not _SAYS_SOMETHING.fullmatch(_name_read_by(called) or "")
    return not (hasattr(node, "body") or isinstance(node, ast.Raise | ast.Assert | ast.Pass))


def _messages(node: ast.AST) -> list[ast.expr]:
    """The texts that it raises, prints, logs or gives as help."""
    said: list[ast.expr | None] = []
    match node:
        case ast.Raise(exc=ast.Call(args=arguments)):
            said += arguments
        case ast.Assert(msg=message):
            said.append(message)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            said += node.args if _SAYS_SOMETHING.fullmatch(name) else []
            said += [keyword.value for keyword in node.keywords if keyword.arg in _DESCRIBES]
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            said += [value for key, value in pairs if getattr(key, "value", None) == "help"]
    return [part for part in said if part and _is_text(part)]


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return True
        case ast.BinOp(left=text) | ast.Call(func=ast.Attribute(value=text, attr="format")):
            return _is_text(text)
    return False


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
        yield _Statement(lines, column, evidence, node)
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
