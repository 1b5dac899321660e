"""From the text of a check to Python's syntax tree, with errors that point into the text."""

import ast
import re
import warnings

from check_metrics.errors import CheckError

MAX_LENGTH = 10_000
MAX_DEPTH = 100
EXAMPLE = 'mean(data["train/reward"], last=20) > 0.9'

_SLIPS = {
    r"\$": "A shell variable was left unexpanded. Write MAX_STEPS, which --max-steps sets.",
    r"[\u2018\u2019\u201c\u201d]": "These are typographic quotes. Use straight ones.",
    r"=[<>]|[\u2264\u2265]": "Write <= or >=.",
    r"&&|\|\|": "Join comparisons with 'and' or 'or'.",
    r"[\])]\s*=(?!=)": "Compare with ==.",
}


class Refusal(Exception):
    """A fault at one node. `pointing_into` turns it into the error that users see."""

    def __init__(self, node: ast.expr | ast.keyword, reason: str) -> None:
        super().__init__(node, reason)
        self.node, self.reason = node, reason

    def pointing_into(self, line: str) -> CheckError:
        # The tree counts columns in UTF-8 bytes.
        start, end = (
            len(line.encode()[:offset].decode())
            for offset in (self.node.col_offset, self.node.end_col_offset)
        )
        return _error(line, start, end - start, self.reason)


def one_line(text: str) -> str:
    if not isinstance(text, str):
        raise CheckError(f"A check is text, such as {EXAMPLE!r}, not {text!r:.60}.")
    if len(text) > MAX_LENGTH:
        raise CheckError(f"A check may have {MAX_LENGTH:,} characters. Split this one up.")
    return " ".join(part.strip() for part in text.strip().splitlines())


def syntax_tree(line: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(line, mode="eval").body
    except SyntaxError as error:
        for pattern, advice in _SLIPS.items():
            if slip := re.search(pattern, line):
                raise _error(line, slip.end() - 1, 1, advice) from None
        column = error.offset - 1 if error.offset else len(line)
        reason = f"It does not parse: {error.msg}. A check looks like {EXAMPLE}"
        raise _error(line, column, 1, reason) from None
    except ValueError:
        raise CheckError(f"The check {line!a:.200} holds bytes that are not text.") from None
    except (RecursionError, MemoryError):
        tree = None
    if tree is None or _depth(tree) > MAX_DEPTH:
        raise CheckError(f"A check may nest {MAX_DEPTH} levels deep. Split this one up.")
    if b"#" in line.encode()[tree.end_col_offset :]:
        raise _error(line, line.rindex("#"), 1, "What follows a # would go unchecked. Remove it.")
    plain: ast.expr = _GetAsSubscript().visit(tree)
    return plain


class _GetAsSubscript(ast.NodeTransformer):
    """`data.get("m", {})` reads as `data["m"]`. The default is never used in place of evidence."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(
                ast.Attribute(ast.Name("data") | ast.Subscript() as source, "get"),
                [key, *default],
                [],
            ):
                match default:
                    case [] | [ast.Dict([]) | ast.List([]) | ast.Constant()]:
                        return ast.copy_location(ast.Subscript(source, key, ast.Load()), node)
        return node


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth += 1
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def _error(line: str, column: int, width: int, reason: str) -> CheckError:
    return CheckError(f"Invalid check:\n  {line}\n  {' ' * column}{'^' * max(width, 1)}\n{reason}")
