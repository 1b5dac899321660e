"""Two sides on their way to a result: it asks the judge, and keeps what the runs show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from check_metrics import History
from check_metrics.names import is_machine_quantity
from harness.execution.budget import Budget
from harness.execution.cost import estimate_gpu_hours
from harness.judge.asking import BASE, HEAD, Needs, Question, Run
from harness.judge.comparison import judge
from harness.recipe.identity import fingerprint
from harness.recipe.project import Project
from harness.runs.comparison import Comparison
from harness.runs.diff import Diff
from harness.runs.trace import Trace
from harness.tools.compare.launching import Finished, Launch, Launches
from harness.tools.compare.question import diff_of, question_of
from harness.tools.compare.request import Request
from harness.tools.compare.side_packages import mixed_environment
from harness.tools.compare.side_runs import DEFAULT_SEED, DEFAULT_STEPS, SideRuns
from harness.tools.compare.sides import Side, paired


class Pair:
    """Two sides, and the traces that they have left so far. `result` is set once it is judged.

    With `launches_head`, the head's first runs are made anew even where the cache has them.
    """

    result: Comparison

    def __init__(
        self,
        project: Project,
        base: Side,
        head: Side,
        request: Request,
        diff: Diff | None = None,
        launches_head: bool = False,
        question_for: Callable[[SideRuns, SideRuns, Request], Question] = question_of,
    ) -> None:
        base, head = paired(base, head)
        recipe = head.template.outline
        # A change cannot shorten its own comparison.
        asked = (base, head) if request.is_of_commits else (head,)
        steps = request.steps or max(
            side.template.outline.compare.steps or DEFAULT_STEPS for side in asked
        )
        seed = next(seed for seed in (request.seed, recipe.seed, DEFAULT_SEED) if seed is not None)
        diff = diff_of(project, base, head) if diff is None else diff
        self.sides = {
            "base": SideRuns(project, base, steps, seed, diff.of_the_base()),
            "head": SideRuns(project, head, steps, seed, diff),
        }
        self.question = question_for(self.sides["base"], self.sides["head"], request)
        self.finished: dict[Run, Finished] = {}
        self.traces: dict[Run, Trace] = {}
        self._launches_head, self._launched = launches_head, 0

    def ask(self, launches: Launches) -> dict[Run, Launch]:
        """What the judge needs next. Nothing, if it has given its result."""
        while isinstance(answer := judge(self.question, self.traces), Needs):
            if not self._is_over_budget(answer.runs, launches.session.budget):
                return {run: self.launch_of(run, launches) for run in answer.runs}
        self.result = answer.model_copy(update={"runs": self._launched})
        return {}

    def take(self, finished: dict[Run, Finished]) -> None:
        if finished.keys() & self.traces.keys():  # One was out of date, and so others may be.
            self.traces = {run: trace for run, trace in self.traces.items() if not trace.is_cached}
            self.traces = {r: t for r, t in self.traces.items() if not r.follows}
        for run, one in finished.items():
            self.finished[run], self.traces[run] = one, one.trace
            self._launched += one.launches
        if self._base_cannot_stop_early():
            self.sides = {n: replace(side, keeps_schedules=False) for n, side in self.sides.items()}
            self.traces.clear()

    def excuse(self) -> None:
        """Judges again, now that another recipe has run some of the change."""
        self.question.known.reproduce += " --allow-untested" * (not self.question.allow_untested)
        self.question = replace(self.question, allow_untested=True)
        answer = judge(self.question, self.traces)
        assert isinstance(answer, Comparison)
        self.result = answer.model_copy(update={"runs": self._launched})

    def launch_of(self, run: Run, launches: Launches) -> Launch:
        side, recording = self.sides[run.side], self.traces.get(Run("base", rollouts="record"))
        if run.borrowed:
            own, other = side.side, self.sides["head" if run.side == "base" else "base"].side
            everything = sum(map(len, self.question.package_groups))
            mixed = mixed_environment(own.tree, other.tree, run.borrowed, everything)
            side = replace(side, side=own.in_environment(mixed))
        if run.timing:
            side = replace(side, node=self.traces[HEAD].usage.node)
        folder = Path(recording.run_dir) if recording and run.rollouts == "replay" else None
        leading = replace(run, side="base", repeat=0, nudge=0, follows=False)
        leader = self.traces.get(replace(leading, borrowed=()) if run.follows else leading)
        follows = run.follows or (run.side == "base" and (run.repeat or run.nudge))
        legs = side.legs(run, folder, leader.tensors.draws if leader and follows else {})
        # A repeat or a nudged run says something only beside the first run that it was made for.
        first = (
            self.traces.get(replace(run, repeat=0, nudge=0)) if run.repeat or run.nudge else None
        )
        key = launches.cache.key_of(
            legs[-1],
            stop=[legs[0].template.fingerprint, len(legs)],
            repeat=[run.repeat, run.timing, first and _digest(first)],
            records=run.rollouts == "record",
        )
        legs = (side.recording(legs[0]),) if run.rollouts == "record" else legs
        is_anew = (
            run in self.traces
            or bool(run.timing)
            or (run.side == "head" and self._launches_head and not run.whole)
        )
        return Launch(legs, key, not is_anew, folder)

    def _is_over_budget(self, runs: list[Run], budget: Budget | None) -> bool:
        """If so, the judge is told in place of each trace. Only full runs count."""
        side, whole = self.sides["head"], [run for run in runs if run.whole]
        if not (whole and budget):
            return False
        hours = len(whole) * (estimate_gpu_hours(side.full, side.project) or 0)
        if refusal := budget.spend("More seeds", hours):
            unmade = Trace("", History({}), side.full.schedule, None, refusal, refusal=refusal)
            self.traces |= dict.fromkeys(whole, unmade)
        return bool(refusal)

    def _base_cannot_stop_early(self) -> bool:
        """The base's trainer may be older than the stack's switch for that."""
        base, head, side = self.traces.get(BASE), self.traces.get(HEAD), self.sides["base"]
        uses_switch = side.is_short and side.switches.stop_after and side.keeps_schedules
        refuses = base and head and base.fault and not base.history and not head.fault
        return bool(uses_switch and refuses)


def see_through(launches: Launches, pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Makes the runs that the judge asks for, side by side. Yields each pair once it is judged."""
    while pairs:
        wanted = {pair: pair.ask(launches) for pair in pairs}
        yield from (pair for pair in pairs if not wanted[pair])
        pairs = [pair for pair in pairs if wanted[pair]]
        finished = iter(launches.get([one for pair in pairs for one in wanted[pair].values()]))
        for pair in pairs:
            pair.take({run: next(finished) for run in wanted[pair]})


def _digest(trace: Trace) -> str:
    logged = {m: points for m, points in trace.history.items() if not is_machine_quantity(m)}
    return fingerprint({"logged": logged, "tensors": trace.tensors.fingerprints})
