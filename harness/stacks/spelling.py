"""Settings as the words of a command line, so that the trainer reads back the same values."""

import json
import re
from collections.abc import Mapping
from typing import Any

from harness.errors import BadValue

_BARE_TEXT = re.compile(r"[A-Za-z/][A-Za-z0-9_./-]*")
_KEYWORDS = {"true", "false", "yes", "no", "on", "off", "y", "n", "null", "inf", "nan"}
_DOTTED_KEY = re.compile(r"(\+\+?|~)?[A-Za-z0-9_][A-Za-z0-9_.@/$-]*")
_FLAG = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


def hydra_words(settings: Mapping[str, Any]) -> list[str]:
    return [
        key if key.startswith("~") and value is None else f"{_key(key)}={_hydra_value(value)}"
        for key, value in settings.items()
    ]


def dotlist_words(settings: Mapping[str, Any]) -> list[str]:
    """For OmegaConf without Hydra, which reads each value as YAML."""
    return [
        f"{_key(key)}={value if _is_bare(value) else json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
    ]


def flag_words(settings: Mapping[str, Any], switches: bool) -> list[str]:
    """For argparse. With `switches`, true is the bare flag and false leaves it out."""
    words = []
    for name, value in settings.items():
        if value is None or (switches and value is False):
            continue
        if switches and value is True:
            words.append(f"--{name}")
        elif isinstance(value, list):
            words += [f"--{name}", *map(_flag_value, value)]
        elif (text := _flag_value(value)).startswith("-"):
            words.append(f"--{name}={text}")  # or it would be read as the next flag
        else:
            words += [f"--{name}", text]
    return words


def flag_names(flags: Mapping[str, Any], joiner: str) -> dict[str, Any]:
    """One spelling for each flag, whichever of - and _ the recipe joins its words with."""
    for name in flags:
        if not _FLAG.fullmatch(name):
            raise BadValue(("params", "flags", name), "Write a flag's name alone, with no --.")
    return {re.sub("[-_]", joiner, name): value for name, value in flags.items()}


def _key(key: str) -> str:
    if not _DOTTED_KEY.fullmatch(key):
        raise BadValue(("params", "overrides", key), "Write a dotted key, such as policy.lr.")
    return key


def _is_bare(value: Any) -> bool:
    return (
        isinstance(value, str)
        and bool(_BARE_TEXT.fullmatch(value))
        and value.lower() not in _KEYWORDS
    )


def _flag_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _hydra_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_hydra_value(item)}' for key, item in value.items())}}}"
    if isinstance(value, float):
        return repr(value)  # Hydra spells infinity as Python does.
    if not isinstance(value, str):
        return json.dumps(value)
    if _is_bare(value):
        return value
    # Inside quotes, Hydra reads backslashes as escapes only just before a quote.
    escaped = re.sub(r"(\\*)('|\Z)", lambda at: at[1] * 2 + at[2].replace("'", r"\'"), value)
    return f"'{escaped}'"
