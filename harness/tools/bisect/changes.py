"""Finds the commits that change training, by comparing short runs at one seed.

Each search keeps one commit as the base, so that what the judge learns of its rounding serves for
every halving.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from check_metrics import ConvergeError
from check_metrics.rounding import Envelope
from harness.errors import RecipeError
from harness.execution.session import Session
from harness.execution.trees import NotPrepared, Trees
from harness.judge.asking import BASE, HEAD
from harness.judge.measurements import measurements_of, without
from harness.recipe.template import RecipeTemplate
from harness.runs.comparison import Change, Comparison
from harness.runs.diff import Diff
from harness.runs.trace import Trace
from harness.tools.bisect.question import CommitSides, ask
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair, see_through
from harness.tools.compare.request import Request
from harness.tools.compare.side_runs import DEFAULT_SEED

# Past this many, seeds over the whole range cost less than finding them all.
MAX_CHANGES = 8
# If this many halvings in a row find a change in both halves, there are likely more than that.
CROWDED_HALVINGS = 3
MAX_SKIPPED = 6
_MAX_METRICS = 40


class Inconclusive(ConvergeError):
    """Why short runs cannot narrow the search."""


def changing_commits(
    session: Session, template: RecipeTemplate, ends: tuple[str, str]
) -> list[Change]:
    """The search alone, with no budget and no seeds. Raises ConvergeError."""
    question = ask(session.project, session.launcher, template, ends)
    with Trees(question.repository, session.project.home) as trees:
        sides = CommitSides(question, trees, session)
        return ChangeSearch(sides, Launches(session)).find()


@dataclass
class ChangeSearch:
    sides: CommitSides
    launches: Launches
    ends: Comparison | None = None  # of the good end with the bad end, once that is made
    _changes: list[Change] = field(default_factory=list)
    _traces: dict[int, Trace] = field(default_factory=dict)  # by position
    _skipped: set[int] = field(default_factory=set)

    def find(self) -> list[Change]:
        """Oldest first. Raises Inconclusive."""
        question = self.sides.question
        base, last = 0, question.commits
        self.ends = found = self._compared(base, last)
        while base < last and found.finding == "changed":
            base = self._past_next_change(base, found)
            if base < last:
                found = self._compared(base, last)
        if last in self._skipped:
            raise Inconclusive(f"The ends gave no short runs to compare. {found.problems[0]}")
        if not self._changes:
            self.ends = None
            raise Inconclusive(f"The ends train alike for their first {question.steps} steps.")
        return self._changes

    def _past_next_change(self, base: int, to_the_end: Comparison) -> int:
        """Notes the first commit that differs from the base, and returns its position."""
        line, last = self.sides.question.line, self.sides.question.commits
        low, high, found, halvings = base, last, to_the_end, 0
        while True:
            later = self._changes_after(high, to_the_end)
            is_crowded = low == base and later == halvings == CROWDED_HALVINGS
            if len(self._changes) + 1 + later > MAX_CHANGES or (
                is_crowded and last - base > MAX_CHANGES
            ):
                raise Inconclusive("Too many commits change training for short runs to list them.")
            if not (between := [at for at in range(low + 1, high) if at not in self._skipped]):
                break
            if len(self._skipped) > MAX_SKIPPED:
                raise Inconclusive("Too many commits gave no short run to compare.")
            # One that has run already costs nothing.
            middle = min(between, key=lambda at: (at not in self._traces, abs(2 * at - low - high)))
            if (compared := self._compared(base, middle)).finding == "changed":
                high, found, halvings = middle, compared, halvings + 1
            elif middle not in self._skipped:
                low = middle
        if self._traces.get(low, self._traces[base]).packages != self._traces[high].packages:
            blaming = self._judged(self._pair(low, high, sees_code=True), confirms=True)
            found = blaming if blaming.finding == "changed" else found
        elif high == last:
            # The run of any other commit is borne out when it serves as the next base.
            found = self._compared(base, high, confirms=True)
        if found.finding == "changed":
            change = Change(
                commit=line[high].sha,
                subject=line[high].subject,
                first_step=found.first_step or 0,
                stage=found.stage,
                metrics=found.metrics[:_MAX_METRICS],
                weights_moved=found.weights_moved,
                untried=[commit.sha for commit in line[low + 1 : high]],
                blamed=[package for package in found.packages if package.blamed],
            )
            self._changes.append(change)
        return high

    def _changes_after(self, position: int, found: Comparison) -> int:
        """How many the runs so far suggest. It launches nothing, and only says when to give up."""
        runs = []
        for at in sorted(at for at in self._traces if at >= position):
            measured = measurements_of(self._traces[at], (), frozenset())
            runs.append(without(measured, measured.series.keys() - found.metrics))
        return sum(
            bool(Envelope(before, guessed=True).exceeded_by(before, after))
            for before, after in pairwise(runs)
        )

    def _compared(self, base: int, head: int, confirms: bool = False) -> Comparison:
        try:
            self._judged(pair := self._pair(base, head), confirms)
        except (NotPrepared, RecipeError) as error:
            self._skipped.add(head)
            return Comparison(recipe=self.sides.question.template.name, problems=[str(error)])
        if pair.result.finding == "unrepeatable":
            raise Inconclusive(
                f"The recipe differs from itself at one seed, from step {pair.result.first_step}. "
                + pair.question.advice
            )
        if pair.result.finding:
            self._traces |= {base: pair.traces[BASE], head: pair.traces[HEAD]}
        elif not pair.result.same_sides:
            self._skipped.add(head)
        return pair.result

    def _judged(self, pair: Pair, confirms: bool) -> Comparison:
        """Only a comparison that `confirms` its finding also asks which package is to blame."""
        pair.question = replace(pair.question, confirms=confirms)
        (pair,) = see_through(self.launches, [pair])
        return pair.result

    def _pair(self, base: int, head: int, sees_code: bool = False) -> Pair:
        question, sides = self.sides.question, (self.sides.at(base), self.sides.at(head))
        old, new = (side.tree.files for side in sides)
        # As a rule no lines are followed, and the seed is one for all, so that a commit's run
        # serves as a head and then as a base.
        diff = Diff(frozenset(name for name in {*old, *new} if old.get(name) != new.get(name)))
        seed = self.sides.at(question.commits).template.outline.seed
        request = Request(
            steps=question.steps,
            seed=DEFAULT_SEED if seed is None else seed,
            expect="same",
            max_pairs=0,
            allow_untested=True,
        )
        return Pair(question.project, *sides, request, None if sees_code else diff)
