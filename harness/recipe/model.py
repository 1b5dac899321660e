"""The keys of a recipe, once its templates are rendered."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from check_metrics.controls import NAME_PATTERN, NAME_RULE
from harness.durations import Duration

MAX_CONTROLS = 20
MAX_SEED = 2**31 - 1


def _as_argument(value: object) -> str:
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(f"Give one piece of text or a number, not {value!r:.60}")
    return str(value)


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {value}")
    return value


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r:.60} is not a regular expression: {error}") from None
    return pattern


Argument = Annotated[str, BeforeValidator(_as_argument)]
Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0, le=10**15)]
HardwareClass = Annotated[Argument, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")]
Regex = Annotated[Argument, Field(min_length=1), AfterValidator(_compiles)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Settings(BaseModel):
    """A block of a file that people edit: a key that is not known is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Resources(Settings):
    nodes: Annotated[Count, Field(ge=1)] = 1
    gpus: Count = 0  # on each node


class RecipeCheck(Settings):
    check: str
    advisory: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if isinstance(value, dict) and any("(" in key or "[" in key for key in value):
            raise ValueError("YAML split this check at a colon. Put single quotes around it")
        return value if isinstance(value, dict | cls) else {"check": value}


class BaselineSettings(Settings):
    nights: Annotated[Count, Field(ge=3, le=365)] | None = None  # in place of a pinned file
    keep: list[str] = []  # globs of metrics to keep step by step, besides the checked ones


class Control(Settings):
    """A second run with the same seed, and with overrides that must not change the result."""

    set: dict[str, Any] = {}
    stop: dict[str, Any] = {}  # overrides of a first launch, which a second one then resumes


class CompareSettings(Settings):
    steps: Annotated[Count, Field(ge=1)] | None = None
    nightly: bool = False
    expect: Literal["same", "no-worse"] = "same"
    ignore: list[Argument] = []


class Quarantine(Settings):
    """The recipe still runs and keeps its true status, but does not gate the recipes beside it."""

    reason: Argument
    until: date  # the last day, in UTC

    def in_force(self, today: date | None = None) -> bool:
        return (today or datetime.now(UTC).date()) <= self.until

    def __str__(self) -> str:
        return f"{self.reason} (until {self.until})"

    @field_validator("reason")
    @classmethod
    def _says_something(cls, reason: str) -> str:
        if not reason.strip():
            raise ValueError("Say why the recipe is quarantined")
        return " ".join(reason.split())

    @field_validator("until", mode="before")
    @classmethod
    def _a_day(cls, until: object) -> date:
        try:
            return date.fromisoformat(str(until))
        except ValueError:
            raise ValueError(f"{until!r:.60} is no date. Write it like 2027-01-31") from None


class Recipe(Settings):
    name: Argument
    description: str = ""
    stack: str
    suites: list[Argument] = []
    owners: list[Argument] = []
    seed: Annotated[Count, Field(le=MAX_SEED)] | None = None
    resources: Resources = Resources()
    max_steps: Annotated[Count, Field(ge=1)] | None = None
    timeout: Duration | None = None  # for each segment
    segments: Annotated[Count, Field(ge=1, le=1000)] = 1
    stall_timeout: Duration | None = None  # the longest wait for a step, start-up included
    params: dict[str, Any] = {}
    command: list[Argument] = []
    env: dict[VariableName, Argument] = {}
    pass_env: list[VariableName] = []
    metrics: str | None = None
    metrics_format: str | None = None
    metrics_patterns: list[Regex] = []
    step_key: str | None = None
    first_step: Count | None = None
    progress: str | None = None
    final_steps: dict[str, Count] = {}
    checks: list[RecipeCheck] = []
    controls: Annotated[dict[str, Control], Field(max_length=MAX_CONTROLS)] = {}
    compare: CompareSettings = CompareSettings()
    hardware: HardwareClass | None = None
    baseline: BaselineSettings = BaselineSettings()
    false_alarm: Annotated[float, Field(ge=1e-9, le=0.2)] | None = None
    quarantine: Quarantine | None = None

    def quarantine_in_force(self, today: date | None = None) -> Quarantine | None:
        return self.quarantine if self.quarantine and self.quarantine.in_force(today) else None

    def check_texts(self, advisory: bool) -> list[str]:
        return [entry.check for entry in self.checks if entry.advisory == advisory]

    @field_validator("name")
    @classmethod
    def _one_short_line(cls, name: str) -> str:
        if not (name.strip() and name.isprintable() and len(name) <= 200):
            raise ValueError("A name is one line of 1 to 200 characters")
        return name

    @field_validator("controls")
    @classmethod
    def _plain_names(cls, controls: dict[str, Control]) -> dict[str, Control]:
        for name in controls:
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(f"{name!r:.60} will not do. {NAME_RULE.removesuffix('.')}")
        return controls

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell_line(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError("No shell runs this, so write it as a list: [python, train.py]")
        return command
