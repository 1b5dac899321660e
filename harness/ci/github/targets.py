"""Turns what a comment names into recipes, and the tests that run them."""

import fnmatch
from dataclasses import dataclass

from check_metrics.errors import did_you_mean
from harness.ci.github.event import COMPARE, RERUN, Ask, BotError
from harness.ci.nightly.plan import SuiteTest
from harness.ci.nightly.suite_files import SuiteFile, read_suite_files, tests_by_recipe
from harness.recipe.project import Project

MAX_RECIPES = 20


@dataclass(frozen=True)
class Target:
    tests: dict[str, list[SuiteTest]]  # by recipe
    fault: str | None = None  # why it cannot be run in full


def resolve(ask: Ask, project: Project) -> dict[str, list[SuiteTest]]:
    """Only exact names are known, so nothing that a comment says reaches a command line."""
    known, wanted = _known_targets(project), ask.target.removeprefix("./")
    if wanted:
        target = known.get(wanted)
    elif (
        ask.verb == COMPARE and (suite := project.site.bot.compare_suite) in project.catalog.suites
    ):
        wanted = f"The suite {suite}"
        target = Target({template.name: [] for template in project.catalog.select([], suite)})
    else:
        raise BotError(usage(ask))
    if target is None:
        raise BotError(_why_unknown(wanted, known, ask))
    if target.fault and ask.verb == RERUN:
        raise BotError(target.fault)
    if not 0 < len(target.tests) <= MAX_RECIPES:
        raise BotError(
            f"{wanted} has {len(target.tests)} recipes, and one comment may start {MAX_RECIPES}. "
            f"Name one recipe{_such_as(list(target.tests))}."
        )
    return {name: tests if ask.verb == RERUN else [] for name, tests in target.tests.items()}


def usage(ask: Ask) -> str:
    return f"Write {ask.verb} and then one suite file, test id or recipe name."


def _why_unknown(wanted: str, known: dict[str, Target], ask: Ask) -> str:
    shown = repr(wanted[:200])
    if "*" in wanted or "?" in wanted:
        matching = fnmatch.filter(known, wanted[:200].replace("[", "[[]"))
        return f"{shown} is a glob, and the bot takes one exact name{_such_as(matching)}."
    hint = did_you_mean(wanted, known) or f" {usage(ask)}"
    return f"There is no test or recipe {shown} at this commit.{hint}"


def _such_as(names: list[str]) -> str:
    return f", such as {' or '.join(names[:3])}" if names else ""


def _known_targets(project: Project) -> dict[str, Target]:
    recipes = [template.name for template in project.catalog.all()]
    files = read_suite_files(project)
    tests = tests_by_recipe(files)
    # A file that cannot be read may hold a test of any recipe.
    fault = next((file.fault for file in files if file.fault), None)
    known = {name: Target({name: tests.get(name, [])}, fault) for name in recipes}
    for file in files:
        known[file.path] = Target(tests_by_recipe([file]), _fault_of(file))
        for test, names in file.tests:
            known[test.id] = Target({name: [test] for name in names})
            known |= {f"{test.id}[{name}]": Target({name: [test]}) for name in names}
    return known


def _fault_of(file: SuiteFile) -> str | None:
    if file.fault:
        return file.fault
    if file.plain_tests or not file.tests:
        held = f"also holds {file.plain_tests[0]}" if file.plain_tests else "holds no recipe test"
        return f"{file.path} {held}, and the bot runs only recipes. Name a test id or a recipe."
    return None
