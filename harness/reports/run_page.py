"""A verdict's page: its attempts, a plot for each check, and what changed since it was green."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from harness.reports import wording
from harness.reports.changes import bisect_command, reproduce_command
from harness.reports.comparison_page import write_comparison_page
from harness.reports.output import Output
from harness.reports.render import as_script, render
from harness.reports.verification_page import write_verification_page
from harness.runs.changes import changed_packages
from harness.runs.curves.figures import Figure, figure_of
from harness.runs.curves.sketch import Band, Sketch, reward_pairs
from harness.runs.record import RunRecord

_WEB_ADDRESS = re.compile(r"https?://\S+")
_LINK_NAMES = {"wandb": "W&B"}
_FAILED_FIRST = {"fail": 0, "suspect": 1, "incomplete": 2, "pass": 3}


@dataclass(frozen=True)
class Place:
    """Where a verdict stands among the others."""

    parent_name: str
    parent_page: str
    green: RunRecord | None
    green_has_page: bool
    older: str | None = None
    newer: str | None = None
    distrusted: str | None = None


def write_run_page(output: Output, attempts: Sequence[RunRecord], place: Place) -> None:
    record, green = attempts[0], place.green
    sketch = record.sketch
    checks = sorted(record.checks, key=lambda check: (check.advisory, _FAILED_FIRST[check.status]))
    figures = [figure_of(check, sketch) for check in checks]
    drawn = {metric for figure in figures if figure for metric in figure.metrics}
    rewards = [Figure([*pair], []) for pair in reward_pairs(sketch.curves) if pair[1] not in drawn]
    data = {
        "attempts": [attempt.sketch.curves for attempt in attempts],
        "green": green.sketch.curves if green and record.status != "pass" else {},
        "finalSteps": sketch.final_steps,
        "figures": [*figures, *rewards],
    }
    page = render(
        "run.html",
        record=record,
        attempts=attempts,
        place=place,
        checks=list(zip(checks, figures, strict=True)),
        rewards=rewards,
        wording=wording,
        reproduce_command=reproduce_command,
        packages=changed_packages(green.packages, record.packages) if green else [],
        bisect=bisect_command(green, record) if green and record.status == "fail" else None,
        links=[
            (attempt.attempt, _LINK_NAMES.get(name, name), address)
            for attempt in attempts
            for name, address in attempt.links.items()
            if _WEB_ADDRESS.fullmatch(address)
        ],
        bands=_write_bands(output, sketch),
        data=data,
    )
    output.write(f"runs/{record.id}.html", page)
    if record.comparison is not None:
        write_comparison_page(output, record)
    if record.verification is not None:
        write_verification_page(output, record)


def _write_bands(output: Output, sketch: Sketch) -> str | None:
    """Runs that were judged against one baseline share one file."""
    if not sketch.bands:
        return None
    name, script = _bands_file(tuple(sketch.bands.items()))
    output.write(name, script)
    return name


@lru_cache(maxsize=1)
def _bands_file(bands: tuple[tuple[str, Band], ...]) -> tuple[str, str]:
    script = f"window.BANDS = {as_script(bands)};\n"
    return f"bands/{hashlib.sha256(script.encode()).hexdigest()[:32]}.js", script
