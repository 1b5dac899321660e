"""`_suites.yaml`: keys and checks that the recipes of a suite share, stated once."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness import yaml_files
from harness.errors import BadValue, KeyPath, RecipeError
from harness.recipe.layers import Layer, merged, shown

EVERY_RECIPE = "*"
OWN_KEYS = ("name", "extends", "matrix", "suites")
# A suite adds to these lists. If a recipe's list replaced them, its suite's checks would vanish.
ADDED_LISTS: tuple[KeyPath, ...] = (
    ("checks",),
    ("log_checks", "must_appear"),
    ("log_checks", "must_not_appear"),
    ("owners",),
    ("pass_env",),
)


def read_blocks(path: Path) -> list[Layer]:
    """One layer for each suite or glob that the file names, in the file's order."""
    try:
        blocks = yaml_files.read_mapping(path, may_be_empty=True)
        for suite, keys in blocks.items():
            if not isinstance(keys, dict):
                reason = "Give each suite its keys, as in nightly: {timeout: 2h}."
                raise BadValue((suite,), reason)
            for key in keys.keys() & OWN_KEYS:
                raise BadValue((suite, key), "Only a recipe's own file can set this.")
    except BadValue as fault:
        raise RecipeError(f"{shown(path)}: {fault}") from None
    return [Layer(path, keys, under=(suite,)) for suite, keys in blocks.items()]


def applies(block: Layer, suites: Iterable[object]) -> bool:
    pattern = str(block.under[0])
    names = [str(suite) for suite in suites]
    return pattern in (EVERY_RECIPE, *names) or any(fnmatchcase(name, pattern) for name in names)


def with_shared(own: dict[str, Any], blocks: Sequence[Layer]) -> dict[str, Any]:
    """The recipe's own keys win over the blocks', and a later block wins over an earlier one."""
    values: dict[str, Any] = {}
    sources = [*(block.values for block in blocks), own]
    for source in sources:
        values = merged(values, source)
    for key in ADDED_LISTS if blocks else ():
        lists = [found for source in (own, *sources[:-1]) if (found := value_at(key, source))]
        if not all(isinstance(found, list) for found in lists):
            raise BadValue(key, "A suite adds to this key, so write it as a list.")
        # A recipe may restate a shared check, to make it advisory or to waive a finding.
        entries: dict[str, Any] = {}
        for entry in (entry for found in lists for entry in found):
            entries.setdefault(repr(check_text(entry)), entry)
        if entries:
            change: Any = list(entries.values())
            for part in reversed(key):
                change = {part: change}
            values = merged(values, change)
    return values


def check_text(entry: Any) -> Any:
    return entry.get("check", entry) if isinstance(entry, dict) else entry


def value_at(key: KeyPath, values: Any) -> Any:
    for part in key:
        if isinstance(values, list) and isinstance(part, int) and part < len(values):
            values = values[part]
        else:
            values = values.get(part) if isinstance(values, dict) else None
    return values
