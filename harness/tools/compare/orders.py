"""The runs that a comparison asks for, and what they leave. A commit's runs are kept for reuse."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from check_metrics import ConvergeError, History
from check_metrics.controls import prefix_of, without_controls
from check_metrics.language import nodes
from check_metrics.rounding import Trace
from harness.errors import RecipeError
from harness.judge.traces import logged_steps, trace_of
from harness.recipe.identity import fingerprint, training_of
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.plan import Observing, RunPlan, plan_run
from harness.runs.probing import ProbeLog, ProbeSettings, probe_files, read_probe
from harness.runs.record import RunRecord
from harness.stacks.base import Overrides, Switches, switches_of
from harness.tools.compare.sides import Side

MAIN = ""  # the part of a run that is not a control


@dataclass(frozen=True)
class Order:
    plan: RunPlan
    key: str | None = None  # under which the run is kept, if it ends well
    reuse: bool = True  # A run that was kept under the key will do.


@dataclass(frozen=True)
class Ran:
    order: Order
    record: RunRecord
    history: History
    was_kept: bool = False

    @property
    def plan(self) -> RunPlan:
        return self.order.plan

    @cached_property
    def probes(self) -> dict[str, ProbeLog]:
        folders = {MAIN: self.record.run_dir, **self.record.own_account().control_dirs}
        return {part: read_probe(Path(folder)) for part, folder in folders.items()}

    @property
    def fault(self) -> str | None:
        """Why the run itself cannot be compared. Its controls may have problems of their own."""
        own = without_controls(self.history)
        if self.record.cause or not own:
            return next(iter(self.record.own_account().problems), "It logged no metric.")
        shortfall, final = self.plan.schedule.shortfall(own), self.plan.schedule.final_step("")
        *_, before, last = self.plan.schedule.first_step - 1, 0, *logged_steps(own)
        # A trainer that logs every tenth step need not log the twelfth.
        return None if final is not None and final - last < last - before else shortfall

    def trace(self, part: str, ignore: Sequence[str]) -> Trace:
        assert self.plan.observing is not None
        history, schedule = without_controls(self.history), self.plan.schedule
        if part != MAIN:
            prefix, schedule = prefix_of(part), self.plan.controls[part][-1].schedule
            named = ((m, logged) for m, logged in self.history.items() if m.startswith(prefix))
            history = History({metric.removeprefix(prefix): logged for metric, logged in named})
        probed = self.probes[part].history
        return trace_of(history, probed, schedule, self.plan.observing.steps, ignore)


T = TypeVar("T")
# It yields the runs that it needs next, and is sent what they left.
Flow = Generator[list[Order], list[Ran], T]


@dataclass(frozen=True)
class Planner:
    """Plans one side's runs."""

    project: Project
    side: Side
    steps: int
    place: str  # the launcher, and how worktrees are set up
    keeps_schedules: bool = True
    extra: tuple[Override, ...] = ()

    @cached_property
    def full(self) -> RunPlan:
        """As the recipe has it. It is never launched."""
        return plan_run(self.side.template, self.project)

    @cached_property
    def switches(self) -> Switches:
        return switches_of(self.full.stack, self.side.template.outline)

    @property
    def is_short(self) -> bool:
        return self.steps < (self.full.recipe.max_steps or 0)

    def with_overrides(self, overrides: Overrides) -> "Planner":
        return replace(self, extra=_overrides(overrides))

    def short(
        self, seed: int, probe: ProbeSettings, controls: bool = False, after: Ran | None = None
    ) -> Order:
        """`after` is a run that this one belongs with. It is kept only for as long as that is."""
        checks = list(self.control_checks.values()) if controls else []
        plan = self._plan(seed, self._shortening(), checks, Observing(probe, self.steps))
        return Order(plan, self._key(plan, after, nudge=probe.nudge, probe=probe_files()))

    def whole(self, seed: int, after: Ran) -> Order:
        plan = self._plan(seed, {}, [], None)
        return Order(plan, self._key(plan, after))

    @cached_property
    def control_checks(self) -> dict[int, str]:
        """By their place in the recipe, the checks on controls that fit in a short run."""
        shortening = self._shortening()
        texts = replace(
            self.side.template, overrides=self.side.template.overrides + _overrides(shortening)
        ).outline.checks
        fitting = {}
        for place, check in enumerate(self.full.checks):
            if isinstance(check, nodes.ControlCheck) and not texts[place].advisory:
                with suppress(RecipeError):
                    plan = self._plan(0, shortening, [texts[place].check], None)
                    if _can_resume(plan.controls[check.control]):
                        fitting[place] = texts[place].check
        return fitting

    @property
    def controls_left_out(self) -> list[str]:
        checks = (self.full.checks[place] for place in self.control_checks)
        kept = {check.control for check in checks if isinstance(check, nodes.ControlCheck)}
        return [name for name in self.full.controls if name not in kept]

    def _shortening(self) -> Overrides:
        if not self.is_short:
            return {}
        if self.switches.stop_after and self.keeps_schedules:
            return self.switches.stop_after(self.steps)
        whole = self.full.recipe.max_steps or 1
        ends = self.full.recipe.final_steps.items()
        own_axes = {prefix: max(end * self.steps // whole, 1) for prefix, end in ends}
        return {"max_steps": self.steps, **({"final_steps": own_axes} if own_axes else {})}

    def _plan(
        self, seed: int, changes: Overrides, checks: list[str], observing: Observing | None
    ) -> RunPlan:
        template = self.side.template
        # What the user has set by hand wins over the stack's switches.
        given = {".".join(override.key) for override in template.overrides}
        repeatable = {key: v for key, v in self.switches.repeatable.items() if key not in given}
        unjudged: Overrides = {"checks": checks, "log_checks": {}}
        if observing and self.is_short:
            unjudged["after"] = []  # It would look for the last step's checkpoint.
        own = _overrides(repeatable | changes | unjudged)
        template = replace(template, overrides=template.overrides + own + self.extra)
        return plan_run(template, self.project, seed, observing=observing)

    def _key(self, plan: RunPlan, after: Ran | None, **more: object) -> str | None:
        if self.side.is_working_tree or self.extra:
            return None
        outline = plan.template.outline
        return fingerprint(
            {
                "code": [str(self.side.tree), self.side.commit],
                "recipe": [outline.name, training_of(outline), outline.check_texts(False)],
                "controls": {name: outline.controls[name].model_dump() for name in plan.controls},
                "run": [plan.seed, self.steps, after and after.record.id],
                "place": [self.place, hardware_of(plan, self.project)],
                **more,
            }
        )


def required(ran: Ran, side: str) -> Ran:
    """Raises SideFailed unless the run can be compared."""
    if ran.fault:
        raise SideFailed(side, ran)
    return ran


class SideFailed(ConvergeError):
    def __init__(self, side: str, ran: Ran) -> None:
        super().__init__(f"The {side} cannot be compared. {ran.fault}")
        self.side, self.ran = side, ran


def _overrides(values: Overrides) -> tuple[Override, ...]:
    return tuple(Override.of(key, value) for key, value in values.items())


def _can_resume(legs: Sequence[RunPlan]) -> bool:
    """A control that stops where the short run ends has nothing left to resume."""
    ends = [leg.schedule.final_step("") for leg in legs]
    return len(ends) == 1 or None in ends or (ends[0] or 0) < (ends[1] or 0)
