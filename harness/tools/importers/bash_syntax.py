"""Bash files as syntax trees."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from harness.tools.importers.outcome import CannotImport

MAX_BYTES = 1_000_000


def read_inside(checkout: Path, relative: str) -> bytes:
    """A file of the checkout. One that lies elsewhere is no part of the commit being imported."""
    path = (checkout / relative).resolve()
    if not path.is_relative_to(checkout):
        raise CannotImport(f"{relative} lies outside the checkout.")
    if not path.is_file():
        raise CannotImport(f"There is no file {relative}.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CannotImport(f"{relative} is over the limit of {MAX_BYTES:,} bytes.")
        content.decode()
    except OSError as error:
        raise CannotImport(f"{relative} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CannotImport(f"{relative} is not text in UTF-8.") from None
    return content.replace(b"\r\n", b"\n")


def parse_file(checkout: Path, relative: str) -> Node:
    tree = _parser().parse(read_inside(checkout, relative)).root_node
    if tree.has_error:
        broken = (node for node in descendants(tree) if node.is_error or node.is_missing)
        raise CannotImport("It does not parse as bash.", place_of(next(broken, tree), relative))
    return tree


def source_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def place_of(node: Node, file: str) -> str:
    return f"{file}:{node.start_point[0] + 1}"


def parts_of(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def descendants(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))
