"""Everything about a run that can be known, and refused, before it starts."""

import re
import secrets
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from check_metrics.controls import prefix_of
from check_metrics.errors import CheckError, SourceError, did_you_mean
from check_metrics.language import nodes
from check_metrics.language.parser import parse
from check_metrics.readers import FORMATS, read_options
from check_metrics.schedule import Schedule
from harness.errors import BadValue, RecipeError
from harness.launchers.base import Job
from harness.plugins import find_plugin
from harness.recipe.model import MAX_SEED, Recipe
from harness.recipe.overrides import Override, overrides_in
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.finished import ask_if_finished
from harness.runs.masking import secrets_of
from harness.runs.probing import ProbeSettings, probe_files, probed
from harness.runs.relocation import moved_in_file, relocated, run_tree_of
from harness.runs.source import MetricsSource
from harness.stacks.base import Invocation, Stack, stack_in

LOG_FILE = "run.log"


@dataclass(frozen=True)
class Observing:
    """What makes a run one side of a comparison."""

    probe: ProbeSettings
    steps: int | None  # A trainer that goes on past them is stopped. None for a full run.
    node: str | None = None  # that it should run on


@dataclass(frozen=True)
class RunPlan:
    id: str
    template: RecipeTemplate
    recipe: Recipe
    seed: int
    stack: Stack
    invocation: Invocation
    job: Job
    schedule: Schedule
    checks: tuple[nodes.Check, ...]
    metrics_path: Path
    reproduce: str
    seed_was_given: bool = False
    # By name, the controls that its checks read. One that stops and resumes has two legs.
    controls: dict[str, tuple["RunPlan", ...]] = field(default_factory=dict)
    pauses: bool = False  # It is a first leg, which a second will resume.
    resumes: bool = False  # it is a second leg, in the folder of the first
    observing: Observing | None = None

    def again(self, project: Project, seed: int, run_dir: Path | None = None) -> "RunPlan":
        """Another attempt at this run, under the same id."""
        plan = plan_run(self.template, project, seed, run_dir, self.observing)
        return replace(plan, id=self.id, pauses=self.pauses, resumes=self.resumes and bool(run_dir))

    @property
    def run_dir(self) -> Path:
        return self.job.run_dir

    @property
    def source(self) -> MetricsSource:
        return _source(self.recipe, self.run_dir, self.metrics_path, self.schedule)

    @property
    def checked_metrics(self) -> list[str]:
        return list(dict.fromkeys(nodes.metrics_of(*self.checks)))


def fresh_seed() -> int:
    # Well under the limit, since trainers add ranks and offsets to a seed.
    return secrets.randbelow(10**9)


def plan_first_runs(
    project: Project,
    selectors: Sequence[str],
    suite: str | None,
    overrides: Iterable[Override],
    seed: int | None,
) -> list[RunPlan]:
    templates = project.catalog.select(selectors, suite)
    changes = tuple(overrides)
    return [plan_first_run(replace(t, overrides=changes), project, seed) for t in templates]


def plan_first_run(template: RecipeTemplate, project: Project, seed: int | None = None) -> RunPlan:
    """At the recipe's own seed, if it has one. Reruns and baselines always take fresh ones."""
    return plan_run(template, project, template.outline.seed if seed is None else seed)


def plan_run(
    template: RecipeTemplate,
    project: Project,
    seed: int | None = None,
    run_dir: Path | None = None,
    observing: Observing | None = None,
) -> RunPlan:
    """Touches no file. Raises RecipeError for anything that would make the run pointless.

    `run_dir` is given only for a run that is under way already.
    """
    seed_was_given = seed is not None
    seed = fresh_seed() if seed is None else seed
    if not 0 <= seed <= MAX_SEED:
        raise RecipeError(f"The seed is {seed}. Give one from 0 to {MAX_SEED}.")
    run_dir = run_dir or _new_run_dir(project, template.name, seed)
    recipe = template.resolve(seed, run_dir)
    try:
        stack = stack_in(project.root, find_plugin("stack", recipe.stack))
        _require_params_in_use(template, stack)
        invocation = stack.invocation(recipe, seed, run_dir)
        schedule = _schedule(recipe, invocation)
        checks = _parsed_checks(recipe, schedule)
        gating = [c for c, entry in zip(checks, recipe.checks, strict=True) if not entry.advisory]
        schedule = replace(schedule, checked=tuple(dict.fromkeys(nodes.metrics_of(*gating))))
        metrics_path = _metrics_path(recipe, invocation, run_dir)
    except BadValue as fault:
        raise template.error(fault) from None
    controls = {
        name: _plan_control(name, template, project, seed)
        for name in dict.fromkeys(c.control for c in checks if isinstance(c, nodes.ControlCheck))
    }
    about_run = {
        "CONVERGE_RUN_DIR": str(run_dir),
        "CONVERGE_SEED": str(seed),
        "CONVERGE_CACHE_DIR": str(_cache_folder(template, project)),
    }
    job = Job(
        name=recipe.name,
        command=invocation.command,
        env={"PYTHONUNBUFFERED": "1", **invocation.env, **recipe.env, **about_run},
        cwd=invocation.cwd or project.root,
        run_dir=run_dir,
        log=run_dir / LOG_FILE,
        nodes=recipe.resources.nodes,
        gpus=recipe.resources.gpus,
        timeout=recipe.timeout,
        metrics=run_dir / metrics_path.relative_to(run_dir.resolve()),
        files=tuple(invocation.files),
        segments=recipe.segments,
        pass_env=tuple(recipe.pass_env),
        finished=ask_if_finished(_source(recipe, run_dir, metrics_path, schedule)),
    )
    if tree := template.tree:
        job, files = relocated(replace(job, container=tree.container), tree), dict(invocation.files)
        files |= {n: moved_in_file(files[n], tree, run_dir) for n in files if n.endswith(".json")}
        invocation = replace(invocation, files=files)
    if observing:
        job = replace(job, node=observing.node)
        job = probed(job, observing.probe, [run_tree_of(tree, run_dir), tree.copy] if tree else [])
        invocation = replace(invocation, files=invocation.files | probe_files(observing.probe))
    words = ["converge", "run", project.catalog.selector_of(template), "--seed", str(seed)]
    words += [word for override in template.overrides for word in ("--set", override.text)]
    return RunPlan(
        id=secrets.token_hex(16),
        template=template,
        recipe=recipe,
        seed=seed,
        stack=stack,
        invocation=invocation,
        job=job,
        schedule=with_ends_of_controls(
            schedule, {n: legs[-1].schedule for n, legs in controls.items()}
        ),
        checks=checks,
        metrics_path=metrics_path,
        reproduce=shlex.join(map(secrets_of(recipe).mask, words) if template.overrides else words),
        seed_was_given=seed_was_given,
        controls=controls,
        observing=observing,
    )


def plan_legs(
    template: RecipeTemplate,
    stop: Sequence[Override],
    project: Project,
    seed: int,
    observing: Observing | None = None,
    run_dir: Path | None = None,
) -> tuple[RunPlan, ...]:
    """One plan, or with `stop` two in one folder: the second resumes where the first stopped."""
    whole = plan_run(template, project, seed, run_dir, observing)
    if not stop:
        return (whole,)
    early = replace(template, overrides=(*template.overrides, *stop, Override.of("after", [])))
    first = plan_run(early, project, seed, whole.run_dir, observing)
    return replace(first, pauses=True), replace(whole, resumes=True)


def _plan_control(
    name: str, template: RecipeTemplate, project: Project, seed: int
) -> tuple[RunPlan, ...]:
    run_dir = Path(f"{_new_run_dir(project, template.name, seed)}-control-{name}")
    control = template.resolve(seed, run_dir).controls[name]
    try:
        # It is compared, and not judged. Windows of the whole run might not fit it either.
        changes = overrides_in(control.set | {"checks": []})
        controlled = replace(template, overrides=(*template.overrides, *changes))
        watched = Observing(ProbeSettings(), None)  # to see whether it has tensors to compare
        return plan_legs(controlled, overrides_in(control.stop), project, seed, watched, run_dir)
    except RecipeError as error:
        raise RecipeError(f"The control {name!r} cannot be planned. {error}") from None


def with_ends_of_controls(schedule: Schedule, controls: Mapping[str, Schedule]) -> Schedule:
    """A control may be shorter than its run, and is then compared only that far."""
    ends = {
        prefix_of(name) + axis: final
        for name, control in controls.items()
        for axis in ("", *control.final_steps)
        if (final := control.final_step(axis)) is not None
    }
    return replace(schedule, final_steps={**schedule.final_steps, **ends})


def _cache_folder(template: RecipeTemplate, project: Project) -> Path:
    """A side must not read what another cached. Our own trainer keys its cache on its source."""
    if template.tree is None or template.outline.stack == "builtin":
        return project.home / "cache"
    return template.tree.copy.with_name(".cache")


def _new_run_dir(project: Project, name: str, seed: int) -> Path:
    folder = re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", name)
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    return project.home / "runs" / folder / f"{stamp}-seed{seed}-{secrets.token_hex(3)}"


def _require_params_in_use(template: RecipeTemplate, stack: Stack) -> None:
    """A misspelt --set would otherwise train the unchanged recipe, and pass."""
    if stack.takes_any_param or not template.overrides:
        return
    try:
        declared = template.as_filed().outline.params
    except RecipeError:
        return  # The file needs its overrides to resolve at all.
    for override in template.overrides:
        block: object = {"params": declared}
        for level, part in enumerate(override.key if override.key[0] == "params" else ()):
            if not isinstance(block, dict):
                break
            if part not in block:
                hint = did_you_mean(part, block) or " Add it to the recipe first."
                raise BadValue(override.key[: level + 1], f"The recipe has no such key.{hint}")
            block = block[part]


def _schedule(recipe: Recipe, invocation: Invocation) -> Schedule:
    try:
        return Schedule(
            recipe.max_steps,
            invocation.first_step if recipe.first_step is None else recipe.first_step,
            recipe.progress or invocation.progress,
            invocation.final_steps | recipe.final_steps,
            place="recipe",
        )
    except CheckError as error:
        raise BadValue(("final_steps",), str(error)) from None


def _parsed_checks(recipe: Recipe, schedule: Schedule) -> tuple[nodes.Check, ...]:
    parsed = []
    for index, entry in enumerate(recipe.checks):
        try:
            parsed.append(check := parse(entry.check, schedule))
        except CheckError as error:
            raise BadValue(("checks", index), str(error)) from None
        if isinstance(check, nodes.ControlCheck) and check.control not in recipe.controls:
            hint = did_you_mean(check.control, recipe.controls) or " Add it under `controls`."
            raise BadValue(("checks", index), f"There is no control {check.control!r}.{hint}")
    return tuple(parsed)


def _source(recipe: Recipe, run_dir: Path, path: Path, schedule: Schedule) -> MetricsSource:
    patterns = tuple(recipe.metrics_patterns)
    return MetricsSource(run_dir, path, recipe.metrics_format, recipe.step_key, patterns, schedule)


def _metrics_path(recipe: Recipe, invocation: Invocation, run_dir: Path) -> Path:
    try:
        read_options(recipe.metrics_format, recipe.step_key, recipe.metrics_patterns)
    except SourceError as error:
        key = "metrics_patterns" if recipe.metrics_format in (None, *FORMATS) else "metrics_format"
        raise BadValue((key,), error.at("recipe")) from None
    path = (run_dir / (recipe.metrics or invocation.metrics)).resolve()
    if not path.is_relative_to(run_dir.resolve()):
        raise BadValue(
            ("metrics",),
            "This lies outside the run's own folder, where an earlier run's file could be read. "
            "Have the trainer log under {{ run_dir }}.",
        )
    return path
