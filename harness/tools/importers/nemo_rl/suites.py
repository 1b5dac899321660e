"""Every script of a checkout, with the suites that list it."""

import posixpath
from collections import defaultdict
from pathlib import Path, PurePath

from harness.errors import RecipeError
from harness.recipe.project import Project
from harness.runs.plan import plan_run
from harness.tools.importers.bash_syntax import read_inside
from harness.tools.importers.nemo_rl.conventions import DIFFERENCES, SUITES_FOLDER
from harness.tools.importers.nemo_rl.convert import Configs, Conversion
from harness.tools.importers.nemo_rl.trace import trace_script
from harness.tools.importers.nemo_rl.values import as_template
from harness.tools.importers.outcome import (
    CannotImport,
    ImportedRecipe,
    ImporterError,
    ImportOutcome,
    Omission,
    SkippedScript,
)


def import_checkout(given: Path, project: Project) -> ImportOutcome:
    """Touches no file."""
    checkout = given.resolve()
    found = sorted((checkout / SUITES_FOLDER).rglob("*.sh"))
    scripts = [path.relative_to(checkout).as_posix() for path in found]
    if not scripts:
        raise ImporterError(
            f"{given} has no script under {SUITES_FOLDER}. Name the root of a NeMo-RL checkout."
        )
    outcome, configs = ImportOutcome(differences=DIFFERENCES), Configs(checkout)
    suites = _suites(checkout, scripts, outcome.stray)
    names: dict[str, str] = {}
    for script in scripts:
        try:
            recipe = _recipe(checkout, script, suites[script], configs)
            _require_valid(recipe, project)
            if (first := names.setdefault(recipe.keys["name"], script)) != script:
                raise CannotImport(f"{first} has the same name. Rename one.")
            outcome.recipes.append(recipe)
        except CannotImport as refusal:
            place = refusal.place.replace(f"{script}:", "line ")
            where = f" See {place}." if place else ""
            outcome.skipped.append(SkippedScript(script, suites[script], refusal.reason + where))
    return outcome


def _recipe(checkout: Path, script: str, suites: list[str], configs: Configs) -> ImportedRecipe:
    file = PurePath(script).relative_to(SUITES_FOLDER).with_suffix(".yaml")
    if any(part[0] in "_." for part in file.parts):
        raise CannotImport(f"The harness would not look for a recipe at {file}. Rename it.")
    try:
        conversion = Conversion(trace_script(checkout, script), configs)
        keys = conversion.keys()
    except RecursionError:
        raise CannotImport("It nests too deeply to follow.") from None
    named = {"name": as_template(file.stem), "suites": [*map(as_template, suites)]}
    return ImportedRecipe(script, file, named | keys, list(dict.fromkeys(conversion.left_out)))


def _require_valid(recipe: ImportedRecipe, project: Project) -> None:
    try:
        plan_run(recipe.template(Path()), project)
    except RecipeError as error:
        raise CannotImport(f"Its recipe would be invalid: {error}") from None


def _suites(checkout: Path, scripts: list[str], stray: list[Omission]) -> dict[str, list[str]]:
    suites: dict[str, list[str]] = defaultdict(list)
    for path in sorted((checkout / SUITES_FOLDER).glob("*.txt")):
        file = path.relative_to(checkout).as_posix()
        try:
            lines = read_inside(checkout, file).decode().split("\n")
        except CannotImport as refusal:
            stray.append(Omission(file, "", refusal.reason))
            continue
        for number, line in enumerate(lines, 1):
            if not (entry := line.partition("#")[0].strip()):
                continue
            if (script := posixpath.normpath(entry)) not in scripts:
                stray.append(Omission(f"{file}:{number}", entry, "A suite lists no such script."))
            elif path.stem not in suites[script]:
                suites[script].append(path.stem)
    return suites
