"""Each launch trains in a copy of its own of a prepared tree, and so owns whatever it writes."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from check_metrics.versioned import StoredFileError
from harness.execution.environments import bare_layer, layer_in
from harness.execution.ignored import Placed, place_ignored
from harness.files import read_stored, remove_folder, write_whole
from harness.launchers.overlay import Overlay, can_overlay
from harness.probe.converge_probe.files import KEEP_OUT_FILE
from harness.recipe.layers import shown
from harness.recipe.tree import TreeCopy
from harness.runs.environment import in_environment
from harness.runs.folder import RunFolderError
from harness.runs.packages import syncs_as_it_starts, trainer_python
from harness.runs.plan import RunPlan
from harness.runs.relocation import run_tree_of
from harness.runs.saved_files import FilesSeen, write_files_seen

_RECORD = "tree.json"
_MAX_OVERLAYS = 16
_LINKED_BYTES = 16 * 2**20  # A larger file that the set-up built is linked, and not copied.


class Filled(BaseModel):
    """What a tree held before its job started."""

    format_version: int = 1
    placed: Placed
    overlay: Overlay | None
    files: dict[str, tuple[int, int]]  # each one's size, and when it was last written


def fill(tree: TreeCopy, target: Path, may_overlay: bool) -> Filled:
    """Adds the ignored files to a copy of the tree, and prepares to see what its job does there."""
    overlay = Overlay([], str(target.parent / "overlay"), str(tree.home))

    def protect(path: Path) -> bool:
        if any(path.is_relative_to(folder) for folder in overlay.folders):
            return True
        folder = path if path.is_dir() else path.parent
        wider = overlay._replace(folders=[*overlay.folders, str(folder)])
        if may_overlay and len(wider.folders) <= _MAX_OVERLAYS and can_overlay(wider):
            overlay.folders.append(str(folder))
        return str(folder) in overlay.folders

    if not tree.part:
        protect(tree.source)  # for a trainer or a script that has the checkout's path written in it
    placed = place_ignored(tree, target, protect)
    files = {}
    for name, status in _files_in(target):
        # Linux notes the first read of a file whose time of access is older than its content.
        os.utime(f"{target}/{name}", ns=(0, status.st_mtime_ns))
        files[name] = status.st_size, status.st_mtime_ns
    return Filled(placed=placed, overlay=overlay if overlay.folders else None, files=files)


def files_read(filled: Filled, tree: TreeCopy, target: Path) -> list[str]:
    """The source files that any program has read since, where the file system notes that."""
    times = {name: status.st_atime_ns for name, status in _files_in(target)}
    source = [name for name in tree.files if filled.files.get(name, (0,))[0]]
    read = [name for name in source if times.get(name)]
    # `git status` and an upload read every file, which says nothing of what training needs.
    return [] if len(read) == len(source) else read


def files_written(filled: Filled, target: Path) -> dict[str, Path]:
    """By their names in the tree, those that were written through a link included."""
    written = {
        name: target / name
        for name, status in _files_in(target)
        if filled.files.get(name) != (status.st_size, status.st_mtime_ns)
    }
    for name, real in filled.placed.linked.items() if filled.overlay else ():
        assert filled.overlay is not None
        for folder in (one for one in filled.overlay.folders if Path(real).is_relative_to(one)):
            upper = filled.overlay.writes_to(folder) / Path(real).relative_to(folder)
            written |= {name: upper} if upper.is_file() else {}
            written |= {f"{name}/{inner}": upper / inner for inner, _ in _files_in(upper)}
    return written


def open_run_tree(plan: RunPlan, may_overlay: bool) -> Overlay | None:
    """Makes the run's tree, unless an earlier launch of the run has. Returns what to mount."""
    if (tree := plan.template.tree) is None:
        return None
    target = run_tree_of(tree, plan.run_dir)
    if filled := _filled(target):
        return filled.overlay
    try:
        remove_folder(target.parent)
        _copy_prepared(tree, target)
        filled = fill(tree, target, may_overlay)
        plan.job.cwd.mkdir(parents=True, exist_ok=True)
        if plan.observing:
            protected = filled.overlay.folders if filled.overlay else []
            inputs = [tree.source / name for name in tree.inputs]
            allowed = [tree.home, plan.run_dir, *protected, *inputs]
            paths = [tree.source, *allowed, *[tree.source] * bool(tree.part)]
            write_whole(plan.run_dir / KEEP_OUT_FILE, "".join(f"{path}/\n" for path in paths))
        write_whole(target.parent / _RECORD, filled.model_dump_json())
    except OSError as error:
        remove_folder(target.parent)
        raise RunFolderError(
            f"The run's copy of {shown(tree.source)} cannot be made: {error!s:.300}. "
            "Set CONVERGE_HOME to a disk with room."
        ) from None
    return filled.overlay


def in_own_layer(plan: RunPlan) -> RunPlan:
    """A side's job that may install packages does so in a layer, which goes when its tree does."""
    if (tree := plan.template.tree) is None:
        return plan
    shared = Path((os.environ | plan.job.env).get("UV_PROJECT_ENVIRONMENT", ""))
    if not (plan.recipe.setup or (shared.is_absolute() and syncs_as_it_starts(plan.job))):
        return plan
    python, folder = trainer_python(plan.job), run_tree_of(tree, plan.run_dir).with_name(".layer")
    if not folder.exists():
        bare_layer(python, folder)
    layer = layer_in(folder, python)
    # The recipe's own commands still name the user's interpreter.
    named = replace(layer, parent=tree.environment.parent) if tree.environment else layer
    template = replace(plan.template, tree=replace(tree, environment=named))
    return replace(plan, job=in_environment(plan.job, layer), template=template)


def close_run_tree(plan: RunPlan, sees_files: bool, ended_well: bool) -> None:
    """Once its job has ended for good. `sees_files` is false if the job ran on a copy elsewhere."""
    if (tree := plan.template.tree) is None or (plan.pauses and ended_well):
        return
    target = run_tree_of(tree, plan.run_dir)
    if plan.observing and (filled := _filled(target)):
        seen = FilesSeen(
            read=files_read(filled, tree, target) if sees_files else [],
            withheld=filled.placed.withheld,
        )
        write_files_seen(plan, seen, files_written(filled, target) if sees_files else None)
    remove_folder(target.parent)


def _filled(target: Path) -> Filled | None:
    try:
        return read_stored(target.parent / _RECORD, Filled, "Delete it.")
    except StoredFileError:
        return None


def _copy_prepared(tree: TreeCopy, target: Path) -> None:
    """What the set-up built is the side's own, so its environments and large files are linked."""
    folders = [""]
    for folder in folders:
        (target / folder).mkdir(parents=True)
        for entry in list(os.scandir(tree.copy / folder)):
            name, made = folder + entry.name, f"{target}/{folder}{entry.name}"
            is_built = name not in tree.files
            if entry.is_symlink():
                shutil.copy(entry.path, made, follow_symlinks=False)
            elif entry.is_dir() and not Path(entry.path, "pyvenv.cfg").exists():
                folders.append(f"{name}/")
            elif entry.is_dir() or (is_built and entry.stat().st_size > _LINKED_BYTES):
                Path(made).symlink_to(entry.path)
            else:
                shutil.copy2(entry.path, made)


def _files_in(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The plain files, but for git's own and those of environments."""
    folders = [""] if top.is_dir() else []
    for folder in folders:
        entries = list(os.scandir(f"{top}/{folder}"))
        for entry in () if any(entry.name == "pyvenv.cfg" for entry in entries) else entries:
            if entry.is_file(follow_symlinks=False):
                yield folder + entry.name, entry.stat()
            elif entry.is_dir(follow_symlinks=False) and entry.name not in (".git", "__pycache__"):
                folders.append(f"{folder}{entry.name}/")
