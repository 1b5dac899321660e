"""Finds the commits that change training, by comparing short runs at one seed.

Each search keeps one commit as the base, so that what the judge learns of its rounding serves for
every halving.
"""

from dataclasses import dataclass, field, replace

from check_metrics import ConvergeError
from harness.execution.session import Session
from harness.execution.trees import NotPrepared
from harness.recipe.template import RecipeTemplate
from harness.runs.comparison import Change, Comparison
from harness.runs.diff import Diff
from harness.tools.bisect.question import Question, ask
from harness.tools.compare.comparing import see_through
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair
from harness.tools.compare.request import Request

# Past this many, seeds over the whole range cost less than finding them all.
MAX_CHANGES = 8
MAX_SKIPPED = 6
_MAX_METRICS = 40


class Inconclusive(ConvergeError):
    """Why short runs cannot narrow the search."""


def changing_commits(
    session: Session, template: RecipeTemplate, ends: tuple[str, str]
) -> list[Change]:
    """The search alone, with no budget and no seeds. Raises ConvergeError."""
    question = ask(session.project, session.launcher, template, ends)
    with question.trees:
        return ChangeSearch(question, Launches(session)).find()


@dataclass
class ChangeSearch:
    question: Question
    launches: Launches
    _skipped: set[int] = field(default_factory=set)

    def find(self) -> list[Change]:
        """Oldest first. Raises Inconclusive."""
        base, last, changes = 0, self.question.commits, list[Change]()
        while base < last and (found := self._compared(base, last)).finding == "changed":
            if len(changes) == MAX_CHANGES:
                raise Inconclusive(f"Over {MAX_CHANGES} commits change training.")
            base, change = self._first_change(base, last, found)
            changes.append(change)
        if last in self._skipped:
            raise Inconclusive(f"The ends gave no short runs to compare. {found.problems[0]}")
        if not changes:
            steps = self.question.steps
            raise Inconclusive(f"The ends train alike for their first {steps} steps.")
        return changes

    def _first_change(self, base: int, high: int, found: Comparison) -> tuple[int, Change]:
        low, line = base, self.question.line
        while between := [at for at in range(low + 1, high) if at not in self._skipped]:
            if len(self._skipped) > MAX_SKIPPED:
                raise Inconclusive("Too many commits gave no short run to compare.")
            middle = min(between, key=lambda at: abs(2 * at - low - high))
            if (compared := self._compared(base, middle)).finding == "changed":
                high, found = middle, compared
            elif middle not in self._skipped:
                low = middle
        return high, Change(
            commit=line[high].sha,
            subject=line[high].subject,
            first_step=found.first_step or 0,
            stage=found.stage,
            metrics=found.metrics[:_MAX_METRICS],
            weights_moved=found.weights_moved,
            untried=[commit.sha for commit in line[low + 1 : high]],
        )

    def _compared(self, base: int, head: int) -> Comparison:
        question = self.question
        try:
            sides = [question.side_at(question.line[at]) for at in (base, head)]
        except NotPrepared as error:
            self._skipped.add(head)
            return Comparison(recipe=question.template.name, problems=[str(error)])
        old, new = (side.tree.files for side in sides)
        # No lines are followed, so that a commit's run serves as a head and then as a base.
        diff = Diff(frozenset(name for name in {*old, *new} if old.get(name) != new.get(name)))
        request = Request(steps=question.steps, expect="same", max_pairs=0)
        pair = Pair(question.project, sides[0], sides[1], request, diff)
        pair.question = replace(pair.question, confirms=False)
        (pair,) = see_through(self.launches, [pair])
        if pair.result.finding == "unrepeatable":
            raise Inconclusive(
                f"The recipe differs from itself at one seed, from step {pair.result.first_step}. "
                + pair.question.advice
            )
        if pair.result.finding is None and not pair.result.same_sides:
            self._skipped.add(head)
        return pair.result
