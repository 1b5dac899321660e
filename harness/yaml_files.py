"""Reads and writes the YAML that people edit. It is YAML 1.2, where 1e-6 is a number."""

import datetime
import io
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from harness.errors import BadValue, KeyPath

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 30


def read_mapping(path: Path, may_be_empty: bool = False) -> dict[str, Any]:
    """The file as plain dicts, lists and scalars. Raises BadValue."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadValue((), f"It cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise BadValue((), f"It is over the limit of {MAX_BYTES:,} bytes. Split it up.")
    document = parse(content)
    if document is None and may_be_empty:
        return {}
    if not isinstance(document, dict):
        found = "is empty" if document is None else "holds no keys"
        raise BadValue((), f"It {found}. Write lines of 'key: value'.")
    return document


def parse(content: str | bytes) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Expander().plain(YAML(typ="safe", pure=True).load(content), ())
    except MarkedYAMLError as error:
        raise BadValue((), _explained(error, content)) from None
    except RecursionError:
        raise BadValue((), f"It nests deeper than {MAX_DEPTH} levels. Flatten it.") from None
    except (YAMLError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise BadValue((), f"It is not YAML in UTF-8: {cause}.") from None


def to_text(document: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.width = 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def _explained(error: MarkedYAMLError, content: str | bytes) -> str:
    number = error.problem_mark.line
    text = content if isinstance(content, str) else content.decode(errors="replace")
    lines = text.splitlines()
    line = lines[number] if number < len(lines) else ""
    first = next((found for found in lines if found.strip() and not found.startswith("#")), "")
    if "{{" in line:
        advice = " Put quotes around a value that holds {{."
    elif "\t" in line:
        advice = " Indent with spaces, not tabs."
    elif "\xa0" in text:
        advice = " The file holds a no-break space. Retype it as a plain one."
    elif ":" not in first and not first.startswith(("-", "{", "%", "`")):
        advice = f" If {first.strip()[:40]!r} is a title, start its line with #."
    else:
        advice = ""
    return f"Line {number + 1} is not valid YAML: {str(error.problem)[:200]}.{advice}"


class _Expander:
    """Copies a document, so that aliases share nothing, and stops when they multiply."""

    def __init__(self) -> None:
        self.values = 0

    def plain(self, value: Any, key: KeyPath) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise BadValue((), f"It expands to over {MAX_VALUES:,} values. Split it up.")
        if len(key) > MAX_DEPTH:
            raise BadValue(key[:1], f"This nests deeper than {MAX_DEPTH} levels. Flatten it.")
        if isinstance(value, dict):
            return {str(name): self.plain(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.plain(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, datetime.date):
            return value.isoformat()
        if value is None or isinstance(value, str | int | float):
            return value
        raise BadValue(key, "Only text, numbers, lists and mappings are supported.")
