"""Finds the commits that change training, from short runs at one seed.

Two commits whose runs are the same have no change between them, so each run halves a stretch.
"""

import math
import secrets
from dataclasses import dataclass, field, replace

from check_metrics import ConvergeError
from check_metrics.names import direction_of
from check_metrics.rounding import Envelope, Trace, gaps_between
from harness.execution.session import Session
from harness.execution.worktrees import NotPrepared
from harness.judge import findings
from harness.judge.traces import says_something, shared_metrics, without
from harness.recipe.template import RecipeTemplate
from harness.runs.comparison import Change
from harness.runs.probing import ProbeSettings
from harness.tools.bisect.question import Question, ask
from harness.tools.compare.driver import fulfil
from harness.tools.compare.examining import Examiner
from harness.tools.compare.orders import MAIN, Flow, Order, Planner, Ran
from harness.tools.compare.sides import DEFAULT_SEED, Side

# Past this many, seeds over the whole range cost less than finding them all.
MAX_CHANGES = 8
MAX_SKIPPED = 6
# A change that lifts a checked metric by this share is not taken for the culprit without seeds.
_CLEARLY_BETTER = 0.05


class Inconclusive(ConvergeError):
    """Why short runs cannot narrow the search."""


def changing_commits(
    session: Session, template: RecipeTemplate, ends: tuple[str, str]
) -> list[Change]:
    """The search alone, with no budget and no seeds. Raises ConvergeError."""
    question = ask(session.project, session.launcher, template, ends)
    flow = ChangeSearch(question, place=secrets.token_hex(4)).find()
    try:
        orders = next(flow)
        while True:
            orders = flow.send(fulfil(session, orders))
    except StopIteration as end:
        return list(end.value)
    finally:
        question.worktrees.remove()


@dataclass
class ChangeSearch:
    question: Question
    place: str  # Runs are taken up again only within one bisection.
    _runs: dict[int, Ran] = field(default_factory=dict)
    _skipped: set[int] = field(default_factory=set)
    _noise: list[str] = field(default_factory=list)
    _repeats: bool = False

    def find(self) -> Flow[list[Change]]:
        """Oldest first. Raises Inconclusive."""
        last = self.question.commits
        yield from self._run(0, last)
        if self._skipped:
            raise Inconclusive("An end of the range gave no short run to compare.")
        good, bad = (self._trace(self._runs[end]) for end in (0, last))
        if not any(says_something(good, metric) for metric in shared_metrics(good, bad)):
            raise Inconclusive("The ends share no metric within their first steps.")
        stretches, changes = [(0, last)], []
        while stretches:
            low, high = stretches.pop()
            if not self._differ(low, high):
                continue
            if (middle := (yield from self._one_between(low, high))) is None:
                yield from self._require_repeatable()
                changes += yield from self._change(low, high)
            else:
                if self._differ(low, middle) and self._differ(middle, high):
                    yield from self._require_repeatable()
                stretches += [(middle, high), (low, middle)]
            if len(changes) + sum(self._differ(*ends) for ends in stretches) > MAX_CHANGES:
                raise Inconclusive(f"Over {MAX_CHANGES} commits change training.")
        if not changes:
            steps = self.question.steps
            raise Inconclusive(f"The ends train alike for their first {steps} steps.")
        return changes

    @property
    def looks_better(self) -> bool:
        """Whether the bad end is clearly ahead on a checked metric, and clearly behind on none."""
        good, bad = (self._trace(self._runs[end]) for end in (0, self.question.commits))
        gains = []
        for metric in {*self.question.plan.checked_metrics} & {*shared_metrics(good, bad)}:
            before, after = (
                sum(t.series[metric].values()) / len(t.series[metric]) for t in (good, bad)
            )
            if direction := direction_of(metric):
                gain = (after - before) / (max(abs(before), abs(after)) or 1)
                gains.append(gain if direction == "higher" else -gain)
        gains = [-math.inf if math.isnan(gain) else gain for gain in gains]
        return bool(gains) and max(gains) > _CLEARLY_BETTER > -min(gains)

    def _planner(self, position: int) -> Planner:
        """Raises NotPrepared."""
        question, commit = self.question, self.question.line[position].sha
        tree = question.worktrees.get(commit)
        template = question.template.in_copy(question.repository, tree)
        side = Side(commit[:10], template, tree, commit, is_working_tree=False)
        return Planner(question.project, side, question.steps, self.place)

    @property
    def _seed(self) -> int:
        seed = self.question.template.outline.seed
        return DEFAULT_SEED if seed is None else seed

    def _order(self, position: int) -> Order:
        return self._planner(position).short(self._seed, ProbeSettings(), controls=True)

    def _run(self, *positions: int) -> Flow[None]:
        try:
            orders = [self._order(position) for position in positions]
        except NotPrepared:
            self._skipped.update(positions)
            return
        for position, ran in zip(positions, (yield orders), strict=True):
            if ran.fault:
                self._skipped.add(position)
                continue
            traces = ((self._trace(other), self._trace(ran)) for other in self._runs.values())
            self._repeats = self._repeats or not all(gaps_between(*pair) for pair in traces)
            self._runs[position] = ran

    def _one_between(self, low: int, high: int) -> Flow[int | None]:
        """The nearest to the middle that runs."""
        for position in sorted(range(low + 1, high), key=lambda at: abs(2 * at - low - high)):
            if len(self._skipped) > MAX_SKIPPED:
                raise Inconclusive("Too many commits gave no short run to compare.")
            if position not in self._skipped:
                yield from self._run(position)
            if position in self._runs:
                return position
        return None

    def _require_repeatable(self) -> Flow[None]:
        """Two commits that ran alike have shown it already."""
        if self._repeats:
            return
        order = self._order(0)
        (again,) = yield [replace(order, key=f"{order.key}-again")]
        if again.fault:
            raise Inconclusive(f"The good end did not run a second time. {again.fault}")
        checked = self.question.plan.checked_metrics
        self._noise = findings.machine_noise(
            self._trace(self._runs[0]), self._trace(again), checked
        )
        good = self._trace(self._runs[0])
        if astray := Envelope(good, guessed=True).exceeded_by(good, self._trace(again)):
            raise Inconclusive(
                f"The recipe differs from itself at one seed, from step {astray[0].step}. "
                + self._planner(0).switches.advice
            )
        self._repeats = True

    def _trace(self, ran: Ran, part: str = MAIN) -> Trace:
        return without(ran.trace(part, self.question.template.outline.compare.ignore), self._noise)

    def _parts(self, low: int, high: int) -> list[str]:
        """The main run, and each control, in which these commits differ."""
        before, after = self._runs[low], self._runs[high]
        traces = {
            part: (self._trace(before, part), self._trace(after, part))
            for part in before.probes
            if part in after.probes
        }
        return [part for part, pair in traces.items() if Envelope(pair[0]).exceeded_by(*pair)]

    def _differ(self, low: int, high: int) -> bool:
        return bool(self._parts(low, high))

    def _change(self, low: int, high: int) -> Flow[list[Change]]:
        """The list is empty if it is only rounding."""
        line, ignore = self.question.line, self.question.template.outline.compare.ignore
        for part in self._parts(low, high):
            examined = yield from Examiner(
                self._planner(low),
                self._planner(high),
                self._seed,
                self._runs[low],
                self._runs[high],
                self.question.plan.checked_metrics,
                ignore,
                part,
                self._noise,
            ).examine_repeatable()
            if examined.finding == "changed":
                moves = findings.moves_of(examined.beyond, examined.base)
                change = Change(
                    commit=line[high].sha,
                    subject=line[high].subject,
                    first_step=examined.beyond[0].step,
                    stage=findings.earliest_stage(examined.beyond),
                    metrics=[move.metric for move in moves[: findings.MAX_MOVES]],
                    weights_moved=findings.weights_moved(examined.base, examined.head),
                    untried=[commit.sha for commit in line[low + 1 : high]],
                )
                return [change]
        return []
