"""Jinja that cannot take much time or memory.

Every value that an expression yields is measured, and paid for in steps. The few operations that
make a large value from small ones are measured before they run.
"""

import re
from collections.abc import Callable, Iterator, MappingView, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, wraps
from types import MethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter
from jinja2.utils import Namespace, generate_lorem_ipsum
from jinja2.visitor import NodeTransformer

from harness.yaml_files import MAX_BITS

MAX_SIZE = 1_000_000  # characters and items in one value
MAX_STEPS = 200_000
CHARACTERS_PER_STEP = 100
_LONE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\}\}|\{\{).)*)(?<![-+])\}\}", re.DOTALL)
_PERCENT_FIELD = re.compile(r"[%)]([-+#*.\d ]+)")
_PADDING = {"center", "ljust", "rjust", "zfill", "to_bytes", "batch", "slice"}


class OverLimit(Exception):
    """Its text follows the template in a message, and names the limit."""


class Postponed(Exception):
    """A template used a value that is still to be rendered."""


class _NotYet:
    def _postpone(self, *_: object) -> NoReturn:
        raise Postponed

    __str__ = __repr__ = __bool__ = __eq__ = __getitem__ = __iter__ = __len__ = _postpone
    __int__ = __float__ = _postpone


NOT_YET = _NotYet()


@dataclass
class _Allowance:
    steps: int
    spent: float = 0


_ALLOWANCE: ContextVar[_Allowance] = ContextVar("allowance")


@contextmanager
def allowing(steps: int) -> Iterator[None]:
    token = _ALLOWANCE.set(_Allowance(steps))
    try:
        yield
    finally:
        _ALLOWANCE.reset(token)


def spend(steps: float) -> None:
    allowance = _ALLOWANCE.get()
    allowance.spent += steps
    if allowance.spent > allowance.steps:
        raise OverLimit(f"takes the recipe's templates over the limit of {allowance.steps:,} steps")


def measure(value: object, most: int = MAX_SIZE) -> tuple[int, int]:
    """The items and the characters in a value. Counting stops past `most` items."""
    items, characters, waiting = 1, 0, [value]
    while waiting and items <= most:
        match found := waiting.pop():
            case str() | bytes():
                characters += len(found)
            case int():
                _require_bits(found.bit_length())
                characters += found.bit_length() // 4
            case range():
                items += len(found)
            case dict():
                items += len(found)
                waiting += [*found, *found.values()]
            case list() | tuple() | set() | MappingView():
                items += len(found)
                waiting += found  # type: ignore[arg-type]
            # These two print what they hold.
            case Namespace():
                waiting.append(found._Namespace__attrs)
            case MethodType():
                waiting.append(found.__self__)
    return items, characters


def tokens(source: str) -> Iterator[object]:
    return _SANDBOX.lex(source)


@lru_cache(maxsize=4096)
def compiled(source: str) -> Callable[[dict[str, Any]], Any]:
    """A value that is one expression keeps its type. Any other renders to text."""
    tree: Any = _Metered().visit(_SANDBOX.parse(source))
    if not _LONE_EXPRESSION.fullmatch(source):
        text = _SANDBOX.from_string(tree)
        return lambda scope: _charged(text.render(scope))
    [output] = tree.body
    tree.body = [nodes.Assign(nodes.Name("result", "store"), output.nodes[0], lineno=1)]
    template = _SANDBOX.from_string(tree)
    return lambda scope: template.make_module(scope).result  # type: ignore[attr-defined]


class _Metered(NodeTransformer):
    """Passes the value of every expression through `_charged`."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node, nodes.Getattr | nodes.Getitem | nodes.Call):
            # `params.lr` does not pay for all of `params`.
            inner = node.node
            if isinstance(inner, nodes.Filter) and isinstance(inner.node, _LOOKUPS):
                node.node = inner.node
        elif isinstance(node, nodes.CallBlock):
            node.call = node.call.node  # type: ignore[assignment]  # It must stay a call.
        elif isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(self.visit(nodes.Const(None, lineno=node.lineno))))
        is_target = getattr(node, "ctx", "load") != "load"
        if not isinstance(node, nodes.Expr) or is_target or isinstance(node, _NO_VALUES):
            return node
        return nodes.Filter(node, "paid", [], [], None, None, lineno=node.lineno)


_LOOKUPS = (nodes.Name, nodes.Getattr, nodes.Getitem)
_NO_VALUES = (nodes.Slice, nodes.NSRef)


def _charged(value: Any) -> Any:
    if value is NOT_YET:
        raise Postponed
    items, characters = measure(value, MAX_STEPS)
    _require_size(items + characters)
    spend(items + characters / CHARACTERS_PER_STEP)
    return value


def _require_size(size: float) -> None:
    if size > MAX_SIZE:
        raise OverLimit(f"is too large for the limit of {MAX_SIZE:,} characters in a value")


def _require_bits(bits: float) -> None:
    if bits > MAX_BITS:
        raise OverLimit(f"is too large for the limit of {MAX_BITS:,} bits in a number")


def _charge_for_call(name: str, arguments: list[Any]) -> None:
    """Pays for a filter, or for a method, whose object is the first argument."""
    if name in ("length", "default"):
        return
    size = sum(measure(arguments, MAX_STEPS))
    spend(size**2 / 100_000)  # Some, such as wordwrap and rfind, take quadratic time.
    subject, *others = arguments or [None]
    number = max((abs(other) for other in others if isinstance(other, int)), default=0)
    widest = max(number, sum(measure(others)))
    pieces = len(subject) if isinstance(subject, str | bytes | list | tuple | dict | range) else 1
    match name, subject, others:
        case "format", _, _:
            _charge_for_percent(str(subject), others)
        case "round", _, _:
            _require_bits(number)
        case "replace", str(), [str(old), *_]:
            _require_size((subject.count(old) + 1) * widest)
        case "indent", str(), _:
            _require_size((len(subject.splitlines()) + 1) * widest)
        case "tojson", _, [_, *_]:
            _require_size(widest * measure(subject)[0] ** 1.5)  # Each level is indented further.
        case "replace" | "join" | "expandtabs" | "translate" | "wordwrap" | "urlize", _, _:
            _require_size((pieces if name == "join" else sum(measure(subject))) * widest)
        case _ if name in _PADDING or name == "indent":
            _require_size(number)


def _charge_for_percent(text: str | bytes, values: Any) -> None:
    # A field's width follows its % or its (name), and a name may hold anything.
    text = text if isinstance(text, str) else text.decode("latin-1")
    fields = _PERCENT_FIELD.findall(text)
    listed = values if isinstance(values, list | tuple) else [values]
    number = max((abs(value) for value in listed if isinstance(value, int)), default=0)
    widest = max((sum(measure(value)) for value in listed), default=0)
    spend(len(fields))
    _require_size(sum(_widths(field) + number * field.count("*") for field in fields))
    _require_size(text.count("%(") * widest)


def _widths(specification: str) -> float:
    return sum(map(float, re.findall(r"\d+", specification)))


def _metered_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        _charge_for_call(name, [*args[skipped:], *kwargs.values()])
        result = function(*args, **kwargs)
        # A lazy result would hide its size.
        return [*map(_charged, result)] if isinstance(result, Iterator) else result

    return metered


def _range(*bounds: int) -> range:
    return range(*bounds)[: MAX_STEPS + 1]  # A longer one is over the limit, and may have no len().


def _lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    _require_size(10 * n * (1 + abs(max)))
    return generate_lorem_ipsum(n, html, min, max)


class _Formatter(SandboxedFormatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        _require_size(_widths(format_spec))
        return _charged(super().format_field(value, format_spec))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `params.items` is the user's key before it is a method of dict.
        found = isinstance(obj, dict) and attribute in obj
        value = obj[attribute] if found else super().getattr(obj, attribute)
        if value is NOT_YET or obj is NOT_YET:
            raise Postponed
        return value

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str | bytes):
            _charge_for_percent(left, right)
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _require_bits((abs(left).bit_length() - 1) * right)
        elif operator == "*":
            sequence, times = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(sequence, Sized) and isinstance(times, int):
                _require_size(len(sequence) * times)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *(value for key, value in kwargs.items() if not key.startswith("_"))]
        if isinstance(owner := getattr(obj, "__self__", None), str | bytes | int | list):
            subject = [*given, owner] if obj.__name__ == "join" else [owner, *given]
            _charge_for_call(obj.__name__, subject)
        return super().call(context, obj, *args, **kwargs)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if super().wrap_str_format(value) is None:
            return None
        if value.__name__ == "format_map":
            return lambda named: _Formatter(self).vformat(value.__self__, (), named)
        return lambda *args, **named: _Formatter(self).vformat(value.__self__, args, named)


_SANDBOX = _Sandbox(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    optimized=False,  # Jinja would work out constant expressions while it compiles, unmetered.
    # Jinja's own comment mark would swallow the shell's ${#array}.
    comment_start_string="{{#",
    comment_end_string="#}}",
)
_SANDBOX.filters = {name: _metered_filter(name, found) for name, found in _SANDBOX.filters.items()}
_SANDBOX.filters["paid"] = jinja2.pass_context(lambda _, value: _charged(value))
_SANDBOX.globals["range"] = _range
_SANDBOX.globals["lipsum"] = _lipsum
