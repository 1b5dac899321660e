"""What a suite file imports: one pytest test for each recipe.

from harness.suite import recipe_tests

test_gsm8k = recipe_tests("gsm8k-*")
"""

import io
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from check_metrics import ConvergeError, History, Verdict
from check_metrics.table import make_console
from harness.execution.runner import missing_requirement
from harness.execution.session import Session, make_launcher
from harness.pytest_plugin import project_of, recipe_of
from harness.recipe.template import RecipeTemplate
from harness.reports.terminal.comparison import print_comparison
from harness.reports.terminal.progress import Progress
from harness.reports.terminal.run import print_attempts
from harness.reports.terminal.verification import print_verification
from harness.runs.plan import RunPlan, plan_first_run, plan_run
from harness.tools.compare.comparing import compare
from harness.tools.compare.request import Request
from harness.tools.verify.controls import control_results
from harness.tools.verify.verifying import VerifyRequest, verify

__all__ = ["Run", "recipe_tests"]

_SESSION = pytest.StashKey[Session]()


@dataclass(frozen=True)
class Run:
    """A finished run whose checks passed."""

    recipe: str
    seed: int
    run_dir: Path
    history: History
    verdict: Verdict


def recipe_tests(*selectors: str, also: Callable[[Run], None] | None = None) -> Callable[..., None]:
    """A test for each recipe that the names, globs or files match; for all, if none is given.

    `also` is called with each run that passes, for plain Python assertions. --compare-base and
    --verify make no full run, and so do not call it.
    """

    @pytest.mark.converge_recipes(*selectors)
    def test(converge_recipe: RecipeTemplate, request: pytest.FixtureRequest) -> None:
        template = converge_recipe.overridden(request.config.option.recipe_set)
        about: dict[str, object] = {}
        try:
            if request.config.option.compare_base is not None:
                _passing_comparison(template, request, about)
                return
            if request.config.option.verify:
                _passing_verification(template, request, about)
                return
            run = _passing_run(template, request, about)
            if also is not None:
                also(run)
        except ConvergeError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except (AssertionError, pytest.fail.Exception) as failure:
            if about.get("status") == "pass":
                about["status"] = "fail"  # in the test's own assertions
            if held := template.outline.quarantine_in_force():
                about |= {"status": "incomplete", "run_dir": "", "quarantine": str(held)} | about
                print(failure)
                summary = str(failure).partition("\n")[0]
                pytest.xfail(f"{summary}; quarantined: {held}")
            raise
        finally:
            request.node.user_properties += about.items()

    return test


def _passing_run(
    template: RecipeTemplate, request: pytest.FixtureRequest, about: dict[str, object]
) -> Run:
    """Adds to `about` what the test's report should carry."""
    __tracebackhide__ = True
    options, project = request.config.option, project_of(request.config)
    plan = plan_first_run(template, project, options.recipe_seed)
    session = _session(request)
    _require_runnable(plan, session, request)
    with closing(session.run([plan])) as outcomes:
        (outcome,) = outcomes
    record, report = outcome.record, io.StringIO()
    about |= record.model_dump(
        include={"status", "seed", "run_dir", "quarantine"}, exclude_none=True
    )
    print_attempts(make_console(report), outcome.records)
    if record.status != "pass":
        pytest.fail(f"{record.status}: {record.recipe}\n{report.getvalue()}", pytrace=False)
    print(report.getvalue())
    return Run(
        record.recipe, record.seed, Path(record.run_dir), outcome.histories[0], record.verdict
    )


def _passing_comparison(
    template: RecipeTemplate, request: pytest.FixtureRequest, about: dict[str, object]
) -> None:
    __tracebackhide__ = True
    options, session = request.config.option, _session(request)
    _require_runnable(plan_run(template, session.project), session, request)
    asked = Request(options.compare_base, seed=options.recipe_seed, allow_untested=True)
    (result,) = compare(session, [template], asked)
    # Another recipe may test the change. If none does, all are skipped, which is not green.
    if result.same_sides or (result and result.change_ran is False and not options.allow_untested):
        reason = result.problems[0] if result.same_sides else "None of the changed code ran in it."
        pytest.skip(f"{result.recipe}: {reason}")
    about |= result.model_dump(
        include={"status", "seed", "finding", "quarantine"}, exclude_none=True
    )
    about["run_dir"], report = result.head.run_dir, io.StringIO()
    print_comparison(make_console(report), result)
    if not result:
        pytest.fail(f"{result.status}: {result.recipe}\n{report.getvalue()}", pytrace=False)
    print(report.getvalue())


def _passing_verification(
    template: RecipeTemplate, request: pytest.FixtureRequest, about: dict[str, object]
) -> None:
    __tracebackhide__ = True
    session, report = _session(request), io.StringIO()
    _require_runnable(plan_run(template, session.project), session, request)
    asked = VerifyRequest(overrides=template.overrides, seed=request.config.option.recipe_seed)
    (result,) = verify(session, [template.as_filed()], asked)
    about |= result.model_dump(include={"status", "seed", "quarantine"}, exclude_none=True)
    about["run_dir"] = ""
    print_verification(make_console(report), result)
    if not result:
        pytest.fail(f"{result.status}: {result.recipe}\n{report.getvalue()}", pytrace=False)
    print(report.getvalue())


def _require_runnable(plan: RunPlan, session: Session, request: pytest.FixtureRequest) -> None:
    __tracebackhide__ = True
    if lack := missing_requirement(plan, session.launcher):
        if request.config.option.fail_on_skip:
            pytest.fail(f"{plan.recipe.name} cannot run here. {lack}", pytrace=False)
        pytest.skip(f"{plan.recipe.name}: {lack}")


def _session(request: pytest.FixtureRequest) -> Session:
    """One for each pytest process, so that its tests share the budgets."""
    config = request.config
    if _SESSION not in config.stash:
        project, options = project_of(config), config.option
        console = make_console()
        console.stderr = True  # Looked up at each write, since pytest swaps it between tests.
        session = Session(
            project,
            make_launcher(project, options.recipe_launcher),
            Progress(console),
            options.recipe_trigger,
            at_once=None,
            max_reruns=options.recipe_max_reruns,
            judge_controls=control_results,
        )
        if options.suite is not None and options.compare_base is None and not options.verify:
            _hold_to_suite(session, request)
        config.stash[_SESSION] = session
    return config.stash[_SESSION]


def _hold_to_suite(session: Session, request: pytest.FixtureRequest) -> None:
    """Raises BudgetError, for each test in turn, if the selected recipes do not fit."""
    options, worker = request.config.option, getattr(request.config, "workerinput", {})
    templates = filter(None, map(recipe_of, request.session.items))
    plans = [plan_run(t.overridden(options.recipe_set), session.project) for t in templates]
    session.hold_to_suite(options.suite, plans, worker.get("testrunuid"))
    if session.budget:
        session.budget.left /= worker.get("workercount", 1)
