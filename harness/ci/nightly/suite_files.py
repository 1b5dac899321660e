"""Which suite tests run which recipes. The files are parsed and never executed.

So a trusted job can read a pull request's suite files, and a test that skips itself at import
is still known to be due.
"""

import ast
from dataclasses import dataclass, field
from pathlib import Path

from harness.ci.nightly.plan import SuiteTest
from harness.errors import RecipeError
from harness.recipe.project import Project

SUITES_FOLDER = "suites"
MAX_BYTES = 1_000_000
_MAKER = "recipe_tests"
_FORM = f'Write each test as test_name = {_MAKER}("glob", ...), with literal text.'


@dataclass
class SuiteFile:
    path: str
    tests: list[tuple[SuiteTest, list[str]]] = field(default_factory=list)  # with their recipes
    plain_tests: list[str] = field(default_factory=list)  # those that train no recipe
    fault: str | None = None  # why `tests` may be short of what pytest would find


def read_suite_files(project: Project) -> list[SuiteFile]:
    return [
        _read(path, project) for path in sorted((project.root / SUITES_FOLDER).rglob("test_*.py"))
    ]


def tests_by_recipe(files: list[SuiteFile]) -> dict[str, list[SuiteTest]]:
    found: dict[str, list[SuiteTest]] = {}
    for file in files:
        for test, recipes in file.tests:
            for recipe in recipes:
                found.setdefault(recipe, []).append(test)
    return found


def _read(path: Path, project: Project) -> SuiteFile:
    file = SuiteFile(path.relative_to(project.root).as_posix())
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        module = ast.parse(path.read_bytes(), file.path)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        file.fault = f"{file.path} cannot be parsed: {error}."
        return file
    makers = {_MAKER} | {
        node.asname
        for node in ast.walk(module)
        if isinstance(node, ast.alias) and node.name == _MAKER and node.asname
    }
    for statement in module.body:
        name, calls = _name_of(statement), _calls(statement, makers)
        if not calls:
            file.plain_tests += [name] if name.lower().startswith("test") else []
            continue
        try:
            if len(calls) > 1 or not isinstance(statement, ast.Assign) or name[:4] != "test":
                raise RecipeError(_FORM)
            asserts = any(keyword.arg in ("also", None) for keyword in calls[0].keywords)
            test = SuiteTest(id=f"{file.path}::{name}", asserts=asserts)
            file.tests.append((test, _recipes(calls[0], project)))
        except RecipeError as error:
            file.fault = f"{file.path}, line {statement.lineno}: {error}"
    return file


def _name_of(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
    return ""


def _calls(statement: ast.stmt, makers: set[str]) -> list[ast.Call]:
    return [
        node
        for node in ast.walk(statement)
        if isinstance(node, ast.Call)
        and (getattr(node.func, "id", None) or getattr(node.func, "attr", None)) in makers
    ]


def _recipes(call: ast.Call, project: Project) -> list[str]:
    selectors = []
    for argument in call.args:
        if not (isinstance(argument, ast.Constant) and isinstance(argument.value, str)):
            raise RecipeError(_FORM)
        if argument.value.startswith("/") or ".." in argument.value.split("/"):
            raise RecipeError(f"{argument.value!r} lies outside the project.")
        selectors.append(argument.value)
    return [template.name for template in project.catalog.select(selectors)]
