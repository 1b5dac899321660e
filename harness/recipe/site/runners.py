"""The CI runners that a site has."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from harness.recipe.model import Argument, Count, HardwareClass, Resources, Settings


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


DEFAULT_RUNNERS = [CiRunner(label="ubuntu-latest")]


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
