"""The keys of a recipe, once its templates are rendered."""

import re
from datetime import UTC, date, datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from check_metrics.controls import NAME_PATTERN, NAME_RULE
from harness.durations import Duration

MAX_CONTROLS = 20
MAX_FEATURES = 500
MAX_COMMANDS = 100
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


Argument = Annotated[str, BeforeValidator(_as_argument, json_schema_input_type=str | float | bool)]
Count = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_no_boolean)]
HardwareClass = Annotated[Argument, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$")]
Regex = Annotated[Argument, Field(min_length=1), AfterValidator(_compiles)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def _command_lines(value: object) -> object:
    """One command may be given without the list around it."""
    if isinstance(value, list) and value and not any(isinstance(word, list) for word in value):
        value = [value]
    for line in value if isinstance(value, list) else [value]:
        program = line[0] if isinstance(line, list) and line else None
        if isinstance(line, str) or (isinstance(program, str) and re.match(r"[^/\s]+\s", program)):
            raise ValueError(
                "No shell runs this, so write each command as a list: [python, prepare.py], "
                "or [bash, -c, 'a | b']"
            )
    return value


def _reason(text: str) -> str:
    if not text.strip():
        raise ValueError("Give a reason")
    return " ".join(text.split())


Commands = Annotated[
    list[Annotated[list[Argument], Field(min_length=1)]],
    Field(max_length=MAX_COMMANDS),
    BeforeValidator(_command_lines, json_schema_input_type=list[Argument] | list[list[Argument]]),
]
Waivers = dict[str, Annotated[Argument, AfterValidator(_reason)]]


class Settings(BaseModel):
    """A block of a file that people edit: a key that is not known is a mistake.

    The text under each key is its description in `converge schema` and in the manual.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class Resources(Settings):
    nodes: Annotated[Count, Field(ge=1)] = 1
    """How many machines the run needs."""
    gpus: Count = 0
    """How many GPUs the run needs on each node."""


class RecipeCheck(Settings):
    check: str
    """A condition on the run's metrics, such as `mean(data["reward"], last=5) > 0.9`."""
    advisory: bool = False
    """Show this check's result, but never let it change the verdict."""
    waive: Waivers = {}
    """Lint rules that this check may break, each with a reason: `{single-step: It is exact.}`."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if isinstance(value, dict) and any("(" in key or "[" in key for key in value):
            raise ValueError("YAML split this check at a colon. Put single quotes around it")
        return value if isinstance(value, dict | cls) else {"check": value}


class LogSearch(Settings):
    text: Annotated[Argument, Field(pattern=r"^[^\r\n]+$", max_length=2000)] | None = None
    """Text to find within one line, exactly as written. A bare entry of the list means this."""
    regex: Regex | None = None
    """A Python regular expression to find within one line. It is never read as a template."""
    advisory: bool = False
    """Show this check's result, but never let it change the verdict."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if isinstance(value, dict) and not value.keys() & cls.model_fields:
            raise ValueError("Give text or {regex: ...}. Put quotes around text that has a colon")
        return value if isinstance(value, dict | cls) else {"text": value}

    @model_validator(mode="after")
    def _one_of_the_two(self) -> Self:
        if (self.text is None) == (self.regex is None):
            raise ValueError("Give either text or regex")
        if self.regex and re.search(self.regex, ""):
            raise ValueError(f"{self.regex!r:.60} matches an empty line, so it tells nothing")
        return self


class LogChecks(Settings):
    must_appear: list[LogSearch] = []
    """The run fails unless each of these is on some line of its output."""
    must_not_appear: list[LogSearch] = []
    """The run fails if any of these is on a line of its output."""


class BaselineSettings(Settings):
    nights: Annotated[Count, Field(ge=3, le=365)] | None = None
    """Use this many of the latest trusted nights as the baseline, in place of a pinned file."""
    keep: list[str] = []
    """Globs of metrics that a baseline keeps step by step, besides those that checks read."""


class Evidence(Settings):
    """Something that must happen in a run, or a cell of `converge verify` would show nothing."""

    check: str
    """A condition on the metrics of the cell's base, such as `max(data["clip_ratio"]) > 0`."""
    lacks: Annotated[Argument, AfterValidator(_reason)]
    """What to tell the user if it does not hold: what the recipe lacks, and how to add it."""


class Feature(Settings):
    """Settings that must change training."""

    set: Annotated[dict[str, Any], Field(min_length=1)]
    """The overrides that switch it on, with the keys of `--set`."""
    needs: dict[str, Any] = {}
    """Overrides without which it could have no effect. It is compared with these alone."""
    evidence: list[Evidence] = []
    """What must happen under `needs` for the feature to have something to act on."""


class Control(Settings):
    """A second run with the same seed, and with overrides that must not change the result."""

    set: dict[str, Any] = {}
    """The control's overrides, with the keys of `--set`."""
    stop: dict[str, Any] = {}
    """Overrides for a first launch that stops early. A second launch then resumes from it."""
    needs: dict[str, Any] = {}
    """For `converge verify`: overrides for both sides, without which it would rightly differ."""
    evidence: list[Evidence] = []
    """For `converge verify`: what must happen in a run for the control to test anything."""


class KnownDifference(Settings):
    """Lets a control change training by a little, for a reason that is understood."""

    control: Argument
    """A glob of the controls that may make a difference."""
    feature: Argument = "*"
    """A glob of the features under which they may. `*` includes the plain recipe."""
    reason: Annotated[Argument, AfterValidator(_reason)]
    """Why, such as a link to the bug or to the documentation."""
    up_to: Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_boolean)]
    """The largest difference in the gradient that is waived, as a share of it: 0.1 is 10%."""
    exact_with: dict[str, Any] = {}
    """Overrides that take the reason away. A waived cell is run again with them, and must pass."""


class VerifySettings(Settings):
    steps: Annotated[Count, Field(ge=2)] = 4
    """How many steps each cell trains."""
    set: dict[str, Any] = {}
    """Overrides for both sides of every cell, such as a smaller batch."""
    skip: list[Argument] = []
    """Globs of the stack's own features and controls that are left out."""
    waive: list[KnownDifference] = []
    """Known differences. A cell that one of them covers passes, and is marked as waived."""
    preload: list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]] = []
    """Modules to import once, such as `torch`, before local CPU runs are forked."""
    nightly: bool = False
    """Have the nightly verify this recipe too."""


class CompareSettings(Settings):
    steps: Annotated[Count, Field(ge=1)] | None = None
    """How many steps each side trains, unless `--steps` is given."""
    nightly: bool = False
    """Have the nightly compare this recipe with its accepted commit. See `converge accept`."""
    expect: Literal["same", "no-worse"] = "same"
    """`same` fails on any change to training. `no-worse` lets paired seeds judge a change."""
    ignore: list[Argument] = []
    """Globs of metrics that are not compared."""
    inputs: list[Argument] = []
    """Ignored paths, from the top of the repository, that both sides get whatever their size."""
    cost: bool = True
    """Fail a comparison whose head takes more time for each step, or more memory."""
    cost_margin: Annotated[float, Field(gt=0, le=100)] = 0.1
    """How much more time or memory still passes, as a share of the base's."""

    @field_validator("inputs")
    @classmethod
    def _inside_the_repository(cls, names: list[str]) -> list[str]:
        for name in names:
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(
                    f"{name!r:.60} will not do. Give a path from the top of the repository, "
                    "such as data/train"
                )
        return [str(PurePosixPath(name)) for name in names]


class Quarantine(Settings):
    """The recipe still runs and keeps its true status, but does not gate the recipes beside it."""

    reason: Annotated[Argument, AfterValidator(_reason)]
    """Why the recipe is quarantined, such as a link to its bug."""
    until: date
    """The last day of the quarantine, in UTC, such as `2027-01-31`."""

    def in_force(self, today: date | None = None) -> bool:
        return (today or datetime.now(UTC).date()) <= self.until

    def __str__(self) -> str:
        return f"{self.reason} (until {self.until})"

    @field_validator("until", mode="before")
    @classmethod
    def _a_day(cls, until: object) -> date:
        try:
            return date.fromisoformat(str(until))
        except ValueError:
            raise ValueError(f"{until!r:.60} is no date. Write it like 2027-01-31") from None


class Recipe(Settings):
    """What to train, and what must hold."""

    name: Argument
    """The recipe's name, unique in the project. It defaults to the file's name."""
    description: str = ""
    """One line for people who read the list or the report."""
    stack: str
    """The trainer: `command` for any program, `builtin`, or another installed stack."""
    suites: list[Argument] = []
    """The suites that the recipe is in, for `--suite`, budgets and `_suites.yaml`."""
    owners: list[Argument] = []
    """Who is told when the recipe turns red. The site's `notify.owners` says how to reach them."""
    seed: Annotated[Count, Field(le=MAX_SEED)] | None = None
    """Run at this seed, in the nightly too. `--seed` wins. Reruns and baselines use fresh seeds."""
    resources: Resources = Resources()
    """The machines that one run needs."""
    max_steps: Annotated[Count, Field(ge=1)] | None = None
    """How many steps the run must train, and MAX_STEPS in checks. A shorter run is incomplete."""
    timeout: Duration | None = None
    """The longest that one segment may take, `setup` and `after` included: `90s`, `1h30m`."""
    segments: Annotated[Count, Field(ge=1, le=1000)] = 1
    """Split a long run into up to this many jobs, each of which resumes from a checkpoint."""
    stall_timeout: Duration | None = None
    """Stop the run if no new step is logged for this long. `setup` and start-up count."""
    params: dict[str, Any] = {}
    """The trainer's settings, as its stack defines them. On `command`, only templates read them."""
    command: list[Argument] = []
    """On the `command` stack: the program and its arguments. No shell reads them."""
    setup: Commands = []
    """Commands to run in the job before the trainer, in each segment. Each is a list of words."""
    after: Commands = []
    """Commands to run once when training has ended. If one fails, the run is incomplete."""
    env: dict[VariableName, Argument] = {}
    """Environment variables for the trainer, `setup` and `after`. For secrets, use `pass_env`."""
    pass_env: list[VariableName] = []
    """Variables that the job takes from `converge`'s environment. Their values are never stored."""
    metrics: str | None = None
    """The file or folder, in the run's folder, that the trainer logs to. `command` requires it."""
    metrics_format: str | None = None
    """The format of `metrics`, as `--format` takes it, where its name and content leave it open."""
    metrics_patterns: list[Regex] = []
    """Regular expressions whose named groups read metrics from a text log. Never templates."""
    after_metrics: str | None = None
    """A file or folder, in the run's folder, where `after` writes metrics for the checks."""
    step_key: str | None = None
    """The field or column that holds the step, where the source leaves it open."""
    first_step: Count | None = None
    """The number of the trainer's first step, if it is not the stack's usual 0 or 1."""
    progress: str | None = None
    """The metric whose last step shows how far the run got."""
    final_steps: dict[str, Count] = {}
    """The last step of metrics that count steps in their own way, by the start of their names."""
    checkpoints: list[Argument] = []
    """Globs for the checkpoints in the run folder, in place of those that the stack knows."""
    keep_checkpoints: bool = False
    """Keep the checkpoints of a run that passed. They are deleted otherwise."""
    checks: list[RecipeCheck] = []
    """What must hold of the run's metrics. Each is a check's text, or a mapping with `check`."""
    log_checks: LogChecks = LogChecks()
    """What the output of the trainer, `setup` and `after` must and must not contain."""
    controls: Annotated[dict[str, Control], Field(max_length=MAX_CONTROLS)] = {}
    """Named runs with settings that must not change the result, for `matches_control`."""
    features: Annotated[dict[str, Feature], Field(max_length=MAX_FEATURES)] = {}
    """Named settings that must change training. `converge verify` runs each control under each."""
    compare: CompareSettings = CompareSettings()
    """How `converge compare` treats this recipe."""
    verify: VerifySettings = VerifySettings()
    """How `converge verify` treats this recipe."""
    hardware: HardwareClass | None = None
    """The class of hardware that it needs, such as `h100`. Each class has its own baseline."""
    baseline: BaselineSettings = BaselineSettings()
    """Where the healthy runs for baseline checks come from, and what is kept of them."""
    false_alarm: Annotated[float, Field(ge=1e-9, le=0.2)] | None = None
    """The chance that baseline checks turn a healthy run red. It overrides the suite's rate."""
    quarantine: Quarantine | None = None
    """Until a date, the recipe runs and keeps its status, but does not turn its suite red."""
    waive: Waivers = {}
    """Lint rules that the whole recipe may break, each with a reason."""

    def quarantine_in_force(self, today: date | None = None) -> Quarantine | None:
        return self.quarantine if self.quarantine and self.quarantine.in_force(today) else None

    def check_texts(self, advisory: bool) -> list[str]:
        return [entry.check for entry in self.checks if entry.advisory == advisory]

    @field_validator("baseline")
    @classmethod
    def _nights_differ(cls, baseline: BaselineSettings, info: ValidationInfo) -> BaselineSettings:
        if baseline.nights and info.data.get("seed") is not None:
            raise ValueError(
                "Nights at one fixed seed do not show how much healthy runs vary. Remove `seed`, "
                "or remove `nights` and use `converge baseline record`"
            )
        return baseline

    @field_validator("after_metrics")
    @classmethod
    def _inside_the_run(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None:
            return None
        path = PurePosixPath(name.removeprefix(f"{(info.context or {}).get('run_dir')}/"))
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise ValueError("Name a file or folder inside the run's own folder, such as eval.json")
        if str(path) in ("metrics.json", "verdict.json", "recipe.yaml"):
            raise ValueError(f"The harness writes {path} itself. Use another name")
        return str(path)

    @field_validator("pass_env")
    @classmethod
    def _not_set_too(cls, names: list[str], info: ValidationInfo) -> list[str]:
        for name in info.data.get("env", {}).keys() & names:
            raise ValueError(f"{name} is under `env` too. Remove one")
        return names

    @field_validator("name")
    @classmethod
    def _one_short_line(cls, name: str) -> str:
        if not (name.strip() and name.isprintable() and len(name) <= 200):
            raise ValueError("A name is one line of 1 to 200 characters")
        return name

    @field_validator("checkpoints")
    @classmethod
    def _within_the_run_folder(cls, globs: list[str]) -> list[str]:
        for glob in globs:
            parts = glob.removesuffix("/").split("/")
            if any(part in ("", ".", "..") or "**" in part for part in parts):
                raise ValueError(
                    f"{glob!r:.60} will not do. Give a path from the run folder, such as ckpt-*"
                )
        return globs

    @field_validator("controls", "features")
    @classmethod
    def _plain_names(cls, named: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        for name in named:
            if not re.fullmatch(NAME_PATTERN, name):
                rule = NAME_RULE.replace("control", str(info.field_name).removesuffix("s"))
                raise ValueError(f"{name!r:.60} will not do. {rule.removesuffix('.')}")
        return named

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell_line(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError("No shell runs this, so write it as a list: [python, train.py]")
        return command
