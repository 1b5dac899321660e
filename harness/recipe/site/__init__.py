"""The site's settings: what depends on where recipes run, and so stays out of them."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from harness import yaml_files
from harness.durations import Duration
from harness.errors import BadValue, ConfigError, first_fault
from harness.recipe.discovery import site_file_in
from harness.recipe.layers import shown
from harness.recipe.model import Count, HardwareClass, Settings
from harness.recipe.site.clusters import RaySettings, SlurmSettings
from harness.recipe.site.notify import NotifySettings
from harness.recipe.site.runners import DEFAULT_RUNNERS, BotSettings, CiRunner

_DAYS = {"day": 1, "night": 1, "week": 7, "month": 30, "quarter": 91, "year": 365}


def _per_day(value: object) -> float:
    rate = re.fullmatch(rf"(\d+(?:\.\d+)?)\s*(?:/|a|per)\s*({'|'.join(_DAYS)})", str(value).lower())
    if rate is None or not float(rate[1]):
        raise ValueError(f"{value!r} is no rate above zero. Write it like 1/month or 2/week")
    return float(rate[1]) / _DAYS[rate[2]]


PerDay = Annotated[float, BeforeValidator(_per_day, json_schema_input_type=str)]


class SuiteSettings(Settings):
    false_reds: PerDay | None = None
    """How often baseline checks may turn this suite red for no reason, such as `1/month`."""
    runs: PerDay = Field(default="1/day", validate_default=True)
    """How often the suite runs, such as `2/week`. It turns `false_reds` into a rate for one run."""
    gpu_hours: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The most GPU-hours that one run of the whole suite may use, reruns included."""


class Site(Settings):
    """What depends on where recipes run: the launcher, the store, runners and budgets."""

    launcher: str = "local"
    """Where runs start: `local`, `slurm`, `ray`, or another installed launcher."""
    hardware: HardwareClass | None = None
    """The class of this site's hardware, such as `h100`, for recipes that name none."""
    store: str | None = None
    """The store's SQLite file or database URL. It defaults to `store.sqlite` in `.converge`."""
    max_reruns: Count = 20
    """The most further seeds that one call may run, over all its recipes, to settle suspects."""
    max_retries: Count = 2
    """How often a run is launched again when the cluster loses it."""
    poll: Duration = 10.0
    """How long to wait between two requests for the state of a cluster's jobs, in seconds."""
    untested_paths: list[str] = []
    """Globs of files that `compare` lets change without running, as it does docs and tests."""
    slurm: SlurmSettings = SlurmSettings()
    """Settings of the `slurm` launcher."""
    ray: RaySettings = RaySettings()
    """Settings of the `ray` launcher."""
    suites: dict[str, SuiteSettings] = {}
    """Budgets of GPU-hours and of false alarms, by the name of the suite."""
    runners: list[CiRunner] = DEFAULT_RUNNERS
    """The CI runners that the nightly can use. Each recipe gets the smallest that fits."""
    bot: BotSettings = BotSettings()
    """Settings of the pull request bot."""
    notify: NotifySettings = NotifySettings()
    """How the owners of a recipe are told that it turned red."""


def read_site(project: Path) -> Site:
    named = os.environ.get("CONVERGE_CONFIG")
    path = project / named if named else site_file_in(project, Site.model_fields)
    if path is None:
        return Site()
    try:
        return Site.model_validate(yaml_files.read_mapping(path, may_be_empty=True))
    except ValidationError as error:
        raise ConfigError(f"{shown(path)}: {first_fault(Site, error.errors())}") from None
    except BadValue as fault:
        raise ConfigError(f"{shown(path)}: {fault}") from None
