"""The judge's finding on a recipe's own controls, as part of the verdict on a full run."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from check_metrics import CheckResult, ConvergeError
from check_metrics.english import some
from check_metrics.language import nodes
from harness.execution.attempt import Attempt
from harness.execution.session import Session
from harness.judge.cells import NO_TENSORS
from harness.runs.plan import RunPlan
from harness.runs.probing import read_probe
from harness.runs.verification import PLAIN, Cell
from harness.tools.verify.verifying import VerifyRequest, prepared

FOLDER = "short-runs"


def control_results(session: Session, run: Attempt) -> list[CheckResult]:
    plan = run.plan
    # Those that `matches_control` reads have run already, and shown whether there are tensors.
    seen = [read_probe(Path(folder)).tensors for folder in run.control_dirs.values()]
    names = [
        name
        for name, control in plan.recipe.controls.items()
        if control.stop or control.set.keys() - {"max_steps"}  # Otherwise it is only a repeat.
    ]
    if not names or (seen and not any(seen)):
        return []
    own = plan.template.overrides
    request = VerifyRequest([PLAIN], [*map(glob.escape, names)], overrides=own, seed=plan.seed)
    try:
        with prepared(session, [plan.template.as_filed()], request) as (verifier,):
            try:
                found = verifier.result()
            finally:
                _keep_with(plan, verifier.runner.launches.run_dirs)
        cells, problems = found.rows.get(None, {}), found.problems
    except ConvergeError as error:
        cells, problems = {}, [str(error)]
    return [
        _result(plan, name, cells.get(name) or Cell(feature=None, control=name, problems=problems))
        for name in names
    ]


def _keep_with(plan: RunPlan, run_dirs: Sequence[Path]) -> None:
    """Inside the run's folder they are pruned with it, and a nightly takes none for an attempt."""
    (folder := plan.run_dir / FOLDER).mkdir(exist_ok=True)
    for run_dir in run_dirs:
        with suppress(OSError):
            run_dir.rename(folder / run_dir.name)


def _result(plan: RunPlan, name: str, cell: Cell) -> CheckResult:
    """Where checks read the control, they decide unless its tensors differ."""
    reading = [
        entry
        for check, entry in zip(plan.checks, plan.recipe.checks, strict=True)
        if isinstance(check, nodes.ControlCheck) and check.control == name
    ]
    is_excused = cell.status != "fail" or all(entry.advisory for entry in reading)
    is_advisory = (bool(reading) and is_excused) or NO_TENSORS in cell.notes
    said = [*cell.problems[:1], *cell.notes]
    if cell.waived:
        said.append(f"Waived: {cell.waived}")
    elif cell.status == "fail":
        size = f", by {cell.size:.1%} of the gradient" if cell.size else ""
        said.append(f"It changes training from step {cell.first_step}{size}.")
        said += cell.causes
    elif cell.logged_only:
        said.append(f"The tensors agree. Only the logged {some(cell.logged_only)} moved.")
    if cell.status != "pass" and cell.reproduce:
        said.append(f"See: {cell.reproduce}")
    return CheckResult(
        f"the control {name} leaves training as it is",
        cell.status,
        message=" ".join(said),
        advisory=is_advisory and cell.status != "pass",
    )
