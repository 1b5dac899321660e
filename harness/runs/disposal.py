"""Deletes the checkpoints of a run that passed, which nobody will need to look into."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.runs.plan import RunPlan


def discard_checkpoints(plan: RunPlan) -> list[str]:
    """Call it once the run and its controls have ended. Returns what could not be deleted."""
    if plan.recipe.keep_checkpoints:
        return []
    problems = []
    for leg in (plan, *(last for *_, last in plan.controls.values())):
        for path in list(_disposable(leg)):
            try:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            except OSError as error:
                problems.append(f"The checkpoint {path} could not be deleted: {error.strerror}.")
    return problems


def _disposable(plan: RunPlan) -> Iterator[Path]:
    folder = plan.run_dir.resolve()
    for pattern in plan.recipe.checkpoints or plan.invocation.checkpoints:
        for path in folder.glob(pattern):
            # A link may lead to weights that other runs share.
            is_own = path.parent.resolve().is_relative_to(folder)
            if is_own and not _holds_evidence(path, plan):
                yield path


def _holds_evidence(path: Path, plan: RunPlan) -> bool:
    folder = plan.run_dir.resolve()
    if path.parent == folder and (path.suffix in (".json", ".log") or path.name in plan.job.files):
        return True
    return plan.metrics_path.is_relative_to(path) or path.name.startswith(".")
