"""A verification from top to bottom.

First each feature is compared with what it needs, to see that it has an effect. Then each control
runs under the plain recipe and under every feature that had one. Last come the rows of `--pairs`.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from check_metrics import ConvergeError
from check_metrics.english import counted, some
from check_metrics.verdict import worst
from harness.execution.budget import BudgetError, limit_of
from harness.execution.cost import estimate, format_gpu_hours, gpu_hours
from harness.execution.events import Notice
from harness.execution.runner import missing_requirement
from harness.execution.session import Session
from harness.execution.trees import NotPrepared, Trees
from harness.git import commit_named, repository_of
from harness.launchers.forking import ForkingLauncher
from harness.launchers.local import LocalLauncher
from harness.recipe.overrides import Override
from harness.recipe.template import RecipeTemplate
from harness.runs.masking import secrets_of
from harness.runs.plan import plan_run
from harness.runs.verification import EFFECT, Cell, Preview, Verification
from harness.secrets import mask_data
from harness.tools.compare.launching import Launches
from harness.tools.compare.side_runs import DEFAULT_SEED
from harness.tools.compare.sides import Side, make_side
from harness.tools.verify.causes import causes_of
from harness.tools.verify.cells import CellRunner
from harness.tools.verify.grid import CellPlan, Grid, VerifyError, matching
from harness.tools.verify.pairs import Pairs
from harness.tools.verify.rows import Row
from harness.tools.verify.storing import store

# The traces of so many features are held in memory at once.
_FEATURES_AT_ONCE = 6
NOTHING_TO_VERIFY = (
    "It has no feature and no control, and its stack brings none. "
    "Add them under `features` and `controls`."
)
WRONG_GUESS = (
    "It is new to this release of converge, and a guessed value showed no effect. "
    "Give it a value and its `needs` under `features`."
)


@dataclass(frozen=True)
class VerifyRequest:
    """What is None is left to the recipe, and then to the default."""

    features: Sequence[str] = ()  # globs
    controls: Sequence[str] = ()
    pairs: bool = False
    commit: str | None = None  # in place of the working tree
    overrides: tuple[Override, ...] = ()
    steps: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, int) and self.steps >= 2):
            raise VerifyError(f"steps is {self.steps!r}. Give a whole number, 2 or more.")

    def words(self, selector: str, commit: str | None, seed: int) -> list[str]:
        """Of the command, but for the choice of cells."""
        words = ["converge", "verify", selector, *(["--commit", commit[:12]] if commit else [])]
        words += [word for override in self.overrides for word in ("--set", override.text)]
        words += ["--steps", str(self.steps)] * bool(self.steps)
        return words + ["--seed", str(seed)] * (self.seed is not None)


def verify_recipes(
    session: Session,
    selectors: Sequence[str],
    suite: str | None,
    request: VerifyRequest,
    on_result: Callable[[Verification], None] | None = None,
) -> list[Verification]:
    templates = session.project.catalog.select(selectors, suite)
    return verify(session, templates, request, on_result, suite)


def verify(
    session: Session,
    templates: Sequence[RecipeTemplate],
    request: VerifyRequest,
    on_result: Callable[[Verification], None] | None = None,
    suite: str | None = None,
) -> list[Verification]:
    results = []
    with prepared(session, templates, request) as verifiers:
        if (limit := limit_of(suite, session.project)) is not None:
            hours = sum(verifier.preview().gpu_hours or 0 for verifier in verifiers)
            if hours > limit:
                raise BudgetError(
                    f"These cells come to {format_gpu_hours(hours)}, over the budget of "
                    f"{limit:g}. Raise suites.{suite}.gpu_hours, or give --feature or --control."
                )
        for verifier in verifiers:
            results.append(result := verifier.result())
            store(session, result, verifier.runner.first_run)
            if on_result:
                on_result(result)
    return results


def preview(
    session: Session, templates: Sequence[RecipeTemplate], request: VerifyRequest
) -> list[Preview]:
    with prepared(session, templates, request) as verifiers:
        return [verifier.preview() for verifier in verifiers]


@contextmanager
def forking(session: Session) -> Iterator[Session]:
    """For short runs. Those on this machine are forked, where a recipe says what to import."""
    with ExitStack() as stack:
        is_local = type(session.launcher) is LocalLauncher
        launcher = stack.enter_context(closing(ForkingLauncher())) if is_local else session.launcher
        yield replace(session, launcher=launcher, trigger="compare", judge_controls=None)


def grid_of(session: Session, side: Side, seed: int | None, steps: int | None = None) -> Grid:
    """Also tells a forking launcher what this recipe's runs import."""
    seed = next(s for s in (seed, side.template.outline.seed, DEFAULT_SEED) if s is not None)
    grid = Grid(session.project, side.template, side.tree.copy, seed, steps)
    modules = [*grid.of_stack.preload, *grid.recipe.verify.preload]
    if modules and isinstance(session.launcher, ForkingLauncher):
        python = grid.of_stack.python or grid.plan.job.command[:1]
        if grid.of_stack.python or Path(python[0]).name.startswith("python"):
            session.launcher.preload(grid.recipe.name, python, modules)
    return grid


@contextmanager
def prepared(
    session: Session, templates: Sequence[RecipeTemplate], request: VerifyRequest
) -> Iterator[list["Verifier"]]:
    """Every recipe is planned before any of them runs, so that a mistake costs nothing."""
    project, verifiers = session.project, []
    with ExitStack() as stack:
        launches = Launches(stack.enter_context(forking(session)))
        trees: dict[Path, Trees] = {}
        for filed in templates:
            template = replace(filed, overrides=filed.overrides + request.overrides)
            source = plan_run(template, project).job.cwd.resolve()
            try:
                source = repository_of(source)
            except ConvergeError:
                if request.commit:
                    raise
            commit = commit_named(source, "--commit", request.commit) if request.commit else None
            if source not in trees:
                trees[source] = stack.enter_context(Trees(source, project.home))
            try:
                side = make_side(project, trees[source], template, commit)
            except NotPrepared as error:
                raise VerifyError(f"{filed.name} cannot be prepared. {error}") from None
            verifiers.append(Verifier(launches, side, project.catalog.selector_of(filed), request))
        yield verifiers


class Verifier:
    """One recipe on one tree. Raises ConvergeError if it cannot be planned."""

    def __init__(
        self, launches: Launches, side: Side, selector: str, request: VerifyRequest
    ) -> None:
        self._session, self._request, self._tree = launches.session, request, side.tree
        self._grid = grid = grid_of(launches.session, side, request.seed, request.steps)
        grid.check()
        commit = None if side.tree.is_edited else side.tree.commit
        self.runner = CellRunner(launches, side, grid, request.words(selector, commit, grid.seed))
        self._rows = {name: grid.cells(name) for name in grid.chosen_features(request.features)}
        names = [EFFECT, *grid.cells(None), *(name for row in self._rows.values() for name in row)]
        for name in set(request.controls) & grid.of_stack.all_controls.keys() - set(names):
            if why := grid.uncovered().get(name):
                raise VerifyError(f"{grid.recipe.name} has no control {name!r}. {why}")
        self._controls = matching("control", request.controls, grid.recipe.name, names)

    def result(self) -> Verification:
        grid, request, tree = self._grid, self._request, self._tree
        held = grid.recipe.quarantine_in_force()
        globs = (("--feature", request.features), ("--control", request.controls))
        chosen = [word for flag, given in globs for glob in given for word in (flag, glob)]
        result = Verification(
            recipe=grid.recipe.name,
            notes=list(grid.unmatched_globs()),
            uncovered=self._uncovered(),
            commit=tree.commit or tree.checked_out,
            seed=grid.seed,
            quarantine=str(held) if held else None,
            reproduce=shlex.join([*self.runner.command, *chosen, *["--pairs"] * request.pairs]),
        )
        if obstacle := self._obstacle():
            result.problems.append(obstacle)
            return result
        result.cells = self._single_cells()
        for name in self._wrong_guesses(result.cells):
            result.cells = [cell for cell in result.cells if cell.feature != name]
            result.uncovered[name] = WRONG_GUESS
        if not result.cells:
            result.problems.append(f"{some([str(name) for name in self._rows])}: {WRONG_GUESS}")
            return result
        for pairs in self._pairs(list(result.cells)) if request.pairs else ():
            self._say(f"Before the pairs under {pairs.control}", result.cells)
            result.cells += pairs.cells()
        settings = {cell.feature: grid.settings_of(cell.feature) for cell in result.cells}
        result.causes = causes_of(result.cells, settings)
        result.status = worst(cell.status for cell in result.cells)
        result.runs = self.runner.launched
        if not (request.features or request.controls):
            result.unused_waivers = self._unused_waivers(result.cells)
        if grid.of_stack.untried:
            result.notes.append(
                f"The features and controls of the {grid.recipe.stack} stack were written from "
                "its source, and had never been run. Suspect them too, if a cell fails."
            )
        return Verification.model_validate(
            mask_data(result.model_dump(), secrets_of(grid.plan.recipe).mask)
        )

    def preview(self) -> Preview:
        grid, runner = self._grid, self.runner
        plans = [*self._effects(list(self._rows)), *self._controlled(list(self._rows))]
        if self._request.pairs:
            runnable = [runner.unjudged(plan) for plan in plans if not plan.refusal]
            for pairs in self._pairs([c.model_copy(update={"status": "pass"}) for c in runnable]):
                plans += pairs.plans().values()
        wanted = {one.key: one for plan in plans for one in runner.first_launches(plan)}
        due = [one for key, one in wanted.items() if not runner.launches.cache.find(key)]
        whole = estimate(replace(grid.plan, controls={}), self._session.project)
        steps = sum(one.legs[-1].observing.steps or 0 for one in due if one.legs[-1].observing)
        seconds = whole.seconds * steps / (grid.recipe.max_steps or steps or 1) if whole else None
        return Preview(
            recipe=grid.recipe.name,
            cells=list(map(runner.unjudged, plans)),
            runs=sum(len(one.legs) for one in due),
            cached=len(wanted) - len(due),
            seconds=seconds,
            basis=whole.basis if whole else None,
            gpu_hours=seconds and gpu_hours(grid.plan, seconds),
            notes=list(grid.unmatched_globs()),
            uncovered=self._uncovered(),
            problems=list(filter(None, [None if plans else self._obstacle()])),
        )

    def _obstacle(self) -> str | None:
        features = list(self._rows)
        if self._effects(features) or self._controlled(features):
            return missing_requirement(self._grid.plan, self._session.launcher)
        if self._request.features or self._request.controls:
            return "No cell has both that feature and that control."
        return NOTHING_TO_VERIFY

    def _effects(self, features: Sequence[str | None]) -> list[CellPlan]:
        """A feature's effect is needed whichever of its controls is asked for."""
        return [
            self._grid.effect(name)
            for name in features
            if name in self._grid.features
            if EFFECT in self._controls or self._controlled([name])
        ]

    def _controlled(self, features: Sequence[str | None]) -> list[CellPlan]:
        rows = (self._rows[name] for name in features)
        return [plan for row in rows for name, plan in row.items() if name in self._controls]

    def _single_cells(self) -> list[Cell]:
        features, cells = list(self._rows), list[Cell]()
        for start in range(0, len(features), _FEATURES_AT_ONCE):
            few = features[start : start + _FEATURES_AT_ONCE]
            effects = self.runner.run(self._effects(few))
            idle = {cell.feature: _why_idle(cell) for cell in effects if cell.status != "pass"}
            plans = [
                replace(p, refusal=idle.get(p.feature, p.refusal)) for p in self._controlled(few)
            ]
            cells += [*effects, *self.runner.run(plans)]
            if start + len(few) < len(features):
                self._say(f"{start + len(few)} of {len(features)} features", cells)
        return sorted(cells, key=lambda cell: features.index(cell.feature))

    def _wrong_guesses(self, cells: Sequence[Cell]) -> list[str]:
        idle = {cell.feature for cell in cells if cell.control is None and cell.status != "pass"}
        own = self._grid.recipe.features
        return [name for name in self._grid.of_stack.guessed if name in idle and name not in own]

    def _pairs(self, singles: Sequence[Cell]) -> list[Pairs]:
        suspects = list[Row]()
        controls = (name for name in self._controls if name != EFFECT)
        return [Pairs(self.runner, name, singles, suspects) for name in controls]

    def _unused_waivers(self, cells: Sequence[Cell]) -> list[str]:
        offered = [
            one for row in self._rows.values() for plan in row.values() for one in plan.known
        ]
        return list(
            dict.fromkeys(
                one.reason
                for one in (*self._grid.recipe.verify.waive, *offered)
                if not any(cell.waived == one.reason for cell in cells)
            )
        )

    def _uncovered(self) -> dict[str, str]:
        """Of the features or the controls, if all of them were asked for."""
        request, controls = self._request, self._grid.of_stack.all_controls
        return {
            name: why
            for name, why in self._grid.uncovered().items()
            if not (request.controls if name in controls else request.features)
        }

    def _say(self, done: str, cells: Sequence[Cell]) -> None:
        red = sum(cell.status != "pass" for cell in cells)
        text = f"{done}: {counted(len(cells), 'cell')} so far, of which {red} did not pass."
        self._session.listener(Notice(f"{self._grid.recipe.name}: {text}"))


def _why_idle(effect: Cell) -> str:
    """The same words as the feature's own cell has, so that all of its row is one cause."""
    return next(iter(effect.problems), f"The feature {effect.feature} never took effect.")
