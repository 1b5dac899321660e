"""The launchers' blocks in the site's settings."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from harness.recipe.model import Argument, Count, Settings


def _slurm_name(name: str) -> str:
    if not re.fullmatch(r"[\w.,:@+-]+", name, re.ASCII):
        raise ValueError(f"{name!r:.60} is no Slurm name. Use letters, digits and . , : @ + - _")
    return name


SlurmName = Annotated[Argument, AfterValidator(_slurm_name)]


class SlurmSettings(Settings):
    account: SlurmName | None = None
    partition: SlurmName | None = None
    container: Argument | None = None  # an image, for Pyxis
    mounts: list[Argument] = []
    options: list[Argument] = []  # for sbatch
    template: Argument | None = None

    @field_validator("options")
    @classmethod
    def _one_word_each(cls, options: list[str]) -> list[str]:
        for option in options:
            name = option.partition("=")[0]
            if not re.fullmatch(r"--[a-z-]+", name):
                raise ValueError(f"Write {option!r:.60} as one long option, such as --qos=high")
            if name in ("--cluster", "--clusters"):
                raise ValueError("squeue must look there too, so set SLURM_CLUSTERS instead")
            if name in ("--array", "--wait", "--wrap", "--test-only"):
                raise ValueError(f"Remove {name}: the harness could not follow such a job")
        return options


class RaySettings(Settings):
    address: str | None = None
    shared: bool = False  # the cluster sees the checkout and the runs at the same paths
    scratch: Annotated[Argument, Field(pattern="^/")] = "/tmp/converge"
    gpus: Count | None = None  # the most to use at once

    @field_validator("address")
    @classmethod
    def _the_dashboard(cls, address: str | None) -> str | None:
        if address is not None and not is_dashboard_address(address):
            raise ValueError("Give the address of Ray's dashboard, such as http://head:8265")
        return address


def is_dashboard_address(address: str) -> bool:
    return bool(re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[!-~]*)?", address))
