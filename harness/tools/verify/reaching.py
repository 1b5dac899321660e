"""Takes a comparison to changed lines that the plain recipe never runs, by switching features on.

The conditions around those lines say which features to try. Each is run on the head, and those
that reach more of the change are compared with the base. A feature that the base does not have
cannot be compared, so its cells are verified instead.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from check_metrics import ConvergeError
from check_metrics.english import counted
from check_metrics.verdict import worst
from harness.judge.asking import BASE, HEAD, Question
from harness.judge.coverage import coverage_of
from harness.runs.comparison import Comparison
from harness.stacks.base import Overrides
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair, see_through
from harness.tools.compare.question import question_of
from harness.tools.compare.request import Request
from harness.tools.compare.side_runs import SideRuns
from harness.tools.verify.grid import CellPlan, Grid, overrides
from harness.tools.verify.guards import Guards, likeliest
from harness.tools.verify.verifying import Verifier, VerifyRequest, forking, grid_of

MAX_TRIED = 8  # Each is one short run of the head.
_MAX_GUARDS_NAMED = 5
Lines = dict[str, list[int]]


def reach_the_change(launches: Launches, pair: Pair, request: Request) -> None:
    """Adds what the features show to `pair.result`."""
    if pair.result.finding is None or pair.result.status == "fail" or not request.is_of_commits:
        return
    with forking(launches.session) as session:
        search = _Search(Launches(session), pair, request, dict(pair.result.not_executed))
        try:
            search.run()
        except ConvergeError as error:
            search.problems.append(f"The recipe's features could not be tried. {error}")
    if search.reached:
        _judge_again(launches, pair, search.missed)
    pair.result = search.joined_with(pair.result)


@dataclass
class _Search:
    launches: Launches
    pair: Pair
    request: Request
    missed: Lines
    reached: dict[str, int] = field(default_factory=dict)  # how many more lines each one runs
    compared: dict[str, Comparison] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    runs: int = 0

    @cached_property
    def _grid(self) -> Grid:
        heads = self.pair.sides["head"]
        return grid_of(self.launches.session, heads.side, heads.seed)

    @cached_property
    def _new(self) -> list[str]:
        """The head's features that the base lacks."""
        with suppress(ConvergeError):
            bases = self.pair.sides["base"]
            old = grid_of(self.launches.session, bases.side, bases.seed).features
            return [name for name in self._grid.features if name not in old]
        return []

    def run(self) -> None:
        if not self._grid.features:
            return
        untried = self._candidates() if self.missed or self._new else {}
        for name in self._new:
            self._reaches_more(name, self._pair(untried.pop(name)))
            self._verify(name)
        for _ in range(MAX_TRIED):
            own = {name: self._own(plan) for name, plan in untried.items()}
            text = " ".join(one for found in self._conditions().values() for one in found)
            if not (ranked := likeliest(text, own)):
                return
            pair = self._pair(untried.pop(name := ranked[0]))
            if self._reaches_more(name, pair):
                self._compare(name, pair)
                if self.compared[name].status == "fail":
                    return

    def joined_with(self, plain: Comparison) -> Comparison:
        """The worst of the comparisons stands, and says under which feature it was made."""
        status = worst([plain.status, *(one.status for one in self.compared.values())])
        worse = (n for n, one in self.compared.items() if one.status == status != plain.status)
        result = self.compared[name] if (name := next(worse, None)) else plain
        notes = [
            f"With {feature} on, {counted(count, 'more changed line')} ran, and the finding is "
            f"{self.compared[feature].finding}."
            for feature, count in self.reached.items()
            if feature != name and feature not in self._new
        ]
        notes += [n for f, one in self.compared.items() if f in self._new for n in one.notes]
        own = {
            "status": worst([status, "incomplete" if self.problems else "pass"]),
            "feature": name or next(iter(self.reached), None),
            "not_executed": self.missed,
            "guards": {name: own[:_MAX_GUARDS_NAMED] for name, own in self._conditions().items()},
            "change_ran": bool(self.reached) or plain.change_ran,
            "notes": list(dict.fromkeys([*result.notes, *notes])),
            "problems": [*result.problems, *self.problems],
            "runs": plain.runs + self.runs,
            "reproduce": plain.reproduce,
            "files": plain.files,
        }
        return result.model_copy(update=own)

    def _candidates(self) -> dict[str, CellPlan]:
        """A control reaches code too, such as that of a resume."""
        grid = self._grid
        return grid.cells(None) | {name: grid.effect(name) for name in grid.features}

    def _own(self, plan: CellPlan) -> Overrides:
        settings = plan.base | plan.head
        return {k: v for k, v in settings.items() if k not in self._grid.common or k in plan.head}

    def _pair(self, plan: CellPlan) -> Pair | None:
        if plan.refusal:
            return None
        settings, stop = overrides(plan.base | plan.head), tuple(overrides(plan.stop))
        base, head = (
            replace(self.pair.sides[name].side.with_overrides(settings), stop=stop)
            for name in ("base", "head")
        )
        request = replace(self.request, steps=self.request.steps or plan.steps)
        project, diff = self.launches.session.project, self.pair.question.diff
        with suppress(ConvergeError):  # The base's stack or recipe refuses these settings.
            return Pair(project, base, head, request, diff, question_for=_question)
        return None

    def _reaches_more(self, name: str, pair: Pair | None) -> bool:
        if pair is None or not self.missed:
            return False
        (head,) = self.launches.get([pair.launch_of(HEAD, self.launches)])
        self.runs += head.launches
        if head.trace.fault:
            # The change may be what broke it, which only a run of the base can tell.
            (base,) = self.launches.get([pair.launch_of(BASE, self.launches)])
            self.runs += base.launches
            if not base.trace.fault:
                self.problems.append(f"With {name} on, only the head fails. {head.trace.fault}")
            return False
        no_base = replace(head.trace, code=None)
        unrun = coverage_of(pair.question.diff, [no_base], [head.trace]).not_executed
        still = {f: [n for n in lines if n in unrun.get(f, ())] for f, lines in self.missed.items()}
        if more := _count(self.missed) - _count(still):
            self.reached[name] = more
            self.missed = {file: lines for file, lines in still.items() if lines}
        return bool(more)

    def _compare(self, name: str, pair: Pair | None) -> None:
        assert pair is not None
        (judged,) = see_through(self.launches, [pair])
        self.runs += judged.result.runs
        self.compared[name] = judged.result
        if judged.traces[BASE].fault and name in self._grid.features:
            self._new.append(name)  # The base has a word for it, but cannot run it.
            self._verify(name)

    def _verify(self, name: str) -> None:
        project, heads = self.launches.session.project, self.pair.sides["head"]
        selector = project.catalog.selector_of(project.catalog.one(heads.side.template.name))
        request = VerifyRequest(features=[name], seed=self.request.seed)
        found = Verifier(self.launches, heads.side, selector, request).result()
        self.runs += found.runs
        if name in found.uncovered:
            return  # Its value was a guess. Its lines are still reported if they did not run.
        said = [f"{cause.summary} Repeat it: {cause.example.reproduce}" for cause in found.causes]
        outcome = "did not all pass" if found.causes else "passed"
        cells = counted(len(found.cells), "cell")
        note = f"The feature {name} is new, so its {cells} ran, and {outcome}."
        verdict = {"status": found.status, "notes": [note], "problems": [*found.problems, *said]}
        self.compared[name] = self.pair.result.model_copy(update=verdict)

    @cached_property
    def _guards(self) -> dict[str, Guards]:
        guards, tree = {}, self.pair.sides["head"].side.tree
        for name in {file for changed in self.missed for file, _ in self._places(changed)}:
            with suppress(OSError, SyntaxError, ValueError):
                guards[name] = Guards((tree.copy / name).read_bytes())
        return guards

    def _places(self, name: str) -> Iterator[tuple[str, int]]:
        """The lines that a file's missed lines wait for: themselves, and what uses them."""
        for edit in self.pair.question.diff.code.get(name, ()):
            if edit.line in self.missed[name]:
                yield from ((file, one.line) for file, one in ((name, edit), *edit.uses))

    def _conditions(self) -> dict[str, list[str]]:
        """By file, the conditions under which its changed lines that never ran would."""
        guards = self._guards
        found = {
            name: dict.fromkeys(
                condition
                for file, line in dict.fromkeys(self._places(name))
                if file in guards and (condition := guards[file].condition(line))
            )
            for name in self.missed
        }
        return {name: list(conditions) for name, conditions in found.items() if conditions}


def _question(bases: SideRuns, heads: SideRuns, request: Request) -> Question:
    """Coverage and the recipe's controls are judged on the plain comparison."""
    return replace(
        question_of(bases, heads, request),
        obstacle=None,
        must_save=False,
        control_checks={},
        controls_on_base=frozenset(),
        controls_alike=frozenset(),
        require_coverage=False,
        allow_untested=True,
    )


def _judge_again(launches: Launches, pair: Pair, missed: Lines) -> None:
    """Now that some of the change has run."""
    is_strict = pair.question.require_coverage and bool(missed)
    pair.question = replace(pair.question, allow_untested=True, require_coverage=is_strict)
    pair.ask(launches)


def _count(lines: Mapping[str, list[int]]) -> int:
    return sum(map(len, lines.values()))
