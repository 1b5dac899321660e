"""What differs between the trees of two sides, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.runs.trace import Span


@dataclass(frozen=True)
class Edit:
    """Changed code on one line of the head. It ran if a line of `evidence` did, and `part` too."""

    line: int
    evidence: range
    part: Span | None = (
        None  # of its statement, which may be skipped, as the `else` of `a if b else c`
    )


@dataclass(frozen=True)
class Diff:
    """`code` and `data` hold only what needs a test: no docs, tests, comments or messages."""

    files: frozenset[str] = frozenset()  # all that differ
    code: Mapping[str, tuple[Edit, ...]] = field(default_factory=dict)  # Python
    data: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # the lines of any other file
    package_lists: tuple[str, ...] = ()  # requirements and lock files that name other packages
    # For the files that could be read package by package: what each side must have, or lack.
    packages: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    untried_packages: tuple[str, ...] = ()  # They changed only in extras that are not installed.
