"""Applies the rules to one recipe."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from check_metrics.errors import CheckError
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from harness.errors import RecipeError
from harness.recipe.layers import shown
from harness.recipe.model import RecipeCheck
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.plan import plan_run
from harness.runs.store import Store
from harness.tools.lint import bounds, steps
from harness.tools.lint.draft import Draft
from harness.tools.lint.findings import Finding, Repair
from harness.tools.lint.past_runs import PastRuns

MAX_REPAIRS = 20  # for one check
# Planning stops at the first bad check, and lint reports them all.
_WITHOUT_CHECKS = Override("checks=[]", ("checks",), [])


def lint_recipe(
    template: RecipeTemplate, project: Project, store: Store | None = None
) -> list[Finding]:
    """Without a store, the rules about past runs find nothing."""
    finding = partial(Finding, template.name, shown(template.path))
    try:
        plan = plan_run(
            replace(template, overrides=(*template.overrides, _WITHOUT_CHECKS)), project
        )
    except RecipeError as error:
        return [finding("invalid", None, str(error), None)]
    plan = replace(plan, template=template)
    past = PastRuns(plan, []) if store is None else PastRuns.read(plan, store)
    checks = template.outline.checks
    gates = []
    for text in template.outline.check_texts(advisory=False):
        with suppress(CheckError):
            gates.append(Draft(text, plan.schedule))

    findings = []
    for entry in checks:
        try:
            repairs = _repairs(entry, plan.schedule, gates, past)
        except CheckError as error:
            findings.append(finding("invalid", entry.check, str(error), None))
            continue
        # A later repair builds on the earlier ones, so the last mends them all.
        instead = repairs[-1].check if repairs else None
        for rule, message in dict.fromkeys((repair.rule, repair.message) for repair in repairs):
            findings.append(finding(rule, entry.check, message, instead))
    if all(entry.advisory for entry in checks):
        message = "The recipe has no gating check, so every run of it is incomplete."
        metric = plan.schedule.progress or "train/reward"
        findings.append(finding("no-gate", None, message, bounds.baseline_check(metric)))
    if shortfall := past.short_timeout():
        findings.append(finding("short-timeout", None, *shortfall))
    return findings


def _repairs(
    entry: RecipeCheck, schedule: Schedule, gates: list[Draft], past: PastRuns
) -> list[Repair]:
    """Mends one fault at a time, until no rule finds another. Raises CheckError."""
    repairs, text = [], entry.check
    if repair := steps.unexpanded_variable(text):
        repairs, text = [repair], repair.check
    for _ in range(MAX_REPAIRS):
        draft = Draft(text, schedule)
        repair = (
            steps.impossible_step(draft)
            or past.unlogged_metric(draft)
            or bounds.cannot_fail(draft)
            or steps.drifted_window(draft, gates)
            or (None if entry.advisory else steps.single_step(draft))
        )
        if repair is None:
            parse(text, schedule)  # Whatever `converge run` would refuse is never clean.
            break
        repairs.append(repair)
        text = repair.check
    return repairs
