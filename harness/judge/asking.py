"""What the judge is asked, and how it asks in turn for the runs that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from check_metrics.schedule import Schedule
from harness.recipe.model import Evidence, KnownDifference
from harness.runs.comparison import Comparison, StoredTrace
from harness.runs.diff import Diff
from harness.runs.trace import Trace

SideName = Literal["base", "head"]
Rollouts = Literal["live", "record", "replay"]


@dataclass(frozen=True)
class SeedRules:
    """How full runs at paired seeds are judged."""

    checks: Sequence[str] = ()
    gating: Sequence[str] = ()  # those of `checks` that are not advisory
    schedule: Schedule = field(default_factory=Schedule)
    false_alarm: float = 0.01
    max_pairs: int = 0
    margin: float | None = None


@dataclass(frozen=True)
class CellRules:
    """For a cell of `converge verify`. With no control, it asks whether the head has an effect."""

    control: str | None
    took_effect: bool = False  # It is known from elsewhere that the control did.
    evidence: Sequence[Evidence] = ()
    known: Sequence[KnownDifference] = ()


@dataclass(frozen=True)
class Question:
    """All that is known of a comparison before anything runs."""

    known: Comparison  # the recipe, the sides and the expectation, which the result starts from
    obstacle: str | None = None  # why there is no point in launching anything
    diff: Diff = field(default_factory=Diff)
    settings_differ: bool = False
    whole_steps: int | None = None  # of a full run, if the compared runs are shorter
    checked: frozenset[str] = frozenset()  # the metrics that the head's checks read
    checked_on_base: frozenset[str] = frozenset()
    ignore: Sequence[str] = ()
    must_save: bool = False  # The recipe names its checkpoints.
    control_checks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by control
    controls_on_base: frozenset[str] = frozenset()
    controls_alike: frozenset[str] = frozenset()  # with the same settings on both sides
    can_replay: bool = False
    advice: str = ""  # on how to make this stack repeat itself
    require_coverage: bool = False
    allow_untested: bool = False
    allow_same_sides: bool = False  # as on a night with no new commit, which has nothing to do
    confirms: bool = True  # a difference by a second run, before it is red
    cost_margin: float | None = None  # None leaves time and memory out
    # The packages that differ, in the groups that can be swapped between the sides' environments.
    package_groups: Sequence[tuple[str, ...]] = ()
    code_differs: bool = True  # or the settings do, so that more than a package may be to blame
    # For a nightly: the key of the accepted commit's trace, and the trace that was last stored.
    stored_key: str | None = None
    stored: StoredTrace | None = None
    seeds: SeedRules = SeedRules()
    cell: CellRules | None = None


@dataclass(frozen=True)
class Run:
    """One launch of a side. With nothing else given, it is the side's first short run."""

    side: SideName
    repeat: int = 0  # 1, 2 and so on are the same run made again
    nudge: int = 0  # 1, 2 and so on each add their own pattern of rounding errors
    seed: int = 0  # 1, 2 and so on are further seeds
    whole: bool = False  # It trains for all of the recipe's steps.
    control: str = ""
    rollouts: Rollouts = "live"
    # It takes the tokens that the base's first run drew. The base's repeats and nudges always do.
    follows: bool = False
    in_float32: bool = False  # with autocast switched off
    timing: int = 0  # 1, 2 and so on are fresh runs that measure only time and memory
    borrowed: tuple[str, ...] = ()  # the packages that it has as the other side has them


BASE, HEAD = Run("base"), Run("head")


class Needs(Exception):
    """The runs that must be made before the judge can go on.

    One that it has a trace of already must be launched anew, and not taken from the cache.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__(runs)
        self.runs = list(dict.fromkeys(runs))


class SideFailed(Exception):
    def __init__(self, run: Run, trace: Trace) -> None:
        which = f"{run.side}'s control {run.control!r}" if run.control else run.side
        when = ", run again," * bool(run.repeat) or ", in a full run," * run.whole
        super().__init__(f"The {which}{when} cannot be compared. {trace.fault}")
        self.run, self.trace = run, trace


@dataclass(frozen=True)
class Runs:
    """The traces so far. Asking for one that is not among them ends this round of judging.

    `control`, `rollouts` and `in_float32` apply to every run that is asked for, so that one piece
    of code can judge the plain runs and each of those kinds.
    """

    traces: Mapping[Run, Trace]
    control: str = ""
    rollouts: Rollouts = "live"
    in_float32: bool = False
    # Whose code and packages are meant by a side's name, if not its own.
    stand_ins: Mapping[str, Run] = field(default_factory=dict)

    def need(self, *runs: Run) -> list[Trace]:
        """Raises SideFailed unless each went through its whole life."""
        traces = self.attempt(*runs)
        for run, trace in zip(runs, traces, strict=True):
            if trace.fault:
                raise SideFailed(self._in_full(run), trace)
        return traces

    def attempt(self, *runs: Run) -> list[Trace]:
        wanted = list(map(self._in_full, runs))
        if missing := [run for run in wanted if run not in self.traces]:
            raise Needs(missing)
        return [self.traces[run] for run in wanted]

    def need_fresh(self, run: Run) -> None:
        """For a run that an earlier call made, and that may be out of date."""
        if self.attempt(run)[0].is_cached:
            raise Needs([self._in_full(run)])

    def made(self, run: Run) -> Trace | None:
        return self.traces.get(self._in_full(run))

    def _in_full(self, run: Run) -> Run:
        if other := self.stand_ins.get(run.side):
            run = replace(run, side=other.side, borrowed=other.borrowed)
        rollouts = self.rollouts if run.rollouts == "live" else run.rollouts
        control = run.control or self.control
        return replace(run, control=control, rollouts=rollouts, in_float32=self.in_float32)
