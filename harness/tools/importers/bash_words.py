"""Expands bash words as far as their text allows. What only a run could tell stays a hole."""

import operator
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePosixPath

from tree_sitter import Node

from harness.tools.importers.bash_syntax import parts_of, source_of
from harness.tools.importers.outcome import CannotImport

MAX_LENGTH = 100_000


@dataclass(frozen=True)
class Symbol:
    """A value that the recipe should refer to by name, such as the run's folder."""

    name: str
    text: str


@dataclass(frozen=True)
class FromEnvironment:
    name: str
    default: "Word | None" = None


@dataclass(frozen=True)
class Computed:
    """The output of a command, or a form that is not followed here."""

    source: str


Part = str | Symbol | FromEnvironment | Computed
Word = tuple[Part, ...]

# Between two words, in a stream of parts.
_GAP = None
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: abs(left) // abs(right) * (1 if left * right >= 0 else -1),
}


def known(word: Word) -> str | None:
    """The word's text, unless it has a hole."""
    texts = [part.text if isinstance(part, Symbol) else part for part in word]
    return "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None


def spelled(word: Word) -> str:
    """The word for a message, with its variables by name."""
    return "".join(known((part,)) or f"${getattr(part, 'name', '(...)')}" for part in word)


def as_bash(word: Word, symbols: Mapping[str, str]) -> str | None:
    """Bash that expands to the word, given each symbol's own. None if a command computes it."""
    pieces = []
    for part in word:
        match part:
            case str():
                pieces.append(shlex.quote(part))
            case Symbol(name):
                pieces.append(symbols[name])
            case FromEnvironment(name, None):
                pieces.append(f"${{{name}}}")
            case FromEnvironment(name, tuple(default)):
                if (fallback := as_bash(default, symbols)) is None:
                    return None
                pieces.append(f"${{{name}:-{fallback}}}")
            case _:
                return None
    return "".join(pieces)


def whole_number(word: Word) -> int | None:
    text = known(word) or ""
    return int(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text) else None


@dataclass
class Scope:
    """The variables of one shell. Each is a list of words, so that arrays fit too."""

    variables: dict[str, list[Word]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)

    def value(self, name: str) -> Word:
        return next(iter(self.variables.get(name, [(FromEnvironment(name),)])), ())

    def words(self, nodes: Iterable[Node]) -> list[Word]:
        """The arguments that a command would get."""
        stream = (part for node in nodes for part in (*self._parts(node, quoted=False), _GAP))
        runs = groupby(_limited(stream), key=lambda part: part is _GAP)
        return [word for _, run in runs if (word := _joined(run))]

    def word(self, *nodes: Node) -> Word:
        """The value that an assignment would store."""
        stream = (part for node in nodes for part in self._parts(node, quoted=True))
        return _joined(" " if part is _GAP else part for part in _limited(stream))

    def _parts(self, node: Node, quoted: bool) -> Iterator[Part | None]:
        source = source_of(node)
        match node.type:
            case "word" | "number":
                yield re.sub(r"\\(.)", r"\1", source.replace("\\\n", ""))
            case "raw_string":
                yield source[1:-1]
            case "string":
                yield from self._double_quoted(node)
            case "concatenation" | "command_name":
                for child in node.children:
                    yield from self._parts(child, quoted)
            case "simple_expansion" | "expansion":
                for part in self._variable(node):
                    if quoted or not isinstance(part, str):
                        yield part
                    else:
                        yield from (
                            _GAP if piece.isspace() else piece for piece in re.split(r"(\s+)", part)
                        )
            case "arithmetic_expansion":
                number = self._arithmetic(node)
                yield Computed(source) if number is None else str(number)
            case "command_substitution":
                yield self._output(node)
            case _:
                yield Computed(source) if node.is_named else source

    def _double_quoted(self, node: Node) -> Iterator[Part | None]:
        def text(start: int, end: int) -> str:
            raw = (node.text or b"")[start - node.start_byte : end - node.start_byte].decode()
            return re.sub(r'\\\n|\\([$`"\\])', lambda escape: escape[1] or "", raw)

        done = node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the spaces before an expansion as part of it.
                spaces = len(source_of(child)) - len(source_of(child).lstrip())
                yield text(done, child.start_byte + spaces)
                yield from self._parts(child, quoted=True)
                done = child.end_byte
        yield text(done, node.end_byte - 1)

    def _variable(self, node: Node) -> Iterator[Part | None]:
        source = source_of(node).strip()
        if listed := re.fullmatch(r"\$\{?([@*])\}?|\$\{(\w+)\[[@*]\]\}", source):
            for index, word in enumerate(self.variables.get(listed[2] or "@", [])):
                yield from (_GAP, *word) if index else word
        elif plain := re.fullmatch(r"\$(\w+)|\$\{(\w+)(:?\?.*)?\}", source, re.DOTALL):
            yield from self.value(plain[1] or plain[2])
        elif defaulted := re.match(r"\$\{(\w+):([-=])", source):
            name, rest = defaulted[1], source[defaulted.end() : -1]
            # The grammar splits plain text such as 1e-6 oddly here.
            is_plain = re.fullmatch(r"[^$`'\"\\]+", rest)
            default = (rest,) if is_plain else self.word(*parts_of(node)[1:])
            unset = name not in self.variables
            value = (FromEnvironment(name, default),) if unset else self.value(name) or default
            if defaulted[2] == "=":
                self.variables[name] = [value]
            yield from value
        else:
            yield Computed(source)

    def _arithmetic(self, node: Node) -> int | None:
        parts = parts_of(node)
        if node.type in ("arithmetic_expansion", "parenthesized_expression") and len(parts) == 1:
            return self._arithmetic(parts[0])
        if node.type == "unary_expression" and node.children[0].type == "-":
            number = self._arithmetic(parts[0])
            return None if number is None else -number
        if node.type == "variable_name":
            return whole_number(with_defaults(self.value(source_of(node))))
        if node.type != "binary_expression":
            return whole_number(with_defaults(self.word(node)))
        left, right = self._arithmetic(parts[0]), self._arithmetic(parts[-1])
        symbol = source_of(node.children[1])
        if left is None or right is None or symbol not in _ARITHMETIC:
            return None
        return None if (symbol, right) == ("/", 0) else _ARITHMETIC[symbol](left, right)

    def _output(self, node: Node) -> Part:
        """Only `basename`, by which scripts find their own name, is worked out."""
        match parts_of(node):
            case [command] if command.type == "command":
                match [known(word) for word in self.words(parts_of(command))]:
                    case ["basename", str(path)]:
                        return PurePosixPath(path).name
                    case ["basename", str(path), str(suffix)]:
                        return PurePosixPath(path).name.removesuffix(suffix)
        return Computed(source_of(node))


def with_defaults(word: Word) -> Word:
    """The word where no optional variable is set."""
    return _joined(
        inner
        for part in word
        for inner in (
            with_defaults(part.default)
            if isinstance(part, FromEnvironment) and part.default is not None
            else [part]
        )
    )


def _joined(parts: Iterable[Part | None]) -> Word:
    word: list[Part] = []
    for part in filter(None, parts):
        if isinstance(part, str) and word and isinstance(word[-1], str):
            word[-1] += part
        else:
            word.append(part)
    return tuple(word)


def _limited(parts: Iterable[Part | None]) -> Iterator[Part | None]:
    # A few lines of X=$X$X would otherwise fill the memory.
    length = 0
    for part in parts:
        length += _length(part)
        if length > MAX_LENGTH:
            raise CannotImport(f"A line expands to over {MAX_LENGTH:,} characters.")
        yield part


def _length(part: Part | None) -> int:
    if isinstance(part, FromEnvironment):
        return len(part.name) + sum(map(_length, part.default or ()))
    return len(part) if isinstance(part, str) else 1
