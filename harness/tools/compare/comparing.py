"""A comparison from top to bottom.

    side ── prepare ──▶ short run ── probe ──▶ trace ─┐
                                                      ├─ judge ──▶ comparison ──▶ store
    side ── prepare ──▶ short run ── probe ──▶ trace ─┘

`compare` makes the sides of two commits and stores the result. `bisect`, `audit` and `verify` make
sides of their own, and hand them to `see_through`.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from check_metrics import CheckResult, ConvergeError, Verdict
from harness.execution.budget import Budget, limit_of
from harness.execution.events import Notice
from harness.execution.runner import runs_our_software
from harness.execution.session import Session
from harness.execution.trees import NotPrepared, Trees
from harness.git import repository_of
from harness.judge.asking import HEAD
from harness.recipe.discovery import RECIPES_FOLDER
from harness.recipe.identity import fingerprint
from harness.recipe.template import RecipeTemplate
from harness.recipe.tree import TreeCopy
from harness.runs.baselines.accepted import read_accepted
from harness.runs.comparison import CHECK, Comparison
from harness.runs.diff import Diff
from harness.runs.folder import save_record
from harness.runs.masking import secrets_of
from harness.runs.packages import trainer_python
from harness.runs.plan import plan_run
from harness.runs.record import verdict_fields
from harness.runs.store import StoreError, open_store
from harness.secrets import mask_data
from harness.tools.compare.choice import choose
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair, see_through
from harness.tools.compare.question import diff_of
from harness.tools.compare.request import CompareError, Request
from harness.tools.compare.side_packages import PackageSource, declared_beside
from harness.tools.compare.sides import Side, make_side
from harness.tools.verify.reaching import reach_the_change

OnResult = Callable[[Comparison], None]


def compare_recipes(
    session: Session,
    selectors: Sequence[str],
    suite: str | None,
    request: Request,
    on_result: OnResult | None = None,
) -> list[Comparison]:
    """With no selector and no suite, the cheapest recipes that are known to run the change."""
    if (limit := limit_of(suite, session.project)) is not None:
        session.budget = Budget(f"suites.{suite}.gpu_hours", limit)
    project, chooses = session.project, not selectors and suite is None
    if chooses and not project.catalog.folder.is_relative_to(project.root / RECIPES_FOLDER):
        raise CompareError(
            f"There are no recipes in {project.root / RECIPES_FOLDER}. Call this from the top of "
            "your project, or name a bundled recipe."
        )
    return compare(session, project.catalog.select(selectors, suite), request, on_result, chooses)


def compare(
    session: Session,
    templates: Sequence[RecipeTemplate],
    request: Request,
    on_result: OnResult | None = None,
    chooses: bool = False,
) -> list[Comparison]:
    launches = Launches(replace(session, trigger="compare"))
    with ExitStack() as prepared:
        maker = _PairMaker(session, request, prepared)
        pairs = [maker.pair_of(template) for template in templates]
        first, spare = choose(pairs, session) if chooses and request.is_of_commits else (pairs, [])
        done: list[Pair] = []
        untested: list[Pair] = []  # Some of the change must run, but in any one of the recipes.

        def finish(pair: Pair) -> None:
            done.append(pair)
            _store(session, pair)
            if on_result:
                on_result(pair.result)

        for chosen in (first, spare):
            for pair in see_through(launches, chosen):
                reach_the_change(launches, pair, request)
                (untested.append if pair.result.change_ran is False else finish)(pair)
            if is_tested := any(pair.result.change_ran for pair in done):
                break
        for pair in untested:
            if is_tested and not request.require_coverage:
                pair.excuse()
            finish(pair)
    return [pair.result for pair in pairs if pair in done]


class _PairMaker:
    """Prepares each repository's two trees once, however many recipes train from them."""

    def __init__(self, session: Session, request: Request, prepared: ExitStack) -> None:
        self._session, self._project = session, session.project
        self._request, self._prepared = request, prepared
        self._trees: dict[Path, Trees] = {}
        self._diffs: dict[tuple[str, str], Diff] = {}

    def pair_of(self, template: RecipeTemplate) -> Pair:
        project, request = self._project, self._request
        overridden = replace(template, overrides=template.overrides + request.overrides)
        source = plan_run(overridden, project).job.cwd.resolve()
        commits: tuple[str | None, str | None] = None, None
        try:
            source = repository_of(source)
        except ConvergeError:
            if request.is_of_commits or request.head:
                raise  # Only two configurations can be compared without git.
        else:
            commits = request.commits(project, template, source)
        base = self._side("base", source, template, *commits).with_overrides(request.base_overrides)
        head = self._side("head", source, template, *commits[::-1]).with_overrides(
            request.overrides
        )
        if (keys := (base.tree.key, head.tree.key)) not in self._diffs:
            self._diffs[keys] = diff_of(project, base, head)
        pair = Pair(project, base, head, request, self._diffs[keys], launches_head=True)
        if request.cost and (settings := head.template.outline.compare).cost:
            pair.question = replace(pair.question, cost_margin=settings.cost_margin)
        if request.is_nightly and request.accepted:
            bases, accepted = pair.sides["base"], read_accepted(template, project)[-1]
            made_of = [commits[0], str(accepted.date), base.template.fingerprint]
            key = fingerprint({"trace": [*made_of, bases.steps, bases.seed]})
            pair.question = replace(pair.question, stored_key=key, stored=request.stored)
        known, selector = pair.question.known, project.catalog.selector_of(template)
        known.reproduce = request.command(selector, known, pair.sides["head"].steps)
        return pair

    def _side(
        self,
        name: str,
        source: Path,
        template: RecipeTemplate,
        commit: str | None,
        rival: str | None,
    ) -> Side:
        if source not in self._trees:
            self._trees[source] = self._prepared.enter_context(Trees(source, self._project.home))
        trees, setup = self._trees[source], self._request.setup
        try:
            packages = self._packages(name, template, trees.copy_of(rival))
            return make_side(self._project, trees, template, commit, setup=setup, source=packages)
        except NotPrepared as error:
            which = commit[:10] if commit else "your working tree"
            raise CompareError(f"The {name}, {which}, cannot be prepared. {error}") from None

    def _packages(
        self, name: str, template: RecipeTemplate, rival: TreeCopy
    ) -> PackageSource | None:
        request, session = self._request, self._session
        if request.base_python or request.python:
            if not runs_our_software(session.launcher):
                raise CompareError(
                    "--python and --base-python need jobs that see this machine's programs. "
                    "Name each side's interpreter in the recipe, with --set and --base-set."
                )
            given = request.base_python if name == "base" else request.python
            return PackageSource(
                python=given or trainer_python(plan_run(template, self._project).job)
            )
        return declared_beside(session, [rival])


def _store(session: Session, pair: Pair) -> None:
    """The record of the head's first run holds the result."""
    mask = secrets_of(*(side.full.recipe for side in pair.sides.values())).mask
    pair.result = result = Comparison.model_validate(mask_data(pair.result.model_dump(), mask))
    if (head := pair.finished.get(HEAD)) is None:
        return
    check = CheckResult(CHECK, result.status, message=result.finding or "")
    verdict = Verdict((check,), tuple(result.problems), tuple(result.notes))
    own = {"comparison": result, "reproduce": result.reproduce, "overrides": result.head.overrides}
    record = head.record.model_copy(update=verdict_fields(verdict) | own)
    save_record(record)
    try:
        open_store(session.project).save(record, head.trace.history)
    except StoreError as error:
        session.listener(Notice(f"{error}\nThe finding stands.", "warning"))
