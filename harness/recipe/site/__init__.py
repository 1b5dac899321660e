"""The site's settings: what depends on where recipes run, and so stays out of them."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError

from harness import yaml_files
from harness.durations import Duration
from harness.errors import BadValue, ConfigError, first_fault
from harness.recipe.discovery import SITE_FILE as SITE_FILE
from harness.recipe.discovery import site_file_in
from harness.recipe.layers import shown
from harness.recipe.model import Count, HardwareClass, Settings
from harness.recipe.site.clusters import RaySettings, SlurmSettings
from harness.recipe.site.notify import NotifySettings
from harness.recipe.site.runners import DEFAULT_RUNNERS, CiRunner

_DAYS = {"day": 1, "night": 1, "week": 7, "month": 30, "quarter": 91, "year": 365}


def _per_day(value: object) -> float:
    rate = re.fullmatch(rf"(\d+(?:\.\d+)?)\s*(?:/|a|per)\s*({'|'.join(_DAYS)})", str(value).lower())
    if rate is None or not float(rate[1]):
        raise ValueError(f"{value!r} is no rate above zero. Write it like 1/month or 2/week")
    return float(rate[1]) / _DAYS[rate[2]]


PerDay = Annotated[float, BeforeValidator(_per_day)]


class SuiteSettings(Settings):
    false_reds: PerDay | None = None
    runs: PerDay = 1.0
    gpu_hours: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # for one call


class Site(Settings):
    launcher: str = "local"
    hardware: HardwareClass | None = None
    store: str | None = None
    max_reruns: Count = 20  # for one call, over all its recipes
    max_retries: Count = 2  # for one run that the cluster loses
    poll: Duration = 10.0  # between two looks at a cluster
    slurm: SlurmSettings = SlurmSettings()
    ray: RaySettings = RaySettings()
    suites: dict[str, SuiteSettings] = {}
    runners: list[CiRunner] = DEFAULT_RUNNERS
    notify: NotifySettings = NotifySettings()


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
