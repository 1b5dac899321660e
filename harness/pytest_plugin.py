"""Expands `recipe_tests` into one test for each recipe, selects them, and sets the exit status.

pytest loads this in every project that has the harness installed, so it imports the rest late.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.recipe.template import RecipeTemplate

_PROJECT = pytest.StashKey["Project"]()
_RECIPE = "converge_recipe"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("convergence-harness").addoption
    add("--suite", metavar="S", help="run only the recipes of this suite")
    add("--fail-on-skip", action="store_true", help="fail a recipe that cannot run here (for CI)")
    add("--compare-base", metavar="REF", help="compare each recipe with REF, as converge compare")
    add("--verify", action="store_true", help="verify each recipe's features, as converge verify")
    add("--allow-untested", action="store_true", help="pass a comparison that ran no changed code")
    add("--recipe-set", metavar="K=V", action="append", default=[], help="override a recipe key")
    add("--recipe-seed", metavar="N", type=int, help="the seed; a fresh one by default")
    add("--recipe-max-reruns", metavar="N", type=int, help="extra runs to spend on suspects")
    add(
        "--recipe-trigger",
        choices=["local", "pr", "nightly"],
        default="local",
        help="only nightly runs enter the history",
    )
    add("--recipe-launcher", metavar="L", help="where recipes run")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "converge_recipes(*selectors): set by recipe_tests")
    config.pluginmanager.register(_Gate())


def project_of(config: pytest.Config) -> "Project":
    from harness.recipe.project import Project

    if _PROJECT not in config.stash:
        here = config.invocation_params.dir
        from_above = not (here / "recipes").is_dir() and (config.rootpath / "recipes").is_dir()
        config.stash[_PROJECT] = Project(config.rootpath if from_above else here)
    return config.stash[_PROJECT]


def recipe_of(item: pytest.Item) -> "RecipeTemplate | None":
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(_RECIPE) if callspec else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("converge_recipes")
    if marker is not None:
        with _errors_as(pytest.Collector.CollectError):
            templates = project_of(metafunc.config).catalog.select(marker.args)
        metafunc.parametrize(_RECIPE, templates, ids=[template.name for template in templates])


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.option.verify and session.config.option.compare_base is not None:
        raise pytest.UsageError("Give --verify or --compare-base, not both.")
    if (suite := session.config.option.suite) is not None:
        with _errors_as(pytest.UsageError):
            project_of(session.config).catalog.select([], suite)


@pytest.hookimpl(tryfirst=True)  # before -k narrows the tests on purpose
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    if (suite := config.option.suite) is None:
        return
    members = {template.name for template in project_of(config).catalog.select([], suite)}
    names = {item: recipe.name for item in items if (recipe := recipe_of(item))}
    config.hook.pytest_deselected(items=[item for item in items if names.get(item) not in members])
    items[:] = [item for item in items if names.get(item) in members]
    for name in sorted(members - {*names.values(), *_tested_elsewhere(config)}):
        items.append(_Untested.from_parent(session, name=name, nodeid=f"untested[{name}]"))


class _Untested(pytest.Item):
    """Stands for a member of the suite that no collected test runs."""

    def runtest(self) -> None:
        pytest.fail(
            f"incomplete: {self.name} is in the suite {self.config.option.suite}, and no test "
            f"runs it. Add one to a suite file: test_it = recipe_tests({self.name!r})",
            pytrace=False,
        )

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid


def _tested_elsewhere(config: pytest.Config) -> set[str]:
    """The recipes of the suite files that this call leaves out on purpose."""
    from harness.ci.nightly.suite_files import read_suite_files

    def paths(words: list[str] | None) -> list[Path]:
        return [(config.invocation_params.dir / word).resolve() for word in words or []]

    project, ignored, asked = project_of(config), paths(config.option.ignore), paths(config.args)
    return {
        recipe
        for file in read_suite_files(project)
        if getattr(config.option, "lf", False)
        or any(map((project.root / file.path).is_relative_to, ignored))
        or not any(map((project.root / file.path).is_relative_to, asked))
        for _, recipes in file.tests
        for recipe in recipes
    }


class _Gate:
    """Skips and quarantines are green in pytest, so they must not be all that a call found.

    It reads reports, since under xdist the tests run in other processes.
    """

    def __init__(self) -> None:
        self._judged: list[dict[str, Any]] = []
        self._skipped = 0
        self._objection: str | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        about = dict(report.user_properties)
        if report.when == "call" and {"status", "run_dir"} <= about.keys():
            self._judged.append(about)
        elif report.skipped and "converge_recipes" in report.keywords:
            self._skipped += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK:
            self._objection = self._why_not_green()
        if self._objection:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _why_not_green(self) -> str | None:
        if not self._judged:
            reason = "Every recipe was skipped, so nothing was checked. -rs gives the reasons."
            return reason if self._skipped else None
        from harness.judge.verdicts import PlainStanding, overall_status

        standings = [PlainStanding(one["status"], one.get("quarantine")) for one in self._judged]
        # A test that the user marked xfail is theirs to excuse.
        if all(one.quarantine for one in standings) and overall_status(standings) != "pass":
            return "Every recipe that ran is quarantined, so their failures count."
        return None

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._objection:
            terminalreporter.write_line(self._objection, red=True, bold=True)


@contextmanager
def _errors_as(kind: type[Exception]) -> Iterator[None]:
    from check_metrics import ConvergeError

    try:
        yield
    except ConvergeError as error:
        raise kind(str(error)) from None
