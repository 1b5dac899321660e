"""What the judge is told of two sides before they run."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from check_metrics.english import some
from harness.judge.asking import Question, Run, SeedRules
from harness.recipe.discovery import BASELINES_FOLDER
from harness.recipe.identity import differences, training_of
from harness.recipe.model import Control
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.reference import false_alarm_of
from harness.runs.comparison import Comparison, SideFacts
from harness.runs.diff import Diff
from harness.tools.compare.diffing import diff_between
from harness.tools.compare.request import Request
from harness.tools.compare.side_packages import package_groups, with_declarations
from harness.tools.compare.side_runs import SideRuns
from harness.tools.compare.sides import Side


def diff_of(project: Project, base: Side, head: Side) -> Diff:
    def needs_no_test(name: str) -> bool:
        is_listed = any(fnmatchcase(name, glob) for glob in project.site.untested_paths)
        return is_listed or _is_for_the_harness(project, head.tree.source / name)

    return diff_between(base.tree, head.tree, needs_no_test)


def question_of(bases: SideRuns, heads: SideRuns, request: Request) -> Question:
    project, plan, diff = heads.project, heads.full, heads.diff
    recipe = heads.side.template.outline
    diff = with_declarations(diff, bases.side.packages, heads.side.packages)
    held = recipe.quarantine_in_force()
    known = Comparison(
        recipe=recipe.name,
        base=_facts(bases.side),
        head=_facts(heads.side),
        expect=request.expect or recipe.compare.expect,
        seed=heads.seed,
        quarantine=str(held) if held else None,
    )
    edits = differences(*(training_of(one.side.template.outline) for one in (bases, heads)))
    known.notes += _remarks(bases.side, heads.side, edits if request.is_of_commits else [])
    old_controls = bases.side.template.outline.controls
    on_base = heads.control_checks.keys() & bases.control_checks.keys()
    alike = {name for name in on_base if recipe.controls[name] == old_controls[name]}
    # With no check, a control's run can only be compared with the same run of the base.
    controls = {
        name: checks
        for name, checks in heads.control_checks.items()
        if checks or (name in alike and _is_more_than_a_repeat(recipe.controls[name]))
    }
    for why, names in {
        "which needs more --steps": recipe.controls.keys() - heads.control_checks.keys(),
        "which the base lacks in this form. `converge verify` judges it": (
            heads.control_checks.keys() - controls.keys() - alike
        ),
        "which only the base has": old_controls.keys() - recipe.controls.keys(),
    }.items():
        known.unseen += [f"The control {some(sorted(names))}, {why}."] * bool(names)
    # Only a full run shows a setting such as max_steps, and only `no-worse` comes to one.
    run = Run("head", whole=known.expect != "same")
    jobs = [(_job_of(one, one.template_of(run)), one.side.stop) for one in (bases, heads)]
    software = [(one.side.tree.environment, one.side.tree.container) for one in (bases, heads)]
    known.log_tail = [*(heads.side.packages.log_tail or bases.side.packages.log_tail)]
    if diff.untried_packages:
        known.unseen.append(f"{some(diff.untried_packages)}, which this environment does not use.")
    is_alike = jobs[0] == jobs[1] and software[0] == software[1]
    known.same_sides = is_alike and _have_the_same_code(project, bases, heads)
    return Question(
        known,
        next(_obstacles(bases, heads), None),
        diff,
        settings_differ=not is_alike,
        package_groups=package_groups(bases.side.tree, heads.side.tree),
        code_differs=bool(diff.code or diff.data or jobs[0] != jobs[1]),
        whole_steps=plan.recipe.max_steps if heads.is_short else None,
        checked=frozenset(plan.checked_metrics),
        checked_on_base=frozenset(bases.full.checked_metrics),
        ignore=recipe.compare.ignore,
        must_save=bool(recipe.checkpoints),
        control_checks=controls,
        controls_on_base=frozenset(on_base & controls.keys()),
        controls_alike=frozenset(alike & controls.keys()),
        can_replay=bool(bases.switches.record and heads.switches.replay),
        advice=heads.switches.advice,
        require_coverage=request.require_coverage,
        allow_untested=request.allow_untested,
        allow_same_sides=request.is_nightly,
        seeds=SeedRules(
            [entry.check for entry in plan.recipe.checks],
            plan.recipe.check_texts(advisory=False),
            plan.schedule,
            false_alarm_of(plan, project),
            project.site.max_reruns // 2 if request.max_pairs is None else request.max_pairs,
            request.margin,
        ),
    )


def _is_more_than_a_repeat(control: Control) -> bool:
    return bool(control.stop or control.set.keys() - {"max_steps"})


def _facts(side: Side) -> SideFacts:
    tree, overrides = side.tree, [override.text for override in side.template.overrides]
    return SideFacts(
        commit=tree.commit or tree.checked_out,
        working_tree=tree.commit is None,
        is_edited=tree.is_edited,
        overrides=overrides,
    )


def _remarks(base: Side, head: Side, edits: list[str]) -> Iterator[str]:
    if not base.has_own_recipe:
        yield "The base has no such recipe, so it ran this one."
    elif base.template.name != head.template.name:
        yield f"The base has no such recipe, so it ran {base.template.name}, which is gone since."
    if edits:
        yield f"The recipe differs: {some(edits, '; ')}."


def _obstacles(bases: SideRuns, heads: SideRuns) -> Iterator[str]:
    for name, one in (("head", heads), ("base", bases)):
        if fault := one.side.packages.fault:
            yield f"The {name}'s environment cannot be built. {fault}"
        template = one.side.template
        for override in (given for given in template.overrides if given.key[0] == "params"):
            others = tuple(other for other in template.overrides if other is not override)
            without = replace(template, overrides=others)
            has_no_effect = _job_of(one, without) == _job_of(one, template)
            if has_no_effect and without.outline.params != template.outline.params:
                key = ".".join(override.key)
                yield (
                    f"Nothing in the recipe reads {key}, so setting it changes nothing. "
                    f"Use {{{{ {key} }}}} in its command or env."
                )


def _job_of(runs: SideRuns, template: RecipeTemplate) -> object:
    """All that reaches the trainer, with placeholders for the seed and the folders."""
    recipe = template.outline
    call = runs.full.stack.invocation(recipe, 0, Path("/RUN_DIR"))
    given = recipe.env, recipe.setup, recipe.after, recipe.resources, recipe.segments
    return call.command, call.env, call.files, given


def _have_the_same_code(project: Project, bases: SideRuns, heads: SideRuns) -> bool:
    """A new recipe or baseline is no difference between the sides, since both have it."""
    base = bases.side.tree
    paths = {name: base.source / name for name in heads.diff.files}
    return all(
        _is_for_the_harness(project, path)
        and (name not in base.files or path.parent.name == BASELINES_FOLDER)
        for name, path in paths.items()
    )


def _is_for_the_harness(project: Project, path: Path) -> bool:
    """No trainer runs recipes, baselines or the site file."""
    if path.is_relative_to(project.catalog.folder):
        return path.suffix in (".yaml", ".yml") or path.parent.name == BASELINES_FOLDER
    return path.parent == project.root and path.stem == "converge" and path.suffix != ".py"
