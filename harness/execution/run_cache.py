"""The one cache of finished runs. A run is found by all that made it.

This is also how an interrupted call resumes. It plans its runs again, finds the finished ones here,
and gets those that are still on a cluster from the journal.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from check_metrics import ConvergeError, History
from harness.execution.ignored import signature_of_ignored
from harness.execution.trial import Outcome
from harness.files import read_stored, remove_folder, write_whole
from harness.judge.verdicts import counts
from harness.launchers import endings
from harness.launchers.base import Launcher
from harness.launchers.local import LocalLauncher
from harness.launchers.locks import try_lock
from harness.launchers.node.hardware import models_in_use
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.layers import shown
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
    reruns: list[str] = []  # the folders of the runs that were judged with it
    inputs: dict[str, tuple[int, int] | None]  # each file's size and time, or None if it is absent


class RunCache:
    """It only points at run folders, so pruning one simply means that it is run again.

    An audit or a bisection names a `series`, which keeps its runs apart from all others. Its calls
    then count as one, until `clear` starts it again.
    """

    def __init__(self, project: Project, launcher: Launcher, series: str = "") -> None:
        self.series = series
        self._folder, site = project.home / FOLDER / series, project.site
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
        # A stack's scripts change with our releases. Its other files follow from the recipe.
        files = plan.invocation.files
        own = files.keys() - probe_files().keys()  # The probe's are in `_place` already.
        scripts = {name: files[name] for name in sorted(own) if name.endswith(".py")}
        return fingerprint(
            {
                "code": [tree.key, tree.shares_builds, tree.shares_environments],
                "environment": [str(tree.environment and tree.environment.python), tree.container],
                "data": [self._data[data], tree.inputs],
                "recipe": [outline.name, training_of(outline), outline.check_texts(False)],
                "reading": [outline.metrics_format, outline.final_steps, outline.progress],
                "run": [plan.seed if plan.seed_was_given else None, repr(plan.observing)],
                "device": [outline.hardware, self._is_local and models_in_use(plan.job.gpus > 0)],
                "place": [self._place, scripts],
                **more,
            }
        )

    def find(self, key: str) -> tuple[RunRecord, History] | None:
        outcome = _outcome_at(self._folder / f"{key}.json")
        return (outcome.record, outcome.histories[0]) if outcome else None

    def outcomes(self, key: str) -> list[Outcome]:
        """All that `add_outcome` was given under this key, oldest first."""
        found = filter(None, map(_outcome_at, self._folder.glob(f"{key}/*.json")))
        return sorted(found, key=lambda outcome: outcome.record.started)

    def add(self, key: str, plan: RunPlan, record: RunRecord, inputs: Iterable[str] = ()) -> None:
        """`inputs` are the files outside its tree that the run read. A change to one is a miss."""
        self.made.add(key)
        self._write(key, [record], [*inputs, *_package_folders(plan)])

    def add_outcome(self, key: str, plan: RunPlan, outcome: Outcome) -> None:
        """For a plan with a fresh seed, of which one key may have many runs."""
        if all(map(would_end_alike, outcome.records)):
            self._write(f"{key}/{plan.id}", outcome.records, _package_folders(plan))

    @property
    def is_empty(self) -> bool:
        return not any(self._folder.rglob("*.json"))

    def clear(self) -> None:
        remove_folder(self._folder)

    @contextlib.contextmanager
    def held(self, what: str) -> Iterator[None]:
        """Keeps a second call out of the series, which the message calls `what`."""
        lock = Path(f"{self._folder}.lock")
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            descriptor = try_lock(lock)
        except OSError as error:
            raise ConvergeError(
                f"{shown(lock)} cannot be written or locked: {error.strerror}. Set CONVERGE_HOME "
                "to a folder that you can write to, on a file system that supports flock."
            ) from None
        if descriptor is None:
            raise ConvergeError(
                f"Another call is running this {what}, and holds {shown(lock)}. "
                "Wait for it, or set CONVERGE_HOME to another folder."
            )
        try:
            yield
        finally:
            os.close(descriptor)

    def _write(self, name: str, records: Iterable[RunRecord], inputs: Iterable[str]) -> None:
        first, *reruns = (record.run_dir for record in records)
        entry = _Entry(run_dir=first, reruns=reruns, inputs=_signatures(inputs))
        with contextlib.suppress(OSError):  # It would only have saved time.
            write_whole(self._folder / f"{name}.json", entry.model_dump_json())


def would_end_alike(record: RunRecord) -> bool:
    """Whether its own code ended it. What kills a call may kill its runs a moment sooner."""
    return counts(record) and record.cause not in (endings.KILLED, *endings.INFRASTRUCTURE)


def _outcome_at(path: Path) -> Outcome | None:
    with contextlib.suppress(ConvergeError):
        entry = read_stored(path, _Entry, "Delete it.")
        if entry.inputs == _signatures(entry.inputs):
            runs = [read_folder(Path(folder)) for folder in (entry.run_dir, *entry.reruns)]
            records, histories = zip(*runs, strict=True)
            return Outcome(records, histories)
    return None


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
