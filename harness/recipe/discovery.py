"""Finds the files of recipes and the site file. One that cannot be read as meant is an error."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness import yaml_files
from harness.errors import BadValue, ConfigError, RecipeError
from harness.recipe.layers import shown

RECIPES_FOLDER = "recipes"
BASELINES_FOLDER = "baselines"
SITE_FILE = "converge.yaml"
MAX_ENTRIES = 200_000

_HEAD_BYTES = 16_384
_SUITES_FILE = re.compile(r"_suites\.ya?ml", re.IGNORECASE)
# Copies that were set aside, and files that may only quote a recipe.
_NO_RECIPE = re.compile(
    r"(\.(bak|backup|orig|rej|old|disabled|off|example|sample|swp|md|rst|py|pyc|sh)|~)$",
    re.IGNORECASE,
)
_YAML_IN_NAME = re.compile(r"\.ya?ml(\.txt|\W+)$", re.IGNORECASE)
_RECIPE_KEY = re.compile(
    rb"""(?:^(?:\xef\xbb\xbf)?|[{,]\s*(?=")|^[ \t]+(?="))["']?"""
    rb"""(?:stack["']?[ \t]*[:=][ \t]*["']?[\w-]+["']?[ \t]*(?:[\r\n,}#]|\Z)"""
    rb"""|extends["']?[ \t]*[:=][^\n]{0,500}\.ya?ml)""",
    re.MULTILINE,
)
_STORED = re.compile(rb'"(\w+_format|format_version)":')  # A baseline quotes its recipe.
_SITE_NAME = re.compile(r"\.?converge\.(ya?ml|toml|ini|cfg|conf|json)(\.\w+)?\s*", re.IGNORECASE)


@dataclass
class Listing:
    """What a recipes folder holds, at any depth. Links are followed."""

    recipes: list[Path] = field(default_factory=list)
    errors: list[RecipeError] = field(default_factory=list)
    holds_more_than_baselines: bool = False


def list_folder(top: Path) -> Listing:
    listing, entries = Listing(), 0
    seen, waiting = set[str](), [top]

    def refuse(path: Path, reason: str) -> None:
        listing.errors.append(RecipeError(f"{shown(path)}: {reason}"))

    while waiting:
        if (real := os.path.realpath(folder := waiting.pop())) in seen:
            continue  # Two links to one folder list its recipes once.
        seen.add(real)
        try:
            found = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            refuse(folder, f"This folder cannot be read: {error.strerror}. It may hold recipes.")
            continue
        if (entries := entries + len(found)) > MAX_ENTRIES:
            refuse(top, f"It is over the limit of {MAX_ENTRIES:,} files. Move data elsewhere.")
            break
        if folder == top:
            listing.holds_more_than_baselines = any(e.name != BASELINES_FOLDER for e in found)
        for entry in found:
            path = folder / entry.name
            if entry.name.startswith(("_", ".")):
                continue
            try:
                if fault := _fault_of(entry, path):
                    refuse(path, fault)
                elif entry.is_dir():
                    waiting.append(path)
                elif entry.name.lower().endswith(yaml_files.SUFFIXES):
                    listing.recipes.append(path)
            except OSError as error:
                refuse(path, f"It cannot be read: {error.strerror}. Mend it, or remove it.")
    listing.recipes.sort()
    return listing


def _fault_of(entry: "os.DirEntry[str]", path: Path) -> str | None:
    if entry.is_symlink():
        if not path.exists():
            return f"This link leads nowhere ({path.readlink()}). Mend it, or remove it."
        if any(above.resolve().is_relative_to(path.resolve()) for above in path.parents):
            return "This link leads back to a folder that holds it. Remove it."
    if entry.is_dir():
        return None
    if entry.name.lower().endswith(yaml_files.SUFFIXES):
        return None if entry.is_file() else "This is not a regular file. Remove it."
    if not entry.is_file() or _NO_RECIPE.search(entry.name):
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    is_stored = _STORED.search(head)
    if _YAML_IN_NAME.search(entry.name) or (_RECIPE_KEY.search(head) and not is_stored):
        return (
            "This looks like a recipe, but its name does not end in .yaml or .yml. Rename it, or "
            "start its name with _ if it is none."
        )
    return None


def misnamed_folder(project: Path) -> RecipeError | None:
    """For a project with no `recipes` folder, which would otherwise run the bundled recipes."""
    for path in (project / name for name in _names_in(project)):
        is_alike = path.name != RECIPES_FOLDER and path.name.strip().lower() == RECIPES_FOLDER
        if is_alike and list_folder(path).recipes:
            return RecipeError(f"{shown(path)}: Rename this folder to {RECIPES_FOLDER}.")
    return None


def suites_file_in(folder: Path) -> Path | None:
    names = (name for name in _names_in(folder) if name.lower().startswith("_suites."))
    found = [folder / name for name in names if not _NO_RECIPE.search(name)]
    if len(found) > 1 or not all(_SUITES_FILE.fullmatch(path.name) for path in found):
        listed = " and ".join(map(shown, found))
        raise RecipeError(f"{listed}: Keep one such file in a folder, and call it _suites.yaml.")
    return found[0] if found else None


def site_file_in(project: Path, keys: Collection[str]) -> Path | None:
    alike = [project / name for name in _names_in(project) if _SITE_NAME.fullmatch(name)]
    found = [path for path in alike if path.name.lower() in (SITE_FILE, "converge.yml")]
    if len(found) > 1:
        names = " and ".join(map(shown, found))
        raise ConfigError(f"{names} both exist. Merge them into {SITE_FILE}.")
    if found:
        return found[0]
    for path in alike:
        if not _NO_RECIPE.search(path.name) and not _is_saved_output(path, keys):
            raise ConfigError(
                f"{shown(path)}: The site's settings are read only from {SITE_FILE}, as YAML. "
                "Rename this file."
            )
    return None


def _is_saved_output(path: Path, keys: Collection[str]) -> bool:
    """As of `converge run --json > converge.json`."""
    with suppress(BadValue):
        if path.suffix.lower() == ".json":
            return not yaml_files.read_mapping(path).keys() <= set(keys)
    return path.suffix.lower() == ".json"


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))  # noqa: PTH208
    return []
