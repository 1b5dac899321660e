"""Reads runs that an experiment tracker keeps: `wandb://...` and `mlflow://...`.

A service's client is imported only when one of its addresses is read.
"""

import re
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.runs import MAX_NAMED, listed

if TYPE_CHECKING:
    from check_metrics.readers.services.tracked import TrackedRun

# pathlib turns the two slashes into one.
_ADDRESS = re.compile(r"(wandb|mlflow):/+(.*)", re.IGNORECASE | re.DOTALL)


def is_address(source: str) -> bool:
    return bool(_ADDRESS.fullmatch(source))


def runs_at(address: str) -> Iterator["TrackedRun"]:
    """The run at this address, or those of this project or experiment, newest first."""
    found = _ADDRESS.fullmatch(address)
    assert found is not None
    service = found[1].lower()
    # A folder of logs named `wandb` is found too, as a package with no origin.
    if (spec := find_spec(service)) is None or spec.origin is None:
        raise SourceError(
            f"Reading {service}:// takes its client. Install convergence-harness[{service}]."
        )
    runs: Iterator[TrackedRun] = import_module(f"{__name__}.{service}_service").runs_at(
        found[2].strip().strip("/")
    )
    return runs


def read_address(address: str, step_key: str | None) -> Recorder:
    match list(islice(runs_at(address), MAX_NAMED + 1)):
        case [run]:
            return run.record(step_key)
        case []:
            raise SourceError(f"{address} holds no run.")
        case runs:
            names = listed([run.name for run in runs])
            raise SourceError(
                f"{address} holds several runs: {names}. "
                f"Name the one to read, as in {runs[0].address}."
            )
