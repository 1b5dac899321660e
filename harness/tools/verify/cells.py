"""Runs cells. Each is two sides of one tree, which go to the judge as any comparison's do."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from harness.judge.asking import BASE, HEAD, CellRules, Question
from harness.runs.comparison import Comparison
from harness.runs.diff import Diff
from harness.runs.verification import EFFECT, PLAIN, Cell
from harness.tools.compare.launching import Finished, Launch, Launches
from harness.tools.compare.pair import Pair, see_through
from harness.tools.compare.request import Request
from harness.tools.compare.side_runs import SideRuns
from harness.tools.compare.sides import Side
from harness.tools.verify.grid import CellPlan, Grid, overrides

NOT_RUN_AGAIN = "The waiver's exact_with was not tried, since it would undo the feature or control."


@dataclass
class CellRunner:
    """`command` is the words that verify this recipe, to which a cell adds its own."""

    launches: Launches
    side: Side
    grid: Grid
    command: Sequence[str]
    launched: int = 0
    first_run: Finished | None = field(default=None, init=False)
    _has_effect: dict[str, bool] = field(default_factory=dict, init=False)

    def run(self, plans: Sequence[CellPlan]) -> list[Cell]:
        """A waiver could hide a second bug, so a waived cell is run again without its excuse."""
        cells = self._side_by_side(plans)
        again = [
            (place, settings, exact)
            for place, (plan, cell) in enumerate(zip(plans, cells, strict=True))
            if cell.waived
            for settings, exact in self.grid.without_excuse(plan).items()
        ]
        found = self._side_by_side([exact for *_, exact in again])
        for (place, settings, _), cell in zip(again, found, strict=True):
            if cell.status != "pass" and cells[place].status != "fail":
                note = f"A waiver covers this cell, but its exact_with does not hold: {settings}."
                cells[place] = cell.model_copy(update={"notes": [note, *cell.notes]})
        for place in set(range(len(cells))) - {place for place, *_ in again}:
            if cells[place].waived and any(one.exact_with for one in plans[place].known):
                cells[place].notes.append(NOT_RUN_AGAIN)
        return cells

    def _side_by_side(self, plans: Sequence[CellPlan]) -> list[Cell]:
        """A run that several of them need is made once."""
        pairs = {
            place: self._pair(plan, took_effect=bool(plan.stop) or self._is_read(plan))
            for place, plan in enumerate(plans)
            if not plan.refusal
        }
        for pair in see_through(self.launches, list(pairs.values())):
            self.launched += pair.result.runs
            self.first_run = self.first_run or pair.finished.get(BASE)
        return [
            self._judged(plan, pairs[place].result) if place in pairs else self.unjudged(plan)
            for place, plan in enumerate(plans)
        ]

    def first_launches(self, plan: CellPlan) -> list[Launch]:
        pair = None if plan.refusal else self._pair(plan)
        return [pair.launch_of(run, self.launches) for run in (BASE, HEAD)] if pair else []

    def unjudged(self, plan: CellPlan) -> Cell:
        chosen = ["--feature", plan.feature or PLAIN, "--control", plan.control or EFFECT]
        return Cell(
            feature=plan.feature,
            control=plan.control,
            set=plan.base | plan.head,
            problems=[plan.refusal] if plan.refusal else [],
            reproduce=shlex.join([*self.command, *chosen]),
        )

    def _judged(self, plan: CellPlan, result: Comparison) -> Cell:
        shared = Cell.model_fields.keys() & Comparison.model_fields.keys() - {
            "feature",
            "reproduce",
        }
        return self.unjudged(plan).model_copy(update={key: getattr(result, key) for key in shared})

    def _is_read(self, plan: CellPlan) -> bool:
        """A control may rightly leave every bit alone. Its settings may still show as a feature."""
        if (name := self.grid.same_as_feature(plan)) and name not in self._has_effect:
            (effect,) = self._side_by_side([self.grid.effect(name)])
            self._has_effect[name] = effect.status == "pass"
        return name is not None and self._has_effect[name]

    def _pair(self, plan: CellPlan, took_effect: bool = False) -> Pair:
        base = self.side.with_overrides(overrides(plan.base))
        head = replace(base.with_overrides(overrides(plan.head)), stop=tuple(overrides(plan.stop)))
        request = Request(steps=plan.steps, seed=self.grid.seed)
        rules = CellRules(plan.control, took_effect, plan.evidence, plan.known)
        project, question_for = self.launches.session.project, partial(_question, plan, rules)
        return Pair(project, base, head, request, Diff(), question_for=question_for)


def _question(
    plan: CellPlan, rules: CellRules, bases: SideRuns, heads: SideRuns, request: Request
) -> Question:
    recipe = heads.side.template.outline
    is_same = bases.side.template.fingerprint == heads.side.template.fingerprint and not plan.stop
    what = f"control {plan.control}" if plan.control else f"feature {plan.feature}"
    return Question(
        Comparison(recipe=recipe.name, seed=heads.seed),
        f"The {what} sets only what the recipe has already. Give it other values."
        if is_same
        else None,
        settings_differ=True,
        ignore=recipe.compare.ignore,
        can_replay=bool(bases.switches.record and heads.switches.replay),
        advice=heads.switches.advice,
        cell=rules,
    )
