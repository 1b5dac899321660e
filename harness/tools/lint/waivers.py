"""A recipe's waivers: rules that it, or one of its checks, may break for a stated reason."""

from collections.abc import Iterator
from typing import get_args

from check_metrics.errors import did_you_mean
from harness.errors import KeyPath
from harness.recipe.template import RecipeTemplate
from harness.tools.lint.findings import Rule

_UNWAIVABLE = ("invalid", "unused-waiver", "no-baseline")
WAIVABLE = [rule for rule in get_args(Rule) if rule not in _UNWAIVABLE]
# What these find depends on the store, so a waiver that is idle here may be needed elsewhere.
_OF_PAST_RUNS = ("unlogged-metric", "short-timeout")


class Waivers:
    def __init__(self, template: RecipeTemplate) -> None:
        self._template, recipe = template, template.outline
        self._used: set[KeyPath] = set()
        self.keys: list[KeyPath] = [("waive", rule) for rule in recipe.waive]
        for index, entry in enumerate(recipe.checks):
            self.keys += [("checks", index, "waive", rule) for rule in entry.waive]

    def cover(self, rule: Rule, check: int | None = None) -> bool:
        """Whether a finding is waived. `check` is the index of the check at fault."""
        keys = {("waive", rule), ("checks", check or 0, "waive", rule) * (check is not None)}
        self._used |= (found := keys.intersection(self.keys))
        return bool(found)

    def faults(self) -> Iterator[tuple[Rule, str | None, str]]:
        """The rule, check and message for each waiver that is misspelt, or not needed."""
        template = self._template
        for key in self.keys:
            rule = str(key[-1])
            check = template.outline.checks[int(key[1])].check if key[0] == "checks" else None
            # One that several recipes share may be needed by another.
            is_own = template.origin_of(key)[0] is template.layers[0] and not template.matrix_row
            if rule not in WAIVABLE:
                hint = did_you_mean(rule, WAIVABLE) or f" The rules are {', '.join(WAIVABLE)}."
                yield "invalid", check, f"{rule!r} is no rule that can be waived.{hint}"
            elif key not in self._used and is_own and rule not in _OF_PAST_RUNS:
                yield "unused-waiver", check, f"Nothing here breaks {rule}. Remove its waiver."
