"""The harness's errors, and pydantic's findings put in plain words."""

import typing
from collections.abc import Sequence

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from check_metrics.errors import ConvergeError, did_you_mean

KeyPath = tuple[str | int, ...]


class RecipeError(ConvergeError):
    """A recipe, or the way one was asked for, is invalid."""


class ConfigError(ConvergeError):
    """The site's settings are invalid."""


class BadValue(Exception):
    """A fault at one key of a document. Whoever knows the document's file reports it."""

    def __init__(self, key: KeyPath, reason: str, is_gap: bool = False) -> None:
        super().__init__(key, reason, is_gap)
        self.key, self.reason = key, reason
        # A gap, such as a missing key, is something that an extending file could fill.
        self.is_gap = is_gap

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.reason}" if self.key else self.reason


def dotted(key: KeyPath) -> str:
    return ".".join(map(str, key))


def first_fault(
    model: type[BaseModel], errors: Sequence[ErrorDetails], under: KeyPath = ()
) -> BadValue:
    # A misspelt key also shows up as a missing one, and the misspelling is the cause.
    error = min(errors, key=lambda found: found["type"] == "missing")
    key, message = error["loc"], error["msg"].removeprefix("Value error, ").rstrip(".")
    match error["type"]:
        case "extra_forbidden":
            known = _keys_beside(model, key)
            hint = did_you_mean(str(key[-1]), known) or f" The keys are {', '.join(known)}."
            return BadValue(under + key, f"No such key.{hint}")
        case "missing":
            return BadValue(under + key, "This key is required. Add it.", is_gap=True)
        case "value_error":
            return BadValue(under + key, f"{message}.")
    return BadValue(under + key, f"{message}, not {error['input']!r:.80}.")


def _keys_beside(model: type[BaseModel], key: KeyPath) -> list[str]:
    models = [model]
    for part in key[:-1]:
        fields = [known.model_fields[str(part)] for known in models if part in known.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return sorted({name for known in models for name in known.model_fields})


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in typing.get_args(annotation) for model in _models_in(inner)]
