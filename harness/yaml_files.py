"""Reads and writes the YAML that people edit. It is YAML 1.2, where 1e-6 is a number."""

import datetime
import io
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from harness.errors import BadValue, KeyPath

SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_CHARACTERS = 5_000_000
MAX_DEPTH = 30
MAX_BITS = 1024


def read_bytes(path: Path) -> bytes:
    """Raises BadValue."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadValue((), f"It cannot be read: {getattr(error, 'strerror', error)}.") from None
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
    """Plain dicts, lists and scalars, in which each alias is a copy. Raises BadValue."""
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = [found for found in _loader().load_all(content) if found is not None]
    # ruamel checks a %YAML line by an assertion, and does not check the size of an escape.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise BadValue((), _explained(error, content)) from None
    if len(documents) > 1:
        raise BadValue((), "A line of --- starts a second document. Give each its own file.")
    return copied(documents[0]) if documents else None


def span_of(text: str, key: KeyPath) -> tuple[int, int] | None:
    """Where the value at this key is written in valid YAML. None if a merge supplies it."""
    node = next(_loader().compose_all(text))
    for part in key:
        if isinstance(node, MappingNode):
            node = next((value for name, value in node.value if name.value == part), None)
        else:
            node = node.value[part]
        if node is None:
            return None
    return node.start_mark.index, node.end_mark.index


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


def depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=-1)


def _loader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer  # type: ignore[assignment]
    yaml.Constructor = _PlainConstructor
    return yaml


class _LimitedComposer(Composer):
    """Stops as soon as a document passes a limit. An alias counts for all that it stands for."""

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self._values = self._characters = self._level = 0
        # Of each finished node: its values, its characters, and the levels below it.
        self._sizes: dict[Node, tuple[int, int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            if self.anchors.get(event.anchor) not in self._sizes:
                raise _invalid(
                    event, f"no anchor &{event.anchor} ends above it. Quote text that starts with *"
                )
            self._count(*self._sizes[self.anchors[event.anchor]])
            return super().compose_node(parent, index)
        values, characters = self._values, self._characters
        is_key = isinstance(parent, MappingNode) and index is None
        self._count(0 if is_key else 1, len(getattr(event, "value", "")), 0)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        children = [] if isinstance(node, ScalarNode) else node.value
        if isinstance(node, MappingNode):
            _require_distinct_keys(node)
            children = [value for _, value in children]
        levels = max((self._sizes[child][2] + 1 for child in children), default=0)
        self._sizes[node] = self._values - values, self._characters - characters, levels
        return node

    def _count(self, values: int, characters: int, levels: int) -> None:
        self._values += values
        self._characters += characters
        if self._level + levels > MAX_DEPTH:
            raise BadValue((), f"It nests past the limit of {MAX_DEPTH} levels. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise BadValue(
                (),
                f"It expands to over the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} "
                "characters, where each alias counts in full. Use fewer aliases, or split it up.",
            )


def _require_distinct_keys(mapping: MappingNode) -> None:
    """ruamel does not look for duplicates in a mapping that has a merge key."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise _invalid(key, "a key must be text")
        if key.value in seen:
            raise _invalid(key, f"found duplicate key {key.value[:80]!r}. Remove one")
        seen.add(key.value)


class _PlainConstructor(SafeConstructor):
    """Makes only what JSON can hold, so keys and dates become text."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag in ("tag:yaml.org,2002:value", "tag:yaml.org,2002:merge"):
            return node.value  # As a value, = or << is only text.
        try:
            value = super().construct_object(node, deep=True)
        except (ValueError, TypeError, LookupError) as error:
            raise _invalid(node, f"{error!s:.100}. If the value is text, quote it") from None
        if isinstance(value, dict):
            return {str(key): item for key, item in value.items()}
        if isinstance(value, datetime.date):
            return value.isoformat()
        if isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise _invalid(node, f"the number is over the limit of {MAX_BITS:,} bits")
        if isinstance(value, bytes | set) or node.tag.endswith(":pairs"):
            raise _invalid(node, "only text, numbers, lists and mappings are supported")
        return value


def _invalid(place: Any, problem: str) -> YAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _explained(error: Exception, content: str | bytes) -> str:
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return f"It is not YAML in UTF-8: {str(error).splitlines()[0]}."
    number = error.problem_mark.line
    text = content if isinstance(content, str) else content.decode("utf-8-sig", errors="replace")
    lines = text.splitlines()
    line = lines[number] if number < len(lines) else ""
    first = next((found for found in lines if found.strip() and not found.startswith("#")), "")
    if "\t" in line:
        advice = " Replace its tabs with spaces."
    elif "{{" in line:
        advice = " Put quotes around a value that holds {{."
    elif "\xa0" in text:
        advice = " The file holds a no-break space. Retype it as a plain one."
    elif ":" not in first and not first.startswith(("-", "{", "%", "`")):
        advice = f" If {first.strip()[:40]!r} is a title, start its line with #."
    else:
        advice = ""
    return f"Line {number + 1} is not valid YAML: {str(error.problem)[:200]}.{advice}"
