"""Turns a run that the judge asks for into a plan, and the finished run into a trace."""

import filecmp
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from check_metrics import History
from check_metrics.english import some
from check_metrics.language import nodes
from harness.errors import RecipeError
from harness.execution.ignored import OTHER_SOURCES, TOO_LARGE
from harness.judge.asking import Run
from harness.judge.measurements import last_step_wanted, logged_steps
from harness.recipe.layers import shown
from harness.recipe.overrides import Override, overrides_in
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.recipe.tree import TreeCopy
from harness.runs.diff import Diff
from harness.runs.packages import packages_in_sites
from harness.runs.plan import Observing, RunPlan, plan_legs, plan_run
from harness.runs.probing import ProbeSettings, read_probe
from harness.runs.record import RunRecord
from harness.runs.saved_files import ROLLOUTS, read_files_seen
from harness.runs.tensors import Draws
from harness.runs.trace import CodeSeen, Trace
from harness.runs.usage import Usage, read_usage
from harness.stacks.base import Overrides, Switches, switches_of
from harness.tools.compare.sides import Side

DEFAULT_STEPS = 12
DEFAULT_SEED = 1  # Fixed, so that the base's run can be used again.


@dataclass(frozen=True)
class SideRuns:
    """Plans one side's runs. The lines of `diff` are followed as they run."""

    project: Project
    side: Side
    steps: int
    seed: int
    diff: Diff = field(default_factory=Diff)
    keeps_schedules: bool = True
    node: str | None = None  # that the runs should take

    @cached_property
    def full(self) -> RunPlan:
        """As the recipe has it. It is never launched."""
        return plan_run(self.side.template, self.project)

    @cached_property
    def filed(self) -> RunPlan:
        """In the user's checkout, to ask what it costs and needs. It is never launched."""
        return plan_run(replace(self.side.template, tree=None), self.project)

    @cached_property
    def switches(self) -> Switches:
        return switches_of(self.full.stack, self.side.template.outline)

    @property
    def is_short(self) -> bool:
        return self.steps < (self.full.recipe.max_steps or 0)

    def legs(
        self, run: Run, recording: Path | None = None, draws: Mapping[int, Sequence[Draws]] = {}
    ) -> tuple[RunPlan, ...]:
        """One plan, or two if the second resumes the first. A replay reads `recording`."""
        template, stop = self.template_of(run), self.side.stop
        if run.control:
            control = template.outline.controls[run.control]
            template, stop = _with(template, overrides_in(control.set)), overrides_in(control.stop)
        if run.rollouts == "replay" and recording:
            assert self.switches.replay is not None
            template = _with(template, self.switches.replay(recording / ROLLOUTS))
        probe = ProbeSettings(run.nudge, followed_in(self.diff), sees_tensors=not run.whole)
        probe = replace(probe, in_float32=run.in_float32)
        if not stop:  # A second launch would start again from the first draw.
            drawn = {rank: [step.drawn for step in steps] for rank, steps in draws.items()}
            probe = replace(probe, draws=drawn)
        if run.timing:
            probe = ProbeSettings(sees_tensors=False, sees_code=False)
        observing = Observing(probe, None if run.whole else self.steps, self.node)
        # Far apart, since trainers add a rank to their seed. Fixed, so that trying again is no use.
        seed = (self.seed + 1009 * run.seed) % 10**9 if run.seed else self.seed
        return plan_legs(template, stop, self.project, seed, observing)

    def recording(self, plan: RunPlan) -> RunPlan:
        """The plan, made to save its rollouts in its own folder."""
        assert self.switches.record is not None
        template = _with(plan.template, self.switches.record(plan.run_dir / ROLLOUTS))
        return plan_run(template, self.project, plan.seed, plan.run_dir, plan.observing)

    def template_of(self, run: Run) -> RecipeTemplate:
        template = self.side.template
        # What the user has set by hand wins over the stack's switches.
        given = {".".join(override.key) for override in template.overrides}
        repeatable = {key: v for key, v in self.switches.repeatable.items() if key not in given}
        shortening = {} if run.whole else self._shortening()
        return _with(template, repeatable | shortening | {"checks": [], "log_checks": {}})

    @cached_property
    def control_checks(self) -> dict[str, list[str]]:
        """The controls that fit in a short run, each with its gating checks, if it has any."""
        short = _with(self.side.template, self._shortening())
        gating: dict[str, list[str]] = {name: [] for name in short.outline.controls}
        for check, entry in zip(self.full.checks, short.outline.checks, strict=True):
            if isinstance(check, nodes.ControlCheck) and not entry.advisory:
                gating[check.control].append(entry.check)

        def fits(name: str, check: str) -> bool:
            with suppress(RecipeError):
                plan = plan_run(_with(short, {"checks": [check]}), self.project)
                return _can_resume(plan.controls[name])
            return False

        return {
            name: [check for check in checks if fits(name, check)]
            for name, checks in gating.items()
            if any(fits(name, check) for check in checks or [f"matches_control(data, {name!r})"])
        }

    def _shortening(self) -> Overrides:
        if not self.is_short:
            return {}
        if self.switches.stop_after and self.keeps_schedules:
            return self.switches.stop_after(self.steps)
        whole = self.full.recipe.max_steps or 1
        ends = self.full.recipe.final_steps.items()
        own_axes = {prefix: max(end * self.steps // whole, 1) for prefix, end in ends}
        return {"max_steps": self.steps, **({"final_steps": own_axes} if own_axes else {})}


def followed_in(diff: Diff) -> dict[str, list[int]]:
    """The Python files that hold or use the change, with the lines of which a part may run."""
    followed: dict[str, set[int]] = {}
    for name, edits in diff.code.items():
        for file, edit in (place for one in edits for place in ((name, one), *one.uses)):
            lines = range(edit.part[0], edit.part[2] + 1) if edit.part else ()
            followed.setdefault(file, set()).update(lines)
    return {name: sorted(lines) for name, lines in followed.items()}


def _with(template: RecipeTemplate, more: Overrides | Sequence[Override]) -> RecipeTemplate:
    added = [Override.of(*pair) for pair in more.items()] if isinstance(more, dict) else more
    return replace(template, overrides=(*template.overrides, *added))


def _can_resume(legs: Sequence[RunPlan]) -> bool:
    """A control that stops where the short run ends has nothing left to resume."""
    ends = [leg.schedule.final_step("") for leg in legs]
    return len(ends) == 1 or None in ends or (ends[0] or 0) < (ends[1] or 0)


def trace_of(plan: RunPlan, record: RunRecord, history: History, recording: Path | None) -> Trace:
    """Reads the finished run's folder, which may be that of an earlier call."""
    run_dir, tree = Path(record.run_dir), plan.template.tree
    assert tree is not None and plan.observing is not None
    probe, files, steps = read_probe(run_dir), read_files_seen(run_dir), plan.observing.steps
    fault, rollouts = fault_of(plan, record, history), (recording or run_dir) / ROLLOUTS
    overran = steps is not None and last_step_wanted(history, plan.schedule, steps) is not None
    source = plan.source.moved_to(run_dir)
    logged = plan.schedule.steps_done(history)
    return Trace(
        record.run_dir,
        history,
        plan.schedule,
        steps,
        fault,
        tensors=probe.tensors,
        code=probe.code,
        read=frozenset((*files.read, *tree.read_by_setup)),
        foreign=_foreign(probe.code, tree, plan.observing.probe.followed) if probe.code else {},
        withheld={
            name: why for name, why in files.withheld.items() if name not in tree.environments
        },
        saved=files.saved,
        rollouts={str(p): p.stat().st_size for p in rollouts.rglob("*") if p.is_file()},
        was_stopped=overran and record.ran_on is None,  # Only a job that ends by itself says where.
        packages=record.packages or packages_in_sites(probe.code.sites if probe.code else ()),
        usage=read_usage(source, probe.ticks, logged, steps) if steps and not fault else Usage(),
        ran_on=record.ran_on,
        unobserved=probe.problems,
        hints=tuple(_hints(record, tree, files.withheld, probe.code)) if fault else (),
        log_tail=tuple(record.log_tail),
    )


def fault_of(plan: RunPlan, record: RunRecord, history: History) -> str | None:
    """Why the run cannot be compared."""
    problems = record.own_account().problems
    if problems or not history:
        return next(iter(problems), "It logged no metric.")
    shortfall, final = plan.schedule.shortfall(history), plan.schedule.final_step("")
    *_, before, last = plan.schedule.first_step - 1, 0, *logged_steps(history)
    # A trainer that logs every tenth step need not log the twelfth.
    is_between_logs = final is not None and final - last < last - before
    return None if is_between_logs and not plan.recipe.after_metrics else shortfall


def _foreign(code: CodeSeen, tree: TreeCopy, followed: Mapping[str, object]) -> dict[str, str]:
    """The user's version of a file, or an installed one, that the side has its own version of."""
    foreign: dict[str, str] = {}
    apart = [tree.source / name for name in (*tree.ignored, *tree.environments)]
    import_paths = {_import_path(name, tree): name for name in followed}
    for text in code.loaded_outside | code.read_outside:
        path, installed_as = Path(text), text.partition("-packages/")[2]
        if installed_as:
            name = import_paths.get(installed_as)
            is_unused = name and name not in code.used
            # A set-up installs into a layer beside the trees, which links to what it inherits.
            is_own = path.resolve().is_relative_to(tree.copy.parents[1].resolve())
            foreign |= {text: name} if name and is_unused and not is_own else {}
        elif path.is_relative_to(tree.source / tree.part) and path.is_file():
            name = str(path.relative_to(tree.source))
            if any(map(path.is_relative_to, (tree.home, *apart))):
                continue
            own = tree.copy / name
            if not (own.is_file() and filecmp.cmp(own, path, shallow=False)):
                foreign[text] = name
    return foreign


def _import_path(name: str, tree: TreeCopy) -> str:
    """Where an installer would put the file, under site-packages."""
    parts = Path(name).parts
    packages = (
        n for n in range(len(parts) - 1) if "/".join([*parts[: n + 1], "__init__.py"]) in tree.files
    )
    return "/".join(parts[next(packages, len(parts) - 1) :])


def _hints(
    record: RunRecord, tree: TreeCopy, withheld: Mapping[str, str], code: CodeSeen | None
) -> Iterator[str]:
    """What the user's checkout has, and the run seems to have missed."""
    yield f"Its run folder is {shown(Path(record.run_dir))}."
    log, tried = "\n".join(record.log_tail), code.used if code else frozenset()
    missed = [
        name
        for name in withheld
        if Path(name).name.partition(".")[0] in log
        or any(Path(path).is_relative_to(name) for path in tried)
    ]
    remedies = {
        TOO_LARGE: "If the trainer only reads it, list it under compare.inputs in the recipe.",
        OTHER_SOURCES: "Have each side build its own, with --setup COMMAND.",
    }
    for why, remedy in remedies.items():
        if names := [name for name in missed or withheld if withheld[name] == why]:
            yield f"It was not given {some(sorted(names))}, which git ignores: {why}. {remedy}"
    if absent := [name for name in tree.only_in_checkout if Path(name).name in log]:
        yield (
            f"{some(absent)} is in your checkout, and not in this side's commit. Code must be "
            "committed on both sides. List data in .gitignore: both sides get what git ignores."
        )
