"""`converge drift`."""

from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import AsJson, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.reports.drift import Drift, RecipeDrift
    from harness.reports.timeline import Line

PACKAGES_SHOWN = 12


def drift(
    selectors: Selectors = None,
    suite: Suite = None,
    base: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="The branch to follow. main by default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find steps and slow slides in the stored nights. Advisory: findings exit with 0."""
    from harness.recipe.project import Project
    from harness.reports.drift import WHAT_COUNTS, drift_of
    from harness.reports.drift_tally import Tally
    from harness.reports.recipe_notes import notes_of
    from harness.reports.timeline import read_timeline
    from harness.runs.store import open_store

    project = Project()
    store = open_store(project)
    lines = _select(
        read_timeline(store, base, notes_of(project)).lines, selectors or [], suite, project
    )
    # One at a time, since each holds the records of all its nights.
    recipes = (drift_of(line, store) for line in lines)
    if as_json:
        print_json([recipe.to_dict() for recipe in recipes])
        return
    tally = Tally()
    for recipe in recipes:
        _print_recipe(recipe, in_full=len(lines) == 1)
        tally.add(recipe)
    print("\n" * bool(lines) + f"Drift: {tally.sentence}")
    if not lines or tally.statuses["too few nights"]:
        print(WHAT_COUNTS)


def _select(
    lines: "list[Line]", selectors: list[str], suite: str | None, project: "Project"
) -> "list[Line]":
    """Stored names come first, so that a store can be read away from its recipes."""
    from fnmatch import fnmatchcase

    from check_metrics.errors import did_you_mean
    from harness.errors import RecipeError
    from harness.reports.timeline import Line

    stored = {line.recipe for line in lines}
    names = set() if selectors or suite else stored
    if suite:
        names = {template.name for template in project.catalog.select(selectors, suite)}
    for selector in () if suite else selectors:
        found = {selector} & stored or {name for name in stored if fnmatchcase(name, selector)}
        try:
            names |= found or {template.name for template in project.catalog.select([selector])}
        except RecipeError:
            if hint := did_you_mean(selector, stored):
                raise RecipeError(f"No stored recipe matches {selector!r}.{hint}") from None
            raise
    never_run = [Line(name, None, {}) for name in sorted(names - stored)]
    return [line for line in lines if line.recipe in names] + never_run


def _print_recipe(recipe: "RecipeDrift", in_full: bool) -> None:
    from check_metrics.table import make_console, say

    console = make_console()

    def line(indent: int, text: str, style: str = "") -> None:
        say(console, " " * indent + text.replace("\n", "\\n"), style)

    if recipe.status == "too few nights":
        line(0, f"{recipe.line.name}: {recipe.remark}", "dim")
        return
    found, style = ("Drift", "bold") if recipe.status == "drift" else ("No lasting drift", "")
    line(0, f"{recipe.line.name}: {found} in {recipe.nights} nights.", style)
    for one in recipe.drifts:
        line(2, one.series.name)
        line(4, f"{one.headline}. {one.when}", "dim" if one.undone else "yellow")
        for text in () if one.undone else _leads(one):
            line(4, text)
    for each in recipe.watched:
        if not each.drifts and (in_full or not each.series.is_long_enough):
            line(2, each.series.name)
            line(4, each.remark, "dim")


def _leads(found: "Drift") -> list[str]:
    changes = [
        f"{change.name} {change.before or 'absent'} → {change.after or 'absent'}"
        for change in found.packages
    ]
    if more := changes[PACKAGES_SHOWN:]:
        changes[PACKAGES_SHOWN:] = [f"and {len(more)} more, which --json lists"]
    packages = f"Packages: {', '.join(changes)}" if changes else "No recorded package changed."
    good, bad = found.good.commit, found.bad.commit
    commits = found.bisect or (f"Commits: {good}..{bad}" if good and bad and good != bad else None)
    return [packages, *found.caveats, *filter(None, [commits])]
