"""Reads the fault files: the project's, and the bundled ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from check_metrics.errors import did_you_mean
from harness import yaml_files
from harness.errors import BadValue, first_fault
from harness.recipe.layers import shown
from harness.recipe.model import Recipe
from harness.recipe.project import Project
from harness.tools.audit.faults import AuditError, Fault, matches
from harness.tools.audit.stored import FAULTS_FOLDER, bundled_faults

MAX_FAULTS = 1000
_SUFFIXES = (".yaml", ".yml")


def offered_faults(project: Project, recipes: Sequence[Recipe]) -> list[Fault]:
    """The bundled faults of these recipes' stacks, and the project's, which replace namesakes."""
    stacks = {None, *(recipe.stack for recipe in recipes)}
    bundled, own = bundled_faults(), project.root / FAULTS_FOLDER
    faults = {name: f for name, f in read_faults(bundled).items() if f.stack in stacks}
    if own.resolve() != bundled.resolve():
        faults |= read_faults(own)
    if all(fault.harmless for fault in faults.values()):
        raise AuditError(
            f"There is no fault to plant in these recipes. Write one in {shown(own)}/mine.yaml:\n"
            "- name: lr-not-loaded\n"
            "  mechanism: The learning rate stays at a tenth of the configured one.\n"
            "  report: https://github.com/ORG/REPO/issues/1\n"
            "  set: {params.lr: 1e-7}"
        )
    return list(faults.values())


def select_faults(faults: Sequence[Fault], globs: Sequence[str]) -> list[Fault]:
    names = [fault.name for fault in faults]
    for glob in globs:
        if not any(matches(name, [glob]) for name in names):
            hint = did_you_mean(glob, names) or " `converge audit --dry-run` lists them."
            raise AuditError(f"No fault of these recipes' stacks matches {glob!r}.{hint}")
    return [fault for fault in faults if matches(fault.name, globs or ["*"])]


def fault_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("[!_.]*")) if path.suffix.lower() in _SUFFIXES]


def read_faults(folder: Path) -> dict[str, Fault]:
    faults: dict[str, Fault] = {}
    files: dict[str, Path] = {}
    for path in fault_files(folder):
        try:
            for fault in _faults_in(path):
                if other := files.get(fault.name):
                    reason = f"{shown(other)} has a fault of this name already. Rename one."
                    raise BadValue((fault.name,), reason)
                faults[fault.name], files[fault.name] = fault, path
        except BadValue as error:
            raise AuditError(f"{shown(path)}: {error}") from None
    if len(faults) > MAX_FAULTS:
        raise AuditError(f"{shown(folder)} has over {MAX_FAULTS:,} faults. Remove some.")
    return faults


def _faults_in(path: Path) -> Iterator[Fault]:
    entries = yaml_files.parse(yaml_files.read_bytes(path))
    if entries is None:
        return
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadValue((), "It must be a list of faults. Start each with '- name: ...'.")
    for number, entry in enumerate(entries, 1):
        label = f"{entry.get('name') or f'fault {number}'!s:.100}"
        try:
            # As in a recipe, a key with nothing after it is left at its default.
            fault = Fault.model_validate({k: v for k, v in entry.items() if v is not None})
            if fault.patch:
                fault = fault.model_copy(update={"patch": _diff(fault.patch, path.parent)})
        except ValidationError as error:
            reason = str(first_fault(Fault, error.errors())).replace("?.", "?")
            raise BadValue((label,), reason) from None
        except BadValue as error:
            raise BadValue((label,), f"patch: {error}") from None
        yield fault


def _diff(patch: str, folder: Path) -> str:
    if "\n" in patch.strip() or patch.startswith(("--- ", "diff ")):
        if "\n+++ " not in patch and "\nrename " not in patch:
            raise BadValue((), "This is no unified diff. Write 'patch: |' above `git diff` output.")
        return patch
    path = folder / patch.strip()
    try:
        return yaml_files.read_bytes(path).decode("utf-8-sig", errors="surrogateescape")
    except BadValue as error:
        raise BadValue((), f"{shown(path)}: {error} Paths are relative to the YAML.") from None
