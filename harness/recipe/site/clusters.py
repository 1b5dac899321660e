"""The launchers' blocks in the site's settings."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from harness.durations import Duration
from harness.recipe.model import Argument, Count, Settings

MAX_WAIT_SECONDS = 12 * 3600.0
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
VARIABLE_IN_HEADER = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
_SECRET_HEADER = re.compile("authorization|cookie|token|secret|password|key|jwt", re.IGNORECASE)


def _slurm_name(name: str) -> str:
    if not re.fullmatch(r"[\w.,:@+-]+", name, re.ASCII):
        raise ValueError(f"{name!r:.60} is no Slurm name. Use letters, digits and . , : @ + - _")
    return name


def _slurm_size(size: str) -> str:
    found = re.fullmatch(r"0|(\d+) ?([KMGT])(?:I?B)?", size.upper())
    if found is None:
        raise ValueError(f"Write {size!r:.60} as a whole number with a unit, such as 64G")
    return f"{found[1]}{found[2]}" if found[1] and int(found[1]) else "0"


SlurmName = Annotated[Argument, AfterValidator(_slurm_name)]
SlurmSize = Annotated[Argument, AfterValidator(_slurm_size)]


class SlurmSettings(Settings):
    """How the slurm launcher submits its jobs."""

    account: SlurmName | None = None
    """The account that jobs are charged to, as in sbatch."""
    partition: SlurmName | None = None
    """The partition, or several with commas, as in sbatch."""
    container: Argument | None = None
    """An image for Pyxis to run the trainer in."""
    mounts: list[Argument] = []
    """More mounts for the container, such as /data:/data."""
    options: list[Argument] = []
    """More options for sbatch, one word each, such as --qos=high."""
    template: Argument | None = None
    """Your own sbatch template, as a path from the project's root."""
    python: Argument | None = None
    """The interpreter on the nodes. By default python3 in a container, else the harness's own."""
    cpus_per_gpu: Count | None = None
    """CPUs for each GPU. By default a job gets its share of the node; 0 leaves it to Slurm."""
    memory_per_gpu: SlurmSize | None = None
    """Memory for each GPU, such as 96G. By default a job gets its share; 0 leaves it to Slurm."""
    cpus: Count | None = None
    """CPUs on each node of a job without GPUs."""
    memory: SlurmSize | None = None
    """Memory on each node of a job without GPUs, such as 16G."""
    max_wait: Duration = MAX_WAIT_SECONDS
    """How long a job may be queued, while no other job of the call runs, before it is given up."""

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
    """How the ray launcher reaches its cluster."""

    address: str | None = None
    """The dashboard, such as http://head:8265. By default RAY_API_SERVER_ADDRESS or RAY_ADDRESS."""
    shared: bool = False
    """Whether the cluster sees the checkout and the runs at the same paths."""
    scratch: Annotated[Argument, Field(pattern="^/")] = "/tmp/converge"
    """Where run folders go on the cluster, unless they are shared."""
    gpus: Count | None = None
    """The most GPUs that one call uses at once. Set it on a cluster that grows on demand."""
    headers: dict[str, Argument] = {}
    """HTTP headers for a proxy. ${NAME} in a value is read from the environment."""
    max_wait: Duration = MAX_WAIT_SECONDS
    """How long a job may be queued, while no other job of the call runs, before it is given up."""

    @field_validator("headers")
    @classmethod
    def _no_secrets(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name):
                raise ValueError("Write each header as a name and a value, as in {X-Team: rl}")
            if _SECRET_HEADER.search(name) and not VARIABLE_IN_HEADER.search(value):
                raise ValueError(
                    f"The value of {name} is a secret. Put it in an environment variable, and "
                    "name that here, as in 'Bearer ${PROXY_TOKEN}'"
                )
        return headers

    @field_validator("address")
    @classmethod
    def _the_dashboard(cls, address: str | None) -> str | None:
        if address is not None and not is_dashboard_address(address):
            raise ValueError("Give the address of Ray's dashboard, such as http://head:8265")
        return address


def is_dashboard_address(address: str) -> bool:
    return bool(re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[!-~]*)?", address))
