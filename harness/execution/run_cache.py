"""The one cache of finished runs. A run is found by all that made it."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from check_metrics import ConvergeError, History
from harness.execution.ignored import signature_of_ignored
from harness.files import read_stored, write_whole
from harness.launchers.base import Launcher
from harness.launchers.local import LocalLauncher
from harness.launchers.node.hardware import models_in_use
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.project import Project
from harness.runs.folder import read_folder
from harness.runs.plan import RunPlan
from harness.runs.probing import probe_files
from harness.runs.record import RunRecord

FOLDER = "cache-index"
# Any other variable may steer the trainer. These differ between terminals, or between CI jobs.
_BESIDE_THE_POINT = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|STY|CUDA_VISIBLE_DEVICES|CONVERGE_NIGHT"
    r"|(TERM|TMUX|SSH|XDG|DBUS|VSCODE|GITHUB|RUNNER|ACTIONS|CI|BUILDKITE|SLURM|PYTEST)(_.*)?"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|HOSTNAME"
)


class _Entry(BaseModel):
    format_version: int = 1
    run_dir: str
    inputs: dict[str, tuple[int, int] | None]  # each file's size and time, or None if it is absent


class RunCache:
    """It only points at run folders, so pruning one simply means that it is run again."""

    def __init__(self, project: Project, launcher: Launcher) -> None:
        self._folder, site = project.home / FOLDER, project.site
        self._is_local = isinstance(launcher, LocalLauncher)
        self._place = {
            "site": site.model_dump(mode="json", include={"hardware", "slurm", "ray"}),
            "launcher": type(launcher).__name__,
            "python": sys.executable,
            "env": {k: v for k, v in os.environ.items() if not _BESIDE_THE_POINT.fullmatch(k)},
            "probe": fingerprint(probe_files()),
        }
        self._data: dict[tuple[Path, tuple[str, ...]], str] = {}
        self.made: set[str] = set()  # the keys of the runs that this call has added

    def key_of(self, plan: RunPlan, **more: object) -> str:
        """For a plan that trains in a copy. `more` tells apart runs that are otherwise the same."""
        tree, outline = plan.template.tree, plan.template.outline
        assert tree is not None
        if (data := (tree.source, tree.ignored)) not in self._data:
            self._data[data] = signature_of_ignored(tree)
        return fingerprint(
            {
                "code": [tree.key, tree.shares_builds, tree.shares_environments],
                "environment": str(tree.environment and tree.environment.python),
                "data": [self._data[data], outline.compare.inputs],
                "recipe": [outline.name, training_of(outline), outline.check_texts(False)],
                "reading": [outline.metrics_format, outline.final_steps, outline.progress],
                "run": [plan.seed, repr(plan.observing)],
                "device": [outline.hardware, self._is_local and models_in_use(plan.job.gpus > 0)],
                "place": self._place,
                **more,
            }
        )

    def find(self, key: str) -> tuple[RunRecord, History] | None:
        with contextlib.suppress(ConvergeError):
            entry = read_stored(self._folder / f"{key}.json", _Entry, "Delete it.")
            if entry.inputs == _signatures(entry.inputs):
                return read_folder(Path(entry.run_dir))
        return None

    def add(self, key: str, plan: RunPlan, record: RunRecord, inputs: Iterable[str] = ()) -> None:
        """`inputs` are the files outside its tree that the run read. A change to one is a miss."""
        watched = _signatures([*inputs, *_package_folders(plan)])
        self.made.add(key)
        with contextlib.suppress(OSError):  # It would only have saved time.
            entry = _Entry(run_dir=record.run_dir, inputs=watched)
            write_whole(self._folder / f"{key}.json", entry.model_dump_json())


def _package_folders(plan: RunPlan) -> list[str]:
    """Installing or removing a package changes the time of its folder."""
    program = shutil.which(plan.job.command[0], path=plan.job.env.get("PATH")) or sys.executable
    return [str(site) for site in Path(program).parent.parent.glob("lib/python*/*-packages")]


def _signatures(paths: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    signatures: dict[str, tuple[int, int] | None] = dict.fromkeys(paths)
    for path in signatures:
        with contextlib.suppress(OSError):
            status = Path(path).stat()
            signatures[path] = status.st_size, status.st_mtime_ns
    return signatures
