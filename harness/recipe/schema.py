"""JSON Schemas of the files that people edit, before templates and `extends`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.recipe.model import Recipe
from harness.recipe.shared import OWN_KEYS
from harness.recipe.site import Site
from harness.recipe.template import MAX_MATRIX_ROWS

Kind = Literal["recipe", "suites", "site"]
Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_TEMPLATE = {"type": "string", "pattern": r"\{[{%]"}
_ANNOTATIONS = ("description", "default")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
# These may be given as their text alone.
_SHORT_FORMS = {"RecipeCheck": ["string"], "LogSearch": ["string", "number"]}


class RecipeFile(Recipe):
    """What to train, and what must hold. Any value may be a Jinja template."""

    extends: str | None = None
    """A file to inherit from, relative to this one. Mappings are merged, and lists replaced."""
    matrix: (
        Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_MATRIX_ROWS)] | None
    ) = None
    """Rows of template variables. Each row makes one recipe, so use one of them in `name`."""


def schema_of(kind: Kind) -> Schema:
    written = json.dumps((Site if kind == "site" else RecipeFile).model_json_schema())
    schema: Schema = json.loads(written, object_pairs_hook=_with_standard_bounds)
    definitions = schema["$defs"]
    for name, block in [("", schema), *definitions.items()]:
        block.pop("title")
        if kind != "site" and name not in _SHORT_FORMS:
            block.pop("required", None)  # Another file may supply it.
        if name in _SHORT_FORMS:
            block["type"] = ["object", *_SHORT_FORMS[name]]
        for key, value in block["properties"].items():
            value.pop("title", None)
            if kind != "site" and key not in ("extends", "matrix"):
                block["properties"][key] = _or_template(value, may_be_empty=not name)
    if kind == "suites":
        del schema["$defs"]
        keys = {key: found for key, found in schema["properties"].items() if key not in OWN_KEYS}
        schema = {
            "description": 'Shared keys, by suite, by a glob of suites, or "*" for every recipe.',
            "type": "object",
            "additionalProperties": schema | {"properties": keys},
            "$defs": definitions,
        }
    return {"$schema": _DIALECT, "title": f"converge {kind} file", **schema}


def keys_of(kind: Kind) -> list[tuple[str, str, str]]:
    """Each dotted key, with its default as YAML and its description."""
    schema = schema_of(kind)
    top = schema["additionalProperties"] if kind == "suites" else schema

    def under(value: Schema, path: str) -> Iterator[tuple[str, str, str]]:
        if "$ref" in value:
            value = schema["$defs"][value["$ref"].rpartition("/")[2]]
        for key, inner in value.get("properties", {}).items():
            dotted = f"{path}.{key}".lstrip(".")
            children, default = list(under(inner, dotted)), inner.get("default")
            is_shown = default not in (None, "", [], {}) and not children
            yield dotted, json.dumps(default) if is_shown else "", inner.get("description", "")
            yield from children
        for option in value.get("anyOf", []):
            yield from under(option, path)
        if isinstance(value.get("items"), dict):
            yield from under(value["items"], f"{path}[]")
        if isinstance(value.get("additionalProperties"), dict):
            yield from under(value["additionalProperties"], f"{path}.NAME")

    return list(under(top, ""))


def _with_standard_bounds(pairs: list[tuple[str, Any]]) -> Schema:
    """Pydantic leaves a bound that follows a validator under its own name."""
    found = dict(pairs)
    return {key: value for key, value in pairs if key not in _BOUNDS} | {
        standard: found[key] for key, standard in _BOUNDS.items() if key in found
    }


def _or_template(value: Schema, may_be_empty: bool = False) -> Schema:
    options = []
    for option in value.get("anyOf", [value]):
        option = {key: part for key, part in option.items() if key not in _ANNOTATIONS}
        for key in ("items", "additionalProperties"):
            if isinstance(option.get(key), dict):
                option[key] = _or_template(option[key])
        if patterns := option.get("patternProperties"):
            [(names, inner)] = patterns.items()
            option = {"type": "object", "propertyNames": {"pattern": names}}
            option["additionalProperties"] = _or_template(inner)
        options.append(option)
    options += [{"type": "null"}] if may_be_empty and {"type": "null"} not in options else []
    options += [] if {"type": "string"} in options else [_TEMPLATE]
    return {key: value[key] for key in _ANNOTATIONS if key in value} | {"anyOf": options}
