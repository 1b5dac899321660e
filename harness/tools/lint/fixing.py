"""`lint --fix`: rewrites checks in their files, and leaves every other byte as it is."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import yaml_files
from harness.errors import BadValue, KeyPath, RecipeError
from harness.files import write_whole
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.recipe.shared import value_at
from harness.recipe.template import RecipeTemplate
from harness.tools.lint.linter import lint_recipe


@dataclass(frozen=True)
class Fix:
    """`obstacle` says why it was not made."""

    file: str
    check: str
    fixed: str
    obstacle: str | None = None


def fix_recipes(templates: Sequence[RecipeTemplate], project: Project) -> list[Fix]:
    """A check that other recipes use too is changed only if the change is right for them all."""
    edits: dict[tuple[Path, KeyPath], dict[tuple[str, str], None]] = defaultdict(dict)
    for template in templates:
        for place, edit in _checks_as_fixed(template, project):
            edits[place][edit] = None
    to_change = {place for place, found in edits.items() if any(old != new for old, new in found)}
    files, chosen = {path for path, _ in to_change}, {(t.path, t.name) for t in templates}
    for other in project.catalog.all():
        paths = (layer.path.resolve() for layer in (*other.layers, *other.shared))
        if (other.path, other.name) not in chosen and files.intersection(paths):
            for place, edit in _checks_as_fixed(other, project):
                edits[place][edit] = None
    by_file: dict[Path, dict[KeyPath, list[tuple[str, str]]]] = defaultdict(dict)
    for (path, key), found in edits.items():
        if (path, key) in to_change:
            by_file[path][key] = list(found)
    return [fix for path, changes in by_file.items() for fix in _fix_file(path, changes)]


def _checks_as_fixed(
    template: RecipeTemplate, project: Project
) -> Iterator[tuple[tuple[Path, KeyPath], tuple[str, str]]]:
    """Where each check is written, with what it is and what it should be for this recipe."""
    fixes = {
        finding.check: finding.fix for finding in lint_recipe(template, project) if finding.fix
    }
    for index, entry in enumerate(template.outline.checks):
        layer, key = template.origin_of(("checks", index))
        key += ("check",) * isinstance(value_at(key, layer.values), dict)
        place = layer.path.resolve(), layer.under + key
        yield place, (entry.check, fixes.get(entry.check, entry.check))


def _fix_file(path: Path, changes: dict[KeyPath, list[tuple[str, str]]]) -> Iterator[Fix]:
    before = text = yaml_files.read_bytes(path).decode(errors="surrogateescape")
    fixes = []
    for key, edits in changes.items():
        old, new = next((old, new) for old, new in edits if old != new)
        obstacle = None
        if len(edits) > 1:
            obstacle = "The recipes that share this check need different changes."
        elif (edited := _rewritten(text, key, old, new)) is None:
            obstacle = "It comes from a template or an alias, or the file is not in UTF-8."
        else:
            text = edited
        fixes.append(Fix(shown(path), old, new, obstacle))
    try:
        if text != before:
            mode = path.stat().st_mode
            write_whole(path, text)
            path.chmod(mode)
    except OSError as error:
        raise RecipeError(f"{shown(path)} cannot be written: {error.strerror}.") from None
    return iter(fixes)


def _rewritten(text: str, key: KeyPath, old: str, new: str) -> str | None:
    """The text with one value changed, in the first spelling that reads back as just that."""
    with suppress(BadValue):
        expected = yaml_files.parse(text)
        if value_at(key, expected) != old or (span := yaml_files.span_of(text, key)) is None:
            return None
        value_at(key[:-1], expected)[key[-1]] = new + old[len(old.rstrip()) :]
        start, end = span
        written = text[start:end]
        spellings = [written.replace(old.strip(), new)]
        if written.startswith('"'):
            spellings.append(json.dumps(new, ensure_ascii=False))
        spellings.append("'" + new.replace("'", "''") + "'")
        for spelling in spellings:
            with suppress(BadValue):
                if yaml_files.parse(edited := text[:start] + spelling + text[end:]) == expected:
                    return edited
    return None
