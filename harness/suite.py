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
from harness.pytest_plugin import project_of
from harness.recipe.template import RecipeTemplate
from harness.reports.terminal.run import print_attempts
from harness.runs.plan import plan_run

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

    `also` is called with each run that passes, for plain Python assertions.
    """

    @pytest.mark.converge_recipes(*selectors)
    def test(converge_recipe: RecipeTemplate, request: pytest.FixtureRequest) -> None:
        try:
            run = _passing_run(converge_recipe, request)
            if also is not None:
                also(run)
        except ConvergeError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except (AssertionError, pytest.fail.Exception) as failure:
            template = converge_recipe.overridden(request.config.option.recipe_set)
            if held := template.outline.quarantine_in_force():
                print(failure)
                summary = str(failure).partition("\n")[0]
                pytest.xfail(f"{summary}; quarantined: {held}")
            raise

    return test


def _passing_run(template: RecipeTemplate, request: pytest.FixtureRequest) -> Run:
    __tracebackhide__ = True
    options, project = request.config.option, project_of(request.config)
    plan = plan_run(template.overridden(options.recipe_set), project, options.recipe_seed)
    session = _session(request.config)
    if lack := missing_requirement(plan, session.launcher):
        if options.fail_on_skip:
            pytest.fail(f"{template.name} cannot run here. {lack}", pytrace=False)
        pytest.skip(f"{template.name}: {lack}")
    with closing(session.run([plan])) as outcomes:
        (outcome,) = outcomes
    record, report = outcome.record, io.StringIO()
    request.node.user_properties += [
        (name, getattr(record, name)) for name in ("status", "seed", "run_dir")
    ]
    print_attempts(make_console(report), outcome.records)
    if record.status != "pass":
        pytest.fail(f"{record.status}: {record.recipe}\n{report.getvalue()}", pytrace=False)
    print(report.getvalue())
    return Run(
        record.recipe, record.seed, Path(record.run_dir), outcome.histories[0], record.verdict
    )


def _session(config: pytest.Config) -> Session:
    """One for each pytest process, so that its tests share a budget of reruns."""
    if _SESSION not in config.stash:
        project, options = project_of(config), config.option
        console = make_console()
        console.stderr = True  # Looked up at each write, since pytest swaps it between tests.
        config.stash[_SESSION] = Session(
            project,
            make_launcher(project, options.recipe_launcher),
            console,
            options.recipe_trigger,
            at_once=None,
            max_reruns=options.recipe_max_reruns,
        )
    return config.stash[_SESSION]
