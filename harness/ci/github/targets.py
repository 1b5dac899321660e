"""Turns what a comment names into recipes, and the tests that run them."""

from dataclasses import dataclass

from check_metrics.errors import did_you_mean
from harness.ci.github.event import COMMAND, BotError
from harness.ci.nightly.plan import SuiteTest
from harness.ci.nightly.suite_files import SuiteFile, read_suite_files, tests_by_recipe
from harness.recipe.project import Project

MAX_RECIPES = 20
USAGE = f"Write {COMMAND} and then one suite file, test id or recipe name."


@dataclass(frozen=True)
class Target:
    tests: dict[str, list[SuiteTest]]  # by recipe
    fault: str | None = None  # why it cannot be run in full


def resolve(wanted: str, project: Project) -> dict[str, list[SuiteTest]]:
    """Only exact names are known, so nothing that a comment says reaches a command line."""
    known = _known_targets(project)
    target = known.get(wanted.removeprefix("./"))
    if target is None:
        hint = did_you_mean(wanted, known) or f" {USAGE}"
        raise BotError(f"There is no test or recipe {wanted[:200]!r} at this commit.{hint}")
    if target.fault:
        raise BotError(target.fault)
    if len(target.tests) > MAX_RECIPES:
        raise BotError(
            f"{wanted} has {len(target.tests)} recipes, and one comment may start {MAX_RECIPES}. "
            "Name a test id or a recipe."
        )
    return target.tests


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
