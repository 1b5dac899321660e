"""Expands `recipe_tests` into one test for each recipe, and adds the options that select them.

pytest loads this in every project that has the harness installed, so it imports the rest late.
"""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.recipe.project import Project

_PROJECT = pytest.StashKey["Project"]()
_RECIPE = "converge_recipe"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("convergence-harness").addoption
    add("--suite", metavar="S", help="run only the recipes of this suite")
    add("--fail-on-skip", action="store_true", help="fail a recipe that cannot run here (for CI)")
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


def project_of(config: pytest.Config) -> "Project":
    from harness.recipe.project import Project

    if _PROJECT not in config.stash:
        here = config.invocation_params.dir
        from_above = not (here / "recipes").is_dir() and (config.rootpath / "recipes").is_dir()
        config.stash[_PROJECT] = Project(config.rootpath if from_above else here)
    return config.stash[_PROJECT]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("converge_recipes")
    if marker is None:
        return
    from check_metrics import ConvergeError

    try:
        templates = project_of(metafunc.config).catalog.select(marker.args)
    except ConvergeError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    metafunc.parametrize(_RECIPE, templates, ids=[template.name for template in templates])


def pytest_sessionstart(session: pytest.Session) -> None:
    if (suite := session.config.option.suite) is None:
        return
    from check_metrics import ConvergeError

    try:
        project_of(session.config).catalog.select([], suite)
    except ConvergeError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if (suite := config.option.suite) is None:
        return
    config.hook.pytest_deselected(items=[item for item in items if not _is_in(suite, item)])
    items[:] = [item for item in items if _is_in(suite, item)]


def _is_in(suite: str, item: pytest.Item) -> bool:
    callspec = getattr(item, "callspec", None)
    template = callspec and callspec.params.get(_RECIPE)
    return bool(template and suite in template.outline.suites)
