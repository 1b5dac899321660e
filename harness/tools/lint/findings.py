"""What lint reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from check_metrics.english import counted

Rule = Literal[
    "impossible-step",
    "drifted-window",
    "single-step",
    "unlogged-metric",
    "cannot-fail",
    "short-timeout",
    "no-gate",
    "no-max-steps",
    "no-baseline",
    "unused-waiver",
    "invalid",
]


@dataclass(frozen=True)
class LintFinding:
    """`instead` is what to write: a check, or a line of the recipe where no check is at fault."""

    recipe: str
    file: str
    rule: Rule
    check: str | None
    message: str
    instead: str | None
    fix: str | None = None  # what --fix would write


@dataclass(frozen=True)
class Repair:
    """A fault in a check, and the whole check without it."""

    rule: Rule
    message: str
    check: str
    is_safe: bool = False  # There is just one way to mend it, and no bound to choose.


def tally(findings: Sequence[LintFinding], recipes: int, waivers: int = 0) -> str:
    among = counted(recipes, "recipe") + f", with {counted(waivers, 'waiver')}" * bool(waivers)
    if not findings:
        return f"No findings in {among}."
    counts = Counter(finding.rule for finding in findings).most_common()
    faulty = len({(finding.file, finding.recipe) for finding in findings})
    return (
        f"{counted(len(findings), 'finding')} in {faulty} of {among}: "
        f"{', '.join(f'{count} {rule}' for rule, count in counts)}."
    )
