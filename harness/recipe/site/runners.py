"""The CI runners that a site has, and what the bot may run on them."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from harness.recipe.model import Argument, Count, HardwareClass, Resources, Settings

_HOSTED_LABEL = re.compile(r"(ubuntu|windows|macos)-(latest|[\d.]+)(-arm|-x?large|-intel)?")


class CiRunner(Settings):
    """`gpus` and `nodes` are the most that a job there can have, through the site's launcher."""

    label: Annotated[Argument, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]
    """The runner's label, as a GitHub workflow's `runs-on` takes it."""
    gpus: Count = 0
    """The most GPUs that a job on this runner can have on each node."""
    nodes: Annotated[Count, Field(ge=1)] = 1
    """The most nodes that a job on this runner can have, through the site's launcher."""
    hardware: HardwareClass | None = None
    """The class of its hardware. Without one, it takes recipes of any class."""
    launcher: str | None = None
    """Where its runs start. By default `local` on GitHub's own CPU runners, and else the site's."""
    hosted: bool | None = None
    """Whether GitHub hosts it, and so stops a job after 6 hours. By default, its label says."""
    count: Annotated[Count, Field(ge=1)] | None = None
    """How many runners have this label. With it, no job is planned that would wait a day."""
    folder: Annotated[Argument, Field(pattern=r"^/[^\n*?!\[\]]+$")] | None = None
    """A folder that compute nodes share with it, for the checkout, packages and results."""
    python: Annotated[Argument, Field(pattern=r"^[^\n]+$")] | None = None
    """A Python 3.11 or later that is installed on it, to use in place of `actions/setup-python`."""

    @property
    def is_hosted(self) -> bool:
        return bool(_HOSTED_LABEL.fullmatch(self.label)) if self.hosted is None else self.hosted

    def launcher_on(self, site_launcher: str) -> str:
        alone = self.is_hosted and not self.gpus and self.nodes == 1
        return self.launcher or ("local" if alone else site_launcher)


class BotSettings(Settings):
    forks: bool = False
    """Let someone with write permission test a fork's pull request, at a commit that they name."""
    compare_suite: str = "smoke"
    """The suite that `/compare` runs when a comment names nothing."""


DEFAULT_RUNNERS = [CiRunner(label="ubuntu-latest")]
# It is given every recipe, and its launcher says which of them it cannot run.
THIS_MACHINE = CiRunner.model_construct(
    label="here", gpus=sys.maxsize, nodes=sys.maxsize, hosted=False, count=1
)


def runner_for(
    needs: Resources, hardware: str | None, runners: Sequence[CiRunner]
) -> CiRunner | None:
    """The smallest runner that fits."""
    fitting = (
        runner
        for runner in runners
        if runner.gpus >= needs.gpus
        and runner.nodes >= needs.nodes
        and (runner.hardware in (None, hardware) or hardware in (None, "cpu"))
    )
    return min(fitting, key=lambda r: (r.nodes * r.gpus, r.hardware != hardware), default=None)
