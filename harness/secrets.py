"""Finds secrets, and masks them in text and data that is about to be kept or shown.

A secret is known by its value, if a variable or a setting with a telling name holds it. Anywhere
else it is known by its look: a password in a URL, an issuer's prefix, or `api_key=...`.
"""

import copy
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote

# A plain word, so that masked YAML, JSON, URLs and shell commands still parse.
MASK = "REDACTED"
# Masking a shorter value wherever it appears would garble logs.
MIN_LENGTH = 6
# Below this length a value is masked only as a whole word.
_UNMISTAKABLE_LENGTH = 12

_ALWAYS = {"secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials"}
_ENDS_A_VARIABLE = {"key", "pass", "pat", "auth", "dsn", "webhook"}
_POINTS_ELSEWHERE = {"file", "path", "dir", "name", "env", "id", "ids", "type", "len", "length"}
_SECRET_KEYS = {"api", "access", "private", "auth", "admin", "master", "license", "wandb"}
# In this field most tokens are pieces of text.
_TEXT_TOKENS = {
    *("eos", "bos", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end", "special"),
    *("image", "video", "audio", "think", "next", "last", "first", "per", "max", "min"),
}
_NO_SECRET = re.compile(
    rf"(?i:true|false|none|null|disabled|{MASK})|<.*>|\[.*\]|\$\w+|\$?\{{.*|\*+|", re.DOTALL
)
_NUMBER = re.compile(r"(?i)[-+]?(?:\d[\d,]*+\.?\d*+(?:e[-+]?\d++)?[a-z%/]{0,4}|nan|inf)\W*+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Each pattern's group `secret` is masked. It is tried only on text that holds one of its hints.
_SHAPES = [
    (hints, re.compile(pattern, re.ASCII))
    for hints, pattern in [
        (("://",), r"://[^\s/:@\"']{0,200}:(?P<secret>[^\s/\"']{1,2000})@"),
        (("://",), r"://(?P<secret>[\w-]{20,2000})@"),
        (
            ("://",),
            r"[?&](?i:[\w-]{0,40}(?:sig|signature|key|token|auth))=(?P<secret>[\w%.~+/=-]+)",
        ),
        (("hooks",), r"(?:hooks\.slack\.com/[a-z]+|/api/webhooks)/(?P<secret>[\w/-]+)"),
        (("bearer ",), r"[Bb]earer (?P<secret>(?=[a-zA-Z]{0,40}[\d_.-])[\w.~+/=-]{8,})"),
        (("authorization",), r"(?i:authorization\W{1,6}(?:basic|token)) (?P<secret>[\w.~+/=-]+)"),
        (("hf_",), r"\b(?P<secret>hf_[A-Za-z0-9]{30,})"),
        (("ghp_", "gho_", "ghs_", "ghu_", "ghr_"), r"\b(?P<secret>gh[posur]_[A-Za-z0-9]{30,})"),
        (("github_pat_", "wandb_v1_"), r"\b(?P<secret>(?:github_pat|wandb_v1)_\w{30,})"),
        (("glpat-", "xox", "nvapi-"), r"\b(?P<secret>(?:glpat|xox[abeprs]|nvapi)-[\w-]{16,})"),
        (("sk-",), r"(?<![\w-])(?P<secret>sk-(?=[\w-]{0,80}[A-Za-z0-9]{16})[\w-]{20,})"),
        (("akia", "asia"), r"\b(?P<secret>A[KS]IA[A-Z0-9]{16})\b"),
        (("aiza",), r"\b(?P<secret>AIza[\w-]{35})"),
        (("eyj",), r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+)"),
        (("private key-",), r"PRIVATE KEY-----(?:\s|\\n)(?P<secret>[\w\s\\+/=]+[\w=])"),
    ]
]
_NAME_ENDINGS = ("token", "key", "secret", "passw", "passphrase", "credential")
# From the end of a name to its value, as in `KEY=x`, `'key': 'x'` and `--key x`.
_JOINT = re.compile(r"[a-z]{0,4}+(\\?[\"']?[ \t]{0,8}[=:][ \t]{0,8}|[\"']?,? )", re.IGNORECASE)
_VALUE = re.compile(r"(\\?[\"'])?(?P<secret>(?(1)[^\"'\\\n]|[^\s\"'\\,;&)\]}])+)")
_NAME = re.compile(r"[\w.-]*", re.ASCII)
_MAX_NAME, _MAX_VALUE = 60, 4096
_LOWER_CASE = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


class Secrets:
    """The secrets in this process's environment, and those in `settings`.

    `variables` names further variables of the environment, whose values are secret whatever they
    are called. `settings` is any nesting of mappings, lists and text.
    """

    def __init__(self, settings: object = (), variables: Iterable[str] = ()) -> None:
        names = {*variables, *filter(is_secret_name, os.environ)}
        values = {*(os.environ.get(name, "") for name in names), *_values_in(settings)}
        forms = {form for value in values if _may_be_secret(value) for form in _forms_of(value)}
        self._known = sorted(forms, key=len, reverse=True)

    def without(self, is_public: Callable[[str], bool]) -> Self:
        """The same secrets, less the known values that are public after all."""
        fewer = copy.copy(self)
        fewer._known = [value for value in self._known if not is_public(value)]
        return fewer

    def mask(self, text: str) -> str:
        for value in self._known:
            if value in text and len(value) >= _UNMISTAKABLE_LENGTH:
                text = text.replace(value, MASK)
            elif value in text:
                alone = rf"(?<![A-Za-z0-9])(?<!\d\.){re.escape(value)}(?![A-Za-z0-9]|\.\d)"
                text = re.sub(alone, MASK, text)
        return mask(text)


def mask(text: str) -> str:
    """Masks what looks like a secret. `Secrets.mask` masks known values as well."""
    pieces, done = [], 0
    for start, end in sorted(_spans(text)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def mask_data(data: Any, mask_text: Callable[[str], str] = mask, name: str = "") -> Any:
    """A copy of nested mappings and lists, in which each secret is masked."""
    if isinstance(data, dict):
        return {key: mask_data(value, mask_text, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [mask_data(item, mask_text, flag) for flag, item in _with_flags(data)]
    if not isinstance(data, str):
        return data
    return MASK if is_secret_name(name) and _may_be_secret(data) else mask_text(data)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, a setting or a flag with this name holds a secret."""
    own_name = name.rpartition(".")[2]
    before, last = ["", "", *(words := [word.lower() for word in _WORD.findall(own_name)])][-2:]
    if last in _POINTS_ELSEWHERE:
        return False
    if last == "token":
        return before not in _TEXT_TOKENS
    if own_name.isupper() and (
        last in _ENDS_A_VARIABLE or "webhook" in words or last.endswith("password")
    ):
        return True
    return not _ALWAYS.isdisjoint(words) or (last == "key" and before in _SECRET_KEYS)


def _may_be_secret(value: str) -> bool:
    return not _NO_SECRET.fullmatch(value.strip())


def _spans(text: str) -> Iterator[tuple[int, int]]:
    # str.lower can change the length of text that is not ASCII.
    lower = text.lower() if text.isascii() else text.translate(_LOWER_CASE)
    for hints, pattern in _SHAPES:
        if any(hint in lower for hint in hints):
            for found in pattern.finditer(text):
                if _may_be_secret(found["secret"]):
                    yield found.span("secret")
    for ending in _NAME_ENDINGS:
        position = 0
        while (start := lower.find(ending, position)) >= 0:
            position = start + len(ending)
            joint = _JOINT.match(text, position)
            if joint is None or not (name := _secret_name_before(text, joint)):
                continue
            if value := _VALUE.match(text, joint.end(), joint.end() + _MAX_VALUE):
                if _is_secret_value(name, value["secret"], is_quoted=bool(value[1])):
                    yield value.span("secret")
                position = value.end()


def _secret_name_before(text: str, joint: re.Match[str]) -> str | None:
    """Only a flag is joined to its value by a mere space."""
    end = joint.start(1)
    name = next(_NAME.finditer(text[max(end - _MAX_NAME, 0) : end][::-1]))[0][::-1]
    is_joined = name.startswith("--") or "=" in joint[1] or ":" in joint[1]
    return name if is_joined and is_secret_name(name) else None


def _is_secret_value(name: str, value: str, is_quoted: bool) -> bool:
    """Metrics such as `ms/token: 12.5`, and source lines such as `token=token`, hold none."""
    if _NUMBER.fullmatch(value) or value.startswith(("-", "=")) or not _may_be_secret(value):
        return False
    if name.isupper() or name.startswith(("--", "env.", "params.")) or "passw" in name.lower():
        return True
    if len(value) < MIN_LENGTH or ("(" in value and not is_quoted):
        return False
    return len(value) >= 20 or any(map(str.isdigit, value))


def _values_in(data: object, name: str = "") -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _values_in(value, str(key))
    elif isinstance(data, list | tuple):
        for flag, item in _with_flags(data):
            yield from _values_in(item, flag)
    elif isinstance(data, str):
        setting, _, value = data.partition("=")
        if is_secret_name(name):
            yield data
        elif _NAME.fullmatch(setting) and is_secret_name(setting):
            yield value
        yield from (data[start:end] for start, end in _spans(data))


def _with_flags(words: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each word of a command, with the flag whose value it is, or with ""."""
    flag = ""
    for word in words:
        is_flag = isinstance(word, str) and word.startswith("--")
        yield "" if is_flag else flag, word
        flag = word if is_flag and "=" not in word else ""


def _forms_of(value: str) -> set[str]:
    """The value as it is spelt in JSON, a URL and a shell script, and each of its lines."""
    value = value.strip()
    if len(value) < MIN_LENGTH:
        return set()
    spellings = {json.dumps(value)[1:-1], repr(value)[1:-1], value.replace("'", "'\"'\"'")}
    lines = {line for line in map(str.strip, value.splitlines()) if len(line) >= 20}
    return {value, quote(value, safe="", errors="replace"), *spellings, *lines}
