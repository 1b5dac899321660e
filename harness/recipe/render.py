"""Renders the Jinja in a recipe's values. Values may refer to each other, in any order."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn

import jinja2

from check_metrics.errors import did_you_mean
from harness.errors import BadValue, KeyPath
from harness.recipe import sandbox
from harness.yaml_files import MAX_DEPTH, copied, depth_of

MAX_TOKENS = 10_000  # in the different templates of one recipe, each of which must be compiled
_STEPS_OF_A_RETRY = 10


class Verbatim(str):
    """Text that is never read as a template."""


def is_template(value: object) -> bool:
    return type(value) is str and ("{{" in value or "{%" in value)


def render(
    values: dict[str, Any], variables: Mapping[str, Any], steps: int = sandbox.MAX_STEPS
) -> dict[str, Any]:
    """A copy of `values`, rendered. Templates see `variables` and the recipe's own keys."""
    rendered: dict[str, Any] = copied(values)
    waiting = list(_templates(rendered, ()))
    _require_few_tokens(waiting)
    for holder, key, _ in waiting:
        holder[key[-1]] = sandbox.NOT_YET
    with sandbox.allowing(steps):
        while waiting:
            blocked, errors = [], []
            for holder, key, source in waiting:
                try:
                    holder[key[-1]] = _value(source, key, {**rendered, **variables})
                except _Blocked as block:
                    blocked.append((holder, key, source))
                    errors.append((block.__cause__, key, source))
            if len(blocked) == len(waiting):
                cause = min(errors, key=lambda found: isinstance(found[0], sandbox.Postponed))
                raise _fault(*cause, {**rendered, **variables})
            waiting = blocked
    return rendered


class _Blocked(Exception):
    """A template failed. It is tried again once the others are rendered."""


def _templates(holder: Any, above: KeyPath) -> Iterator[tuple[Any, KeyPath, str]]:
    for part, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _templates(value, (*above, part))
        elif isinstance(value, Verbatim):
            holder[part] = "".join(value)
        elif is_template(value):
            yield holder, (*above, part), value


def _require_few_tokens(templates: list[tuple[Any, KeyPath, str]]) -> None:
    total = 0
    for source, key in {source: key for _, key, source in templates}.items():
        if (total := total + _count_tokens(source)) > MAX_TOKENS:
            limit = f"the limit of {MAX_TOKENS:,} words and symbols"
            raise BadValue(key, f"This takes the recipe's templates over {limit}. Use fewer.")


@lru_cache(maxsize=4096)
def _count_tokens(source: str) -> int:
    count = 1
    with suppress(jinja2.TemplateError):  # Rendering reports it.
        for _ in islice(sandbox.tokens(source), MAX_TOKENS):
            count += 1
    return count


def _value(source: str, key: KeyPath, scope: dict[str, Any]) -> Any:
    try:
        try:
            value = json.loads(json.dumps(sandbox.compiled(source)(scope), default=_refuse))
        except (sandbox.OverLimit, RecursionError):
            raise
        except Exception as error:  # An expression can raise anything.
            sandbox.spend(_STEPS_OF_A_RETRY)
            if isinstance(error, jinja2.TemplateSyntaxError | SyntaxError):
                raise _fault(error, key, source, scope) from None
            raise _Blocked from error
        if len(key) + depth_of(value) > MAX_DEPTH:
            raise sandbox.OverLimit(f"nests past the limit of {MAX_DEPTH} levels")
    except sandbox.OverLimit as limit:
        raise BadValue(key, f"{source!r:.200} {limit}. Make it smaller.") from None
    except RecursionError:
        raise BadValue(key, f"{source!r:.200} nests or recurses past Python's limit.") from None
    return value


def _fault(error: object, key: KeyPath, source: str, scope: dict[str, Any]) -> BadValue:
    if isinstance(error, sandbox.Postponed):
        return BadValue(key, "This value depends on itself. Break the cycle.")
    if not isinstance(error, jinja2.UndefinedError):
        return BadValue(key, f"{source!r:.200} does not render: {error!s:.200}.")
    name = re.findall(r"'([^']*)'", str(error))[-1:]
    known = [*scope, *(k for block in scope.values() if isinstance(block, dict) for k in block)]
    hint = did_you_mean(name[0][:200], set(known) - set(name)) if name else ""
    return BadValue(key, f"In {source!r:.200}, {error!s:.200}.{hint}", is_gap=True)


def _refuse(value: object) -> NoReturn:
    str(value)  # Undefined and unrendered values raise their own errors here.
    raise TypeError(f"it gives a {type(value).__name__}, not text, a number or a list")
