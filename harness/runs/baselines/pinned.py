"""Pinned baselines: one file for each recipe and hardware class, in `recipes/baselines/`."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from check_metrics import ConvergeError, History
from check_metrics.baseline import MIN_RUNS
from check_metrics.baseline.file import BlockSummary, Move, baseline_text, read_baseline_file
from check_metrics.controls import without_controls
from check_metrics.language.nodes import EveryMetricCheck
from check_metrics.names import headline_metrics, is_checksum
from harness.errors import first_fault
from harness.files import write_whole
from harness.recipe.discovery import BASELINES_FOLDER
from harness.recipe.identity import training_of
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.runs.baselines.accepted import baselines_file
from harness.runs.plan import RunPlan
from harness.secrets import mask, mask_data

# Up to this many points in all, a file keeps every metric whole. Past it, those that are asked for.
SMALL_ENOUGH_POINTS = 5000
MAX_OTHER_MOVES = 8
NO_HARDWARE = "No hardware class is declared. Set `hardware:` in the recipe or in converge.yaml."


class BaselineError(ConvergeError):
    """A baseline cannot be made, or read."""


class Level(BaseModel):
    """A metric's mean over the last tenth of a run: its average and deviation between runs."""

    mean: float
    spread: float


class Revision(BaseModel):
    recorded: date
    reason: str
    commit: str | None
    seeds: list[int | None]
    levels: dict[str, Level]
    moves: list[Move] = []  # from the revision before


class About(BaseModel):
    recipe: str
    hardware: str
    training: dict[str, Any]
    revisions: list[Revision] = Field(min_length=1)  # oldest first; the runs are the last one's


@dataclass(frozen=True)
class Pinned:
    path: Path
    about: About
    runs: list[History]
    summary: BlockSummary | None  # None in an early file, which has only whole curves


def hardware_of(plan: RunPlan, project: Project) -> str | None:
    return plan.recipe.hardware or project.site.hardware or (None if plan.job.gpus else "cpu")


def pinned_path(plan: RunPlan, project: Project) -> Path | None:
    """The project's own baseline for this recipe, or else the one that came with the recipe."""
    own = _own_path(plan, project)
    folders = [own.parent]
    if plan.template.path.is_relative_to(project.catalog.folder):
        folders.append(project.catalog.folder / BASELINES_FOLDER)
    return next((found for folder in folders if (found := folder / own.name).exists()), None)


def find_pinned(plan: RunPlan, project: Project) -> Pinned | None:
    path = pinned_path(plan, project)
    if path is None:
        return None
    content = read_baseline_file(path)
    return Pinned(path, about_of(path, content.about), content.runs, content.summary)


def about_of(path: Path, document: dict[str, Any]) -> About:
    try:
        return About.model_validate(document)
    except ValidationError as error:
        raise BaselineError(f"{shown(path)}: {first_fault(About, error.errors())}") from None


def require_reason(plan: RunPlan, project: Project, reason: str | None) -> Pinned | None:
    """The baseline that a new one would follow. Replacing the project's own takes a reason."""
    earlier = find_pinned(plan, project)
    if earlier and earlier.path == _own_path(plan, project) and not (reason or "").strip():
        raise BaselineError(
            f"{shown(earlier.path)} exists. To replace it, say why with --reason: "
            "the reason is kept in the file, for whoever reviews the change."
        )
    return earlier


def pin(
    plan: RunPlan,
    project: Project,
    runs: Sequence[History],
    seeds: Sequence[int | None],
    commit: str | None,
    reason: str | None,
) -> Pinned:
    # They import numpy.
    from check_metrics.baseline.blocks import summary_to_store
    from check_metrics.baseline.moves import moves_of

    earlier, main = require_reason(plan, project, reason), main_metrics(plan, runs)
    moves = []
    if earlier and len(earlier.runs) >= MIN_RUNS:
        moves = moves_of(runs, (earlier.runs, earlier.summary), plan.checks, plan.schedule, main)
    revision = Revision(
        recorded=datetime.now(UTC).date(),
        reason=mask(reason) if reason else "The project's first baseline.",
        commit=commit,
        seeds=list(seeds),
        levels={m: level for m in main if (level := level_of(m, runs))},
        moves=moves[: len(main) + MAX_OTHER_MOVES],
    )
    about = About(
        recipe=plan.recipe.name,
        hardware=hardware_of(plan, project) or "",
        training=mask_data(training_of(plan.template.outline)),
        revisions=[*(earlier.about.revisions if earlier else []), revision],
    )
    path = _own_path(plan, project)
    metrics = _metrics_to_keep(plan, runs)
    if not metrics:
        raise BaselineError(
            "These runs share no metric that has steps, so there is nothing to pin."
        )
    summary = summary_to_store(runs, whole=metrics)
    try:
        write_whole(
            path,
            baseline_text(
                about.model_dump(mode="json", exclude_defaults=True), runs, metrics, summary
            ),
        )
    except OSError as error:
        raise BaselineError(f"{shown(path)} cannot be written: {error.strerror}.") from None
    return Pinned(path, about, read_baseline_file(path).runs, summary)


def main_metrics(plan: RunPlan, runs: Sequence[History]) -> list[str]:
    """Those that checks name, and the ones that `matches_baseline(data)` shows."""
    takes_all = any(isinstance(node, EveryMetricCheck) for node in plan.checks)
    headlines = headline_metrics(without_controls(runs[0])) if takes_all else []
    return list(dict.fromkeys([*plan.checked_metrics, *headlines]))


def level_of(metric: str, runs: Sequence[History]) -> Level | None:
    from check_metrics.statistics.spread import spread_between

    late = []
    for run in runs:
        if not isinstance(series := run.get(metric), dict) or not series:
            return None
        values = list(series.values())
        late.append(statistics.mean(values[int(len(values) * 0.9) :]))
    if not all(map(math.isfinite, late)):
        return None
    mean, spread = (float(f"{x:.4g}") for x in (statistics.mean(late), spread_between(late)))
    return Level(mean=mean, spread=spread)


def _own_path(plan: RunPlan, project: Project) -> Path:
    hardware = hardware_of(plan, project)
    if hardware is None:
        raise BaselineError(NO_HARDWARE)
    return baselines_file(plan.template, project, hardware)


def _metrics_to_keep(plan: RunPlan, runs: Sequence[History]) -> list[str]:
    points = {}
    for metric in sorted(without_controls(runs[0])):
        curves = [series for run in runs if isinstance(series := run.get(metric), dict) and series]
        if len(curves) == len(runs) and not is_checksum(metric):
            points[metric] = sum(map(len, curves))
    if sum(points.values()) <= SMALL_ENOUGH_POINTS:
        return list(points)
    asked = main_metrics(plan, runs)
    globs = plan.recipe.baseline.keep
    wanted = [m for m in points if m in asked or any(fnmatchcase(m, glob) for glob in globs)]
    # The file's runs are counted by their curves, so it needs one.
    return wanted or [min(points, key=points.__getitem__)]
