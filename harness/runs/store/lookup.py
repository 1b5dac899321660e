"""Finds the run that a user names, in the store or in a folder."""

from contextlib import suppress
from pathlib import Path

from check_metrics import ConvergeError, History
from harness.recipe.project import Project
from harness.runs.folder import VERDICT_FILE, RunFolderError, read_folder
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoreError, open_store

Attempts = list[tuple[RunRecord, History]]
# These are red by design, or too short to be set against a baseline.
_NOT_ASKED_ABOUT = ("baseline", "audit", "bisect", "compare", "verify")


def attempts_of(run: str | None, project: Project) -> Attempts:
    """The run and those that were judged with it, the first one first."""
    store = open_store(project)
    if run is None or _is_stored_recipe(run, store):
        runs = (one for one in store.runs(run) if one.trigger not in _NOT_ASKED_ABOUT)
        if (red := next((one.id for one in runs if one.status != "pass"), None)) is None:
            of = f" of {run}" if run else ""
            raise StoreError(f"No stored run{of} is red. Name a run by its id or its folder.")
        run = red
    found: Attempts = []
    if not set(run) <= set("0123456789abcdef") or (run and Path(run[:255]).is_dir()):
        folder = Path(run)
        if not _holds(folder, VERDICT_FILE):
            raise RunFolderError(
                f"{run:.300} is neither a run's id nor a folder with {VERDICT_FILE}, and no "
                "recipe of that name has run. "
                "`converge history` lists the ids, and `converge run` prints the folder."
            )
        found.append(read_folder(folder))
        wanted = found[0][0].judged_with
        # Reruns lie beside it, and are found there even where there is no store.
        for path in folder.resolve().parent.glob(f"*/{VERDICT_FILE}") if wanted else ():
            with suppress(ConvergeError, OSError):
                if path.parent != folder.resolve() and found[0][0].id.encode() in path.read_bytes():
                    other = read_folder(path.parent)
                    found += [other] if other[0].id in wanted else []
    else:
        run_id = store.full_id(run)
        found.append((store.records([run_id])[0], store.history(run_id)))
    for run_id in set(found[0][0].judged_with) - {record.id for record, _ in found}:
        with suppress(StoreError):
            found.append((store.records([run_id])[0], store.history(run_id)))
    # An earlier attempt may have been stored before the verdict that they now share.
    shared = {key: getattr(found[0][0], key) for key in ("status", "checks", "explanation")}
    found.sort(key=lambda attempt: (attempt[0].attempt, attempt[0].started))
    return [(record.model_copy(update=shared), history) for record, history in found]


def _is_stored_recipe(name: str, store: Store) -> bool:
    with suppress(StoreError):  # A folder can be explained while the store is down.
        is_name = name.isprintable() and not _holds(Path(name), VERDICT_FILE)
        return bool(name and is_name and store.runs(name, limit=1))
    return False


def _holds(folder: Path, name: str) -> bool:
    try:
        return (folder / name).is_file()
    except OSError:
        return False
