"""What a recipe trains, apart from how it is judged. A baseline holds only while this does."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from harness.recipe.model import Recipe
from harness.secrets import mask_data

_MAX_SHOWN = 120  # characters of one value
_TRAINING_KEYS = {"stack", "resources", "max_steps", "params", "command", "env", "setup"}
# These decide what a logged step or metric means.
_READING_KEYS = {"metrics", "metrics_patterns", "step_key", "first_step", "after", "after_metrics"}


def training_of(outline: Recipe) -> dict[str, Any]:
    """Dotted keys. Defaults are left out, so that a key new in a later release changes nothing."""
    chosen = outline.model_dump(
        mode="json", include=_TRAINING_KEYS | _READING_KEYS, exclude_defaults=True
    )
    return dict(sorted(flattened(chosen)))


def fingerprint(training: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(training, sort_keys=True).encode()).hexdigest()[:16]


def differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Secrets are masked on both sides, so a new password is no difference."""
    before, after = mask_data(before), mask_data(after)

    def sentence(key: str) -> str:
        texts = [json.dumps(side[key]) if key in side else "unset" for side in (before, after)]
        # Long values are shown from a little before the place where they part.
        shared = sum(takewhile(bool, map(str.__eq__, *texts)))
        start = max(shared - _MAX_SHOWN // 3, 0) if max(map(len, texts)) > _MAX_SHOWN else 0
        old, new = (_excerpt(text, start) for text in texts)
        return f"{key} was {old} and is {new}"

    return [
        sentence(key)
        for key in sorted(before.keys() | after.keys())
        if key not in before or key not in after or before[key] != after[key]
    ]


def _excerpt(text: str, start: int) -> str:
    end = start + _MAX_SHOWN
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys as dotted ones."""
    for key, value in params.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
