"""Applies the rules to one recipe."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile

from check_metrics.errors import CheckError
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from harness.errors import RecipeError
from harness.recipe.layers import shown
from harness.recipe.model import RecipeCheck
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import needs_baseline, pinned_lack
from harness.runs.plan import plan_run
from harness.runs.store import Store
from harness.tools.lint import bounds, steps
from harness.tools.lint.draft import Draft, draft_of
from harness.tools.lint.findings import LintFinding, Repair, Rule
from harness.tools.lint.past_runs import PastRuns
from harness.tools.lint.waivers import Waivers

MAX_REPAIRS = 20  # for one check
# Planning stops at the first bad check, and lint reports them all.
_WITHOUT_CHECKS = Override("checks=[]", ("checks",), [])


def lint_recipe(
    template: RecipeTemplate, project: Project, store: Store | None = None
) -> list[LintFinding]:
    """Without a store, the rules about past runs find nothing."""
    finding = partial(LintFinding, template.name, shown(template.path))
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
            gates.append(draft_of(text, plan.schedule))

    findings, waivers = [], Waivers(template)
    for index, entry in enumerate(checks):
        try:
            is_waived = partial(waivers.cover, check=index)
            repairs = _repairs(entry, plan.schedule, gates, past, is_waived)
        except CheckError as error:
            findings.append(finding("invalid", entry.check, str(error), None))
            continue
        # A later repair builds on the earlier ones, so the last mends them all.
        instead = repairs[-1].check if repairs else None
        safe = list(takewhile(lambda repair: repair.is_safe, repairs))
        for rule, message in dict.fromkeys((repair.rule, repair.message) for repair in repairs):
            is_fixed = any((repair.rule, repair.message) == (rule, message) for repair in safe)
            fix = safe[-1].check if is_fixed else None
            findings.append(finding(rule, entry.check, message, instead, fix))
    of_recipe = []
    if all(entry.advisory for entry in checks):
        message = "The recipe has no gating check on its metrics, so every run is incomplete."
        metric = plan.schedule.progress or "train/reward"
        of_recipe.append(finding("no-gate", None, message, bounds.baseline_check(metric)))
    if plan.schedule.max_steps is None:
        message = (
            "The recipe has no max_steps, so a run that stops early is noticed only against a "
            "baseline or earlier runs."
        )
        steps_done = (plan.schedule.steps_done(history) for run, history in past.runs if run.whole)
        instead = f"max_steps: {max(steps_done, default=0) or 'N'}"
        of_recipe.append(finding("no-max-steps", None, message, instead))
    if shortfall := past.short_timeout():
        of_recipe.append(finding("short-timeout", None, *shortfall))
    findings += [found for found in of_recipe if not waivers.cover(found.rule)]
    return findings + [finding(*fault, None) for fault in waivers.faults()]


def lint_baseline(template: RecipeTemplate, project: Project) -> list[LintFinding]:
    """A pinned baseline that is missing or outdated. One of nights fills by itself."""
    recipe = template.outline
    if recipe.baseline.nights or not any("baseline" in entry.check for entry in recipe.checks):
        return []
    with suppress(RecipeError, CheckError):  # `lint_recipe` reports those.
        plan = plan_run(template, project)
        is_due = needs_baseline(plan) and hardware_of(plan, project)
        if is_due and (lack := pinned_lack(plan, project)):
            return [
                LintFinding(template.name, shown(template.path), "no-baseline", None, lack, None)
            ]
    return []


def _repairs(
    entry: RecipeCheck,
    schedule: Schedule,
    gates: list[Draft],
    past: PastRuns,
    is_waived: Callable[[Rule], bool],
) -> list[Repair]:
    """Mends one fault at a time, until no rule finds another. Raises CheckError."""
    rules: list[Callable[[Draft], Repair | None]] = [
        steps.impossible_step,
        past.unlogged_metric,
        bounds.cannot_fail,
        partial(steps.drifted_window, others=gates),
        *([] if entry.advisory else [steps.single_step]),
    ]
    repairs, text = [], entry.check
    if repair := steps.unexpanded_variable(text):
        repairs, text = [repair], repair.check
    for _ in range(MAX_REPAIRS):
        draft = draft_of(text, schedule)
        found = filter(None, (rule(draft) for rule in rules))
        repair = next((repair for repair in found if not is_waived(repair.rule)), None)
        if repair is None:
            parse(text, schedule)  # Whatever `converge run` would refuse is never clean.
            break
        repairs.append(repair)
        text = repair.check
    return repairs
