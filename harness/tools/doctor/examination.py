"""Examines the site once, and then each recipe."""

import copy
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from check_metrics import ConvergeError
from check_metrics.english import counted
from harness.execution.session import make_launcher
from harness.launchers.base import Launcher, diagnose
from harness.launchers.cluster import ClusterLauncher
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import baseline_runs, needs_baseline, reference_for
from harness.runs.masking import secrets_of
from harness.runs.plan import RunPlan, plan_run
from harness.runs.provenance import checkout_at
from harness.runs.store import open_store
from harness.secrets import Secrets
from harness.stacks.base import missing_program
from harness.stacks.builtin import BuiltinStack
from harness.tools.doctor.diagnosis import Diagnosis, Health, Subject
from harness.tools.doctor.parsers import (
    DEFAULT_TIMEOUT,
    Rehearsal,
    input_findings,
    parser_finding,
    rehearse_all,
)

_Row = tuple[Subject, Health, str]
_SCRIPTS = (".py", ".sh")


def examine(
    project: Project,
    templates: Sequence[RecipeTemplate],
    launcher_name: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> list[Diagnosis]:
    """Submits no job and leaves no run. `timeout` is the longest wait for a trainer's parser."""
    try:
        name = launcher_name or project.site.launcher
        launcher = make_launcher(project, name)
    except ConvergeError as error:
        unseen = "Nothing else can be checked until the site's settings are mended."
        rows: list[_Row] = [("site", "problem", str(error)), ("recipe", "unchecked", unseen)]
        return [Diagnosis(None, *row) for row in rows]
    found = [Diagnosis(None, *row) for row in (_home(project, name), _store(project))]
    with tempfile.TemporaryDirectory(prefix="converge-doctor-") as scratch:
        recipes = [_Examination(one, project, launcher, Path(scratch)) for one in templates]
        rehearse_all([each for recipe in recipes for each in recipe.rehearsals.values()], timeout)
        return found + [diagnosis for recipe in recipes for diagnosis in recipe.diagnoses()]


class _Examination:
    """One recipe. Its `rehearsals`, by the name of their control, are run before `diagnoses`."""

    def __init__(
        self, template: RecipeTemplate, project: Project, launcher: Launcher, scratch: Path
    ) -> None:
        self.rehearsals: dict[str, Rehearsal] = {}
        self._template, self._rows = template, list[_Row]()
        self._is_elsewhere = (
            isinstance(launcher, ClusterLauncher) and not launcher.runs_our_software
        )
        try:
            plan = plan_run(template, project)
        except ConvergeError as error:
            self._rows.append(("recipe", "problem", str(error)))
            return
        lack = plan.stack.missing_requirement(plan.recipe, plan.invocation)
        self._rows += [
            *_launcher(plan, launcher),
            self._checkout(plan, lack),
            *_baseline(plan, project),
        ]
        if isinstance(plan.stack, BuiltinStack):
            self._rows.append(
                ("parser", "ok", "The trainer's own config class accepts the params.")
            )
        elif not hasattr(plan.stack, "parser_call"):
            self._rows += self._command(plan)
        elif lack:
            unseen = "The command, model and data are checked once the trainer is found."
            self._rows.append(("parser", "unchecked", unseen))
        else:
            self.rehearsals = _rehearsals(template, project, scratch)

    def diagnoses(self) -> list[Diagnosis]:
        rows = list(self._rows)
        if own := self.rehearsals.get(""):
            rows += [("inputs", *row) for row in input_findings(own, self._is_elsewhere)]
            rows += [("recipe", "warning", own.call.caution)] if own.call.caution else []
            rows.append(("parser", *(finding := parser_finding(own, self._is_elsewhere))))
            for name, rehearsal in self.rehearsals.items():
                status, message = parser_finding(rehearsal, self._is_elsewhere)
                if (status, message) != finding:
                    rows.append(("parser", status, f"In the control {name}: {message}"))
        try:
            name, mask = self._template.name, secrets_of(self._template.outline).mask
        except ConvergeError:
            name, mask = self._template.as_filed().name, Secrets().mask
        return [Diagnosis(name, subject, status, mask(text)) for subject, status, text in rows]

    def _lacking(self, message: str) -> tuple[Health, str]:
        if not self._is_elsewhere:
            return "problem", message
        fix = "The job has other software, so run this in its environment, with --launcher local."
        return "unchecked", f"On this machine: {message} {fix}"

    def _checkout(self, plan: RunPlan, lack: str | None) -> _Row:
        if lack:
            return "checkout", *self._lacking(lack)
        checkout = checkout_at(plan.job.cwd)
        if checkout.commit is None:
            fix = "To compare or bisect commits, run in a git checkout."
            return "checkout", "warning", f"{plan.job.cwd} is at no commit. {fix}"
        edits = ", with uncommitted changes" if checkout.edits else ""
        return "checkout", "ok", f"{plan.job.cwd} is at {checkout.commit[:9]}{edits}."

    def _command(self, plan: RunPlan) -> Iterator[_Row]:
        """What can be told of a command whose parser is unknown, without starting it."""
        job = plan.job
        program, *arguments = job.command
        path = str(job.cwd / program) if "/" in program else program
        if lack := missing_program(path, plan.recipe):
            yield "inputs", *self._lacking(lack)
        for word in arguments:
            if str(job.run_dir) in word or any(map(str.isspace, word)):
                continue
            value = word.rpartition("=")[2]
            if value.endswith(_SCRIPTS) and not os.path.lexists(job.cwd / value):
                yield "inputs", *self._lacking(f"There is no {job.cwd / value}. Mend the command.")
            elif value.startswith("/") and not os.path.lexists(value):
                fix = "If the trainer reads it, prepare it or mend the command."
                yield "inputs", "warning", f"There is no {value}. {fix}"
        yield (
            "parser",
            "skipped",
            f"The {plan.recipe.stack} stack knows no parser, so the command's arguments were not "
            "checked. Try them in a short run.",
        )


def _rehearsals(template: RecipeTemplate, project: Project, scratch: Path) -> dict[str, Rehearsal]:
    aside = copy.copy(project)
    aside.home = scratch
    plan = plan_run(template, aside)
    plans = {"": plan} | {name: legs[0] for name, legs in plan.controls.items()}
    return {
        name: Rehearsal(each, each.stack.parser_call(each.recipe, each.seed, each.run_dir))  # type: ignore[attr-defined]
        for name, each in plans.items()
    }


def _home(project: Project, launcher: str) -> _Row:
    nearest = next(path for path in (project.home, *project.home.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        fix = "Set CONVERGE_HOME to a folder that you can write to."
        return "site", "problem", f"{project.home} cannot hold runs: {error.strerror}. {fix}"
    return "site", "ok", f"The launcher is {launcher}, and runs go to {shown(project.home)}."


def _store(project: Project) -> _Row:
    try:
        open_store(project).save_all([])
    except ConvergeError as error:
        return "store", "problem", f"{error}\nMend `store` in converge.yaml, or CONVERGE_STORE."
    return "store", "ok", "It opens for writing."


def _launcher(plan: RunPlan, launcher: Launcher) -> Iterator[_Row]:
    # A control may ask for more than its run.
    legs = [leg for legs in plan.controls.values() for leg in legs]
    sizes = {(each.job.nodes, each.job.gpus): each.job for each in (*legs, plan)}
    try:
        findings = [finding for job in sizes.values() for finding in diagnose(launcher, job)]
    except ConvergeError as error:
        findings = [str(error)]
    for finding in dict.fromkeys(findings):
        yield "launcher", "problem", finding
    if not findings:
        size = f"{counted(plan.job.nodes, 'node')} with {counted(plan.job.gpus, 'GPU')}"
        yield "launcher", "ok", f"It can schedule {size}."


def _baseline(plan: RunPlan, project: Project) -> Iterator[_Row]:
    if not needs_baseline(plan):
        return
    try:
        lack = reference_for(plan, project).lack
    except ConvergeError as error:
        yield "baseline", "problem", str(error)
        return
    if lack is None:
        yield "baseline", "ok", f"It has {counted(len(baseline_runs(plan, project)[0]), 'run')}."
    elif plan.recipe.baseline.nights and hardware_of(plan, project):
        # Only running the recipe can mend this.
        yield "baseline", "warning", f"The first nights will be incomplete. {lack}"
    else:
        yield "baseline", "problem", f"Its baseline checks cannot pass. {lack}"
