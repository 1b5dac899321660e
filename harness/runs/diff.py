"""What differs between the trees of two sides, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.runs.trace import Span


@dataclass(frozen=True)
class Edit:
    """Changed code on one line of the head. It ran if a line of `evidence` did, and `part` too."""

    line: int
    evidence: range
    # Of its statement, which may be skipped, as the `else` of `a if b else c`.
    part: Span | None = None
    # A constant that it sets or a function that it removes, and by file the code that names that.
    # If there is such code, some of it must have run too.
    name: str = ""
    uses: tuple[tuple[str, "Edit"], ...] = ()
    # By file, the base's code inside a branch or loop that it removes. The base must have run some.
    removes: tuple[tuple[str, "Edit"], ...] = ()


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

    def of_the_base(self) -> "Diff":
        """What must be followed as the base runs. As a rule nothing, so its cached run serves."""
        code: dict[str, tuple[Edit, ...]] = {}
        for edit in (edit for edits in self.code.values() for edit in edits):
            for name, removed in edit.removes:
                code[name] = (*code.get(name, ()), removed)
        return Diff(code=code)
