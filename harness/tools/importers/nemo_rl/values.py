"""A script's words as a recipe's values: overrides, environment variables and checks."""

import re
from typing import Any

from harness.tools.importers.bash_words import Computed, FromEnvironment, Symbol, Word
from harness.tools.importers.outcome import CannotImport

_KEYWORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)?\.[0-9]+|(0|[1-9][0-9]*)\.?)([eE][-+]?[0-9]{1,2})?")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Stands for a symbol while its text is parsed. No word of a command line can hold a NUL.
_MARKED = re.compile("\0(\\w+)\0")


def override(word: Word, max_steps: int) -> tuple[str, Any]:
    """The key and the value, typed as Hydra would type it."""
    key, equals, value = _text(word, max_steps, interpolates=True).partition("=")
    if not re.fullmatch(r"(\+\+?|~)?\w[\w.@/-]*", key) or not (equals or key[0] == "~"):
        raise CannotImport(f"The trainer's argument {_MARKED.sub('', key)!r:.80} is no override.")
    default = re.fullmatch(r"\$\{oc\.env:\w+,'([^']*)'\}", value)
    if default and not isinstance(_typed(default[1]), str):
        value = f"${{oc.decode:{value}}}"  # or the variable would arrive as text
    return key, _typed(value) if equals else None


def recipe_text(word: Word, max_steps: int) -> str:
    return as_template(_text(word, max_steps, interpolates=False))


def check_text(word: Word, max_steps: int) -> str:
    """Where the script writes $MAX_STEPS, the check says MAX_STEPS, and so follows the recipe."""
    text = _text(word, max_steps, interpolates=False)
    text = re.sub("""(["']?)\0max_steps\0\\1""", "MAX_STEPS", text)
    return as_template(text.strip())


def as_template(text: str) -> str:
    """A template that renders to the text, whatever braces that holds."""
    if re.search("{[{%\0]", text):
        text = text.replace("{", "{{ '{' }}")
    return _MARKED.sub(r"{{ \1 }}", text)


def _text(word: Word, max_steps: int, interpolates: bool) -> str:
    pieces = []
    for part in word:
        match part:
            case str():
                pieces.append(part)
            case Symbol("max_steps", text) if text != str(max_steps):
                pieces.append(text)
            case Symbol(name):
                pieces.append(f"\0{name}\0")
            case FromEnvironment(name, None) if interpolates:
                pieces.append(f"${{oc.env:{name}}}")
            case FromEnvironment(name, tuple(default)) if interpolates:
                fallback = _text(default, max_steps, interpolates)
                if not re.fullmatch(r"[\w./-]*|\$\{oc\.env:\w+\}", fallback):
                    raise CannotImport(f"It reads ${name} with a default that is no plain word.")
                if not re.match("[A-Za-z/$]", fallback) or fallback.lower() in _KEYWORDS:
                    fallback = f"'{fallback}'"
                pieces.append(f"${{oc.env:{name},{fallback}}}")
            case FromEnvironment(name):
                raise CannotImport(f"It depends on the site's ${name}.")
            case Computed(source):
                raise CannotImport(f"Only running {source:.80} would tell a value that it needs.")
    return "".join(pieces)


def _typed(text: str) -> Any:
    text = text.strip()
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if re.fullmatch(_QUOTED, text):
        return as_template(text[1:-1].replace("\\" + text[0], text[0]))
    if text.startswith("[") and text.endswith("]"):
        return [_typed(item) for item in _items(text[1:-1])]
    if text.startswith("{") and text.endswith("}"):
        pairs = (item.partition(":") for item in _items(text[1:-1]))
        return {key.strip(): _typed(value) for key, _, value in pairs}
    return as_template(re.sub(r"\\([\\()\[\]{}:=, ])", r"\1", text))


def _items(text: str) -> list[str]:
    """Splits at the commas that are outside quotes and brackets."""
    items, depth = [""], 0
    for token in re.findall(rf"{_QUOTED}|\\?.", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return items if text.strip() else []
