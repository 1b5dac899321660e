"""The comment that woke the workflow, and the command in it."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from markdown_it import MarkdownIt
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, ValidationError

from check_metrics import ConvergeError
from harness.errors import first_fault

RERUN, COMPARE, VERIFY = "/rerun-test", "/compare", "/verify"
_COMMAND_LINE = re.compile(rf"^ *({RERUN}|{COMPARE}|{VERIFY})(?:[ \t]+(.*))?$", re.MULTILINE)
_OPTION = re.compile(r"(?:^|(?<=\s))--(commit|expect)[ =]`?([^\s`]*)`?")
_ALLOW_UNTESTED = re.compile(r"(?<!\S)--allow-untested(?!\S)")
_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", re.DOTALL)
_OPENS_QUOTE = re.compile(r"<(blockquote|details|pre|code)\b", re.IGNORECASE)
_CLOSES_QUOTE = re.compile(r"</(blockquote|details|pre|code)\b", re.IGNORECASE)


class BotError(ConvergeError):
    """The bot cannot do what a comment asks."""


class _Event(BaseModel):
    """Only what is used, so that a change elsewhere in GitHub's payload breaks nothing."""

    action: str
    repository: str = Field(validation_alias=AliasPath("repository", "full_name"))
    number: int = Field(validation_alias=AliasPath("issue", "number"))
    pull: object = Field(None, validation_alias=AliasPath("issue", "pull_request"))
    comment_id: int = Field(validation_alias=AliasPath("comment", "id"))
    body: str = Field(validation_alias=AliasPath("comment", "body"))
    written: AwareDatetime = Field(validation_alias=AliasPath("comment", "created_at"))
    login: str = Field("", validation_alias=AliasPath("comment", "user", "login"))
    user_type: str = Field("", validation_alias=AliasPath("comment", "user", "type"))


@dataclass(frozen=True)
class Ask:
    """One line of a comment, as it was written."""

    verb: str
    target: str
    commit: str | None = None
    expect: str | None = None
    allow_untested: bool = False


@dataclass(frozen=True)
class Command:
    repository: str
    pull_number: int
    comment_id: int
    author: str
    written: datetime
    asks: list[Ask]


def read_command(event_file: Path) -> Command | None:
    """None for anything but a person's new comment on a pull request that gives the command."""
    try:
        event = _Event.model_validate_json(event_file.read_bytes())
    except OSError as error:
        raise BotError(f"{event_file} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        fault = first_fault(_Event, error.errors())
        raise BotError(f"{event_file} is not an issue_comment event. {fault}") from None
    if event.action != "created" or not event.pull or event.user_type != "User":
        return None
    if not (asks := asks_in(event.body)):
        return None
    where = event.repository, event.number, event.comment_id
    return Command(*where, event.login, event.written, asks)


def asks_in(body: str) -> list[Ask]:
    """A command starts a line of a plain paragraph: not a quote, a list, a fold or code."""
    asks, quoted = [], 0
    for token in MarkdownIt("commonmark").parse(body):
        if token.type == "html_block":
            quoted += len(_OPENS_QUOTE.findall(token.content))
            quoted = max(quoted - len(_CLOSES_QUOTE.findall(token.content)), 0)
        elif token.type == "inline" and token.level == 1 and not quoted:
            text = _CODE_SPAN.sub(lambda span: span[0].replace("\n", " "), token.content)
            for verb, rest in _COMMAND_LINE.findall(text):
                rest, allows = _ALLOW_UNTESTED.subn("", rest)
                target, options = _OPTION.sub("", rest), dict(_OPTION.findall(rest))
                ask = Ask(verb, target.strip().strip("`"), allow_untested=bool(allows), **options)
                asks.append(ask)
    return list(dict.fromkeys(asks))
