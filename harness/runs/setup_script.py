"""Finds the requirements in a `setup.py`, without running it."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping

_VERSIONED = re.compile(
    r"[A-Za-z][\w.-]* *(\[[\w, -]*\])? *([=~!<>]=|[<>]) *\d\S*.*|\S+ *@ *\S+://.*"
)


def setup_requirements(source: str, main: str, otherwise: str) -> dict[str, list[str]]:
    """By group. One that only running the script could place goes in the group `otherwise`."""
    with warnings.catch_warnings(action="ignore"):  # about the script's own faulty escapes
        module = ast.parse(source)
    nodes = list(ast.walk(module))
    names = (node for node in nodes if isinstance(node, ast.Name))
    assigned = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    constants = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and assigned[target.id] == 1
    }
    given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}
    groups: dict[str, list[str]] = {}
    extras = given.get("extras_require")
    extras = constants.get(extras.id) if isinstance(extras, ast.Name) else extras
    if isinstance(extras, ast.Dict):
        for key, value in zip(extras.keys, extras.values, strict=True):
            groups |= {name: [*_texts(value, constants)] for name in _texts(key, constants)}
    groups[main] = [*_texts(given.get("install_requires"), constants)]
    placed = {text for texts in groups.values() for text in texts}
    placed.update(_texts(given.get("setup_requires"), constants))
    written = (node for node in nodes if isinstance(node, ast.Constant))
    rest = (text for node in written for text in _texts(node, {}) if text not in placed)
    return groups | {otherwise: [text for text in rest if _VERSIONED.fullmatch(text)]}


def _texts(node: ast.expr | None, constants: Mapping[str, ast.expr]) -> Iterator[str]:
    match node:
        case ast.Constant(str(text)):
            yield from text.splitlines()
        case ast.List(parts) | ast.Tuple(parts):
            for part in parts:
                yield from _texts(part, constants)
        case ast.BinOp(left, ast.Add(), ast.List() | ast.Name() as right):
            yield from _texts(left, constants)
            yield from _texts(right, constants)
        case ast.Starred(value):
            yield from _texts(value, constants)
        case ast.Name(name) if name in constants:
            yield from _texts(constants[name], {n: v for n, v in constants.items() if n != name})
