"""Reads and writes the YAML that people edit. It is YAML 1.2, where 1e-6 is a number."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import yaml as libyaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import ScalarNode

from harness.errors import BadValue, KeyPath

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_CHARACTERS = 5_000_000
MAX_DEPTH = 30
MAX_BITS = 1024

# On a line with nothing else, before a comment, and after the dash of a list.
_IDLE_TABS = re.compile(rb"^(?: *+\t[ \t]*+\r?$|\t[ \t]*+#| *+-\t+)", re.MULTILINE)
_MERGE = object()  # the key <<
_TAG = "tag:yaml.org,2002:"
_UNSUPPORTED = "Only text, numbers, lists and mappings are supported."


def read_bytes(path: Path) -> bytes:
    """Raises BadValue."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadValue((), f"It cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise BadValue((), f"It is over the limit of {MAX_BYTES:,} bytes. Split it up.")
    return content


def read_mapping(path: Path, may_be_empty: bool = False) -> dict[str, Any]:
    """The file as plain dicts, lists and scalars. Raises BadValue."""
    document = parse(read_bytes(path))
    if document is None and may_be_empty:
        return {}
    if not isinstance(document, dict):
        found = "is empty" if document is None else "holds no keys"
        raise BadValue((), f"It {found}. Write lines of 'key: value'.")
    return document


def parse(content: str | bytes) -> Any:
    try:
        return _Builder(events(content)).document()
    except (libyaml.YAMLError, UnicodeError) as error:
        fault = BadValue((), _explained(error, content))
    # libyaml is far faster than ruamel, but lacks a few forms of YAML 1.2, such as [::1].
    with suppress(YAMLError, ValueError, AssertionError, OverflowError):
        return _Builder(YAML(typ="safe", pure=True).parse(content)).document()
    raise fault


def events(content: str | bytes) -> Iterator[Any]:
    """libyaml's events, whose lines and columns are those of `content`."""
    text = content.encode() if isinstance(content, str) else content
    # YAML allows these tabs, and libyaml takes them for indentation.
    text = _IDLE_TABS.sub(lambda found: found[0].replace(b"\t", b" "), text)
    found: Iterator[Any] = libyaml.parse(text, getattr(libyaml, "CBaseLoader", libyaml.Loader))
    return found


def to_text(document: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.width = 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def copied(value: Any) -> Any:
    """A deep copy of plain values, several times as fast as `copy.deepcopy`."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def _explained(error: Exception, content: str | bytes) -> str:
    if not isinstance(error, libyaml.MarkedYAMLError) or error.problem_mark is None:
        return f"It is not YAML in UTF-8: {str(error).splitlines()[0]}."
    number = error.problem_mark.line
    text = content if isinstance(content, str) else content.decode("utf-8-sig", errors="replace")
    lines = text.splitlines()
    line = lines[number] if number < len(lines) else ""
    first = next((found for found in lines if found.strip() and not found.startswith("#")), "")
    if re.match(r"[ -]*\t", line):
        advice = " Indent with spaces, not tabs."
    elif "{{" in line:
        advice = " Put quotes around a value that holds {{."
    elif "\xa0" in text:
        advice = " The file holds a no-break space. Retype it as a plain one."
    elif ":" not in first and not first.startswith(("-", "{", "%", "`")):
        advice = f" If {first.strip()[:40]!r} is a title, start its line with #."
    else:
        advice = ""
    return f"Line {number + 1} is not valid YAML: {str(error.problem)[:200]}.{advice}"


class _Builder:
    """Makes plain values of a parser's events, and stops as soon as they pass a limit.

    An alias counts for all that it stands for, and is a copy of it.
    """

    def __init__(self, stream: Iterator[Any]) -> None:
        self.events = stream
        self.values = self.characters = 0
        self.version = (1, 2)  # unless the file has a %YAML line
        self.anchors: dict[str, tuple[Any, int, int]] = {}

    def document(self) -> Any:
        documents = []
        for event in self.events:
            if type(event).__name__ == "DocumentStartEvent":
                self.version = event.version or self.version
                documents.append(self._value(next(self.events), ()))
                if len(documents) > 1 and documents.pop() is not None:
                    raise _invalid(event, "it starts a second document. Give each its own file")
        return documents[0] if documents else None

    def _value(self, event: Any, key: KeyPath) -> Any:
        kind, values, characters = type(event).__name__, self.values, self.characters
        self._count(key, 1, len(event.value) if kind == "ScalarEvent" else 0)
        if kind == "AliasEvent":
            return self._alias(event, key)
        value: Any
        if kind == "ScalarEvent":
            value = _scalar(event, key, self.version)
        elif event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
            raise BadValue(key, _UNSUPPORTED)
        elif kind == "SequenceStartEvent":
            value = [self._value(item, (*key, index)) for index, item in enumerate(self._inside())]
        else:
            value = self._mapping(key)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - values, self.characters - characters
        return value

    def _inside(self) -> Iterator[Any]:
        while not type(event := next(self.events)).__name__.endswith("EndEvent"):
            yield event

    def _mapping(self, key: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._inside():
            name = self._value(event, (*key, "?"))
            if isinstance(name, dict | list):
                raise _invalid(event, "a key must be text. Put quotes around a value that holds {{")
            self.values -= 1  # Keys are not counted as values.
            if name is _MERGE:
                merged = self._value(next(self.events), (*key, "<<"))
                for block in reversed(merged) if isinstance(merged, list) else [merged]:
                    if not isinstance(block, dict):
                        raise _invalid(event, "<< takes a mapping, or a list of them")
                    inherited |= block
            elif str(name) in own:
                raise _invalid(event, f"found duplicate key {str(name)[:80]!r}. Remove one")
            else:
                own[str(name)] = self._value(next(self.events), (*key, str(name)))
        return inherited | own if inherited else own

    def _alias(self, event: Any, key: KeyPath) -> Any:
        if event.anchor not in self.anchors:
            problem = f"no anchor &{event.anchor[:80]} ends above it. Quote text that starts with *"
            raise _invalid(event, problem)
        value, values, characters = self.anchors[event.anchor]
        self._count(key + (0,) * depth_of(value), values - 1, characters)
        return copied(value)

    def _count(self, key: KeyPath, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if len(key) > MAX_DEPTH:
            raise BadValue(key[:1], f"This nests past the limit of {MAX_DEPTH} levels. Flatten it.")
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise BadValue(
                (),
                f"It expands to over the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} "
                "characters, where each alias counts in full. Use fewer aliases, or split it up.",
            )


def depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=-1)


def _invalid(event: Any, problem: str) -> BadValue:
    return BadValue((), f"Line {event.start_mark.line + 1} is not valid YAML: {problem}.")


def _scalar(event: Any, key: KeyPath, version: tuple[int, int]) -> Any:
    if event.tag is None and event.style:
        return event.value
    if event.value == "<<":
        return _MERGE if key[-1:] == ("?",) else event.value
    try:
        return _typed(event.value, event.tag, version)
    except (YAMLError, ValueError, TypeError, KeyError, IndexError) as error:
        reason = _UNSUPPORTED if event.tag else f"{error!s:.100}. If it is text, quote it."
        raise BadValue(key, f"{event.value!r:.60} cannot be read. {reason}") from None


@cache
def _scalar_rules(version: tuple[int, int]) -> YAML:
    rules = YAML(typ="safe", pure=True)
    rules.version = version
    return rules


@lru_cache(maxsize=8192)
def _typed(text: str, tag: str | None, version: tuple[int, int]) -> Any:
    if tag in (None, "!"):
        tag = str(_scalar_rules(version).resolver.resolve(ScalarNode, text, (True, False)))
    if tag in (f"{_TAG}str", f"{_TAG}value"):
        return text
    constructor = _scalar_rules(version).constructor
    with warnings.catch_warnings(action="ignore"):
        value = constructor.yaml_constructors[tag](constructor, ScalarNode(tag, text))
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise ValueError(f"The number is over the limit of {MAX_BITS:,} bits")
    if not (value is None or isinstance(value, int | float)):
        raise TypeError(_UNSUPPORTED)
    return value
