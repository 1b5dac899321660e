"""Renders the Jinja in a recipe's values. Values may refer to each other, in any order."""

import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from check_metrics.errors import did_you_mean
from harness.errors import BadValue, KeyPath

MAX_RENDERED_LENGTH = 1_000_000
_LONE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\}\}|\{\{).)*)(?<![-+])\}\}", re.DOTALL)


class Verbatim(str):
    """Text that is never read as a template."""


def render(values: dict[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values`, rendered. Templates see `variables` and the recipe's own keys."""
    rendered = copy.deepcopy(values)
    waiting = list(_templates(rendered, ()))
    for holder, key, _ in waiting:
        holder[key[-1]] = _NOT_YET
    while waiting:
        blocked, faults = [], []
        for holder, key, source in waiting:
            try:
                holder[key[-1]] = _value(source, key, {**rendered, **variables})
            except BadValue as fault:
                blocked.append((holder, key, source))
                faults.append(fault)
        if len(blocked) == len(waiting):
            raise min(faults, key=lambda fault: fault.reason == _CIRCULAR)
        waiting = blocked
    return rendered


def _templates(holder: Any, above: KeyPath) -> Iterator[tuple[Any, KeyPath, str]]:
    for part, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _templates(value, (*above, part))
        elif isinstance(value, Verbatim):
            holder[part] = "".join(value)
        elif isinstance(value, str) and ("{{" in value or "{%" in value):
            yield holder, (*above, part), value


def _value(source: str, key: KeyPath, scope: dict[str, Any]) -> Any:
    try:
        text = json.dumps(_compiled(source)(scope), default=_refuse)
    except _Circular:
        raise BadValue(key, _CIRCULAR) from None
    except jinja2.UndefinedError as error:
        name = re.findall(r"'([^']*)'", str(error))[-1:]
        known = [*scope, *(k for block in scope.values() if isinstance(block, dict) for k in block)]
        hint = did_you_mean(name[0], set(known) - set(name)) if name else ""
        raise BadValue(key, f"In {source!r:.200}, {error}.{hint}", is_gap=True) from None
    except Exception as error:  # An expression can raise anything.
        raise BadValue(key, f"{source!r:.200} does not render: {error}.") from None
    if len(text) > MAX_RENDERED_LENGTH:
        raise BadValue(key, f"This renders to over {MAX_RENDERED_LENGTH:,} characters.")
    return json.loads(text)


@lru_cache(maxsize=4096)
def _compiled(source: str) -> Callable[[dict[str, Any]], Any]:
    """A value that is one expression keeps its type. Any other renders to text."""
    if lone := _LONE_EXPRESSION.fullmatch(source):
        return _SANDBOX.compile_expression(lone[1], undefined_to_none=False)
    return _SANDBOX.from_string(source).render


def _refuse(value: object) -> NoReturn:
    str(value)  # Undefined and unrendered values raise their own errors here.
    raise TypeError(f"it gives a {type(value).__name__}, not text, a number or a list")


class _Circular(Exception):
    pass


class _NotYet:
    """Stands for a value that is still to be rendered. Any use of it postpones the user."""

    def _postpone(self, *_: object) -> NoReturn:
        raise _Circular

    __str__ = __repr__ = __bool__ = __eq__ = __getitem__ = __iter__ = __len__ = _postpone
    __int__ = __float__ = _postpone


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `params.items` is the user's key before it is a method of dict.
        found = isinstance(obj, dict) and attribute in obj
        value = obj[attribute] if found else super().getattr(obj, attribute)
        if value is _NOT_YET:
            raise _Circular
        return value

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            too_large = isinstance(left, int) and left.bit_length() * right > 1024
        else:
            sequence, times = (right, left) if isinstance(left, int) else (left, right)
            too_large = hasattr(sequence, "__len__") and len(sequence) * times > MAX_RENDERED_LENGTH
        if too_large:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


_NOT_YET = _NotYet()
_CIRCULAR = "This value depends on itself. Break the cycle."
_SANDBOX = _Sandbox(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    # Jinja's own comment mark would swallow the shell's ${#array}.
    comment_start_string="{{#",
    comment_end_string="#}}",
)
