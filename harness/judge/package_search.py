"""Finds which of several changed packages changed training, by trying mixtures of two sides'."""

from collections.abc import Callable, Mapping, Sequence

from harness.runs.installed import Installed

Packages = Mapping[str, Installed]
Group = tuple[str, ...]
_MAX_TRIES = 3  # for a mixture that runs, between two that do


def groups_between(base: Packages, head: Packages) -> list[Group]:
    """The packages that differ, in the order in which they can go from the base's to the head's.

    Packages that need each other's versions share a group. After each group, the mixture breaks
    no requirement but those that a side itself breaks.
    """
    left = {name for name in base.keys() | head.keys() if _build(base, name) != _build(head, name)}
    if _minor(base) != _minor(head):  # Compiled packages suit only one version of Python.
        return [tuple(sorted(left))]
    forgiven = _clashes(base, left) | _clashes(head, left)
    moved: set[str] = set()

    def with_those_it_needs(name: str) -> set[str]:
        group = {name}
        while True:
            mixed = {n: p for n, p in base.items() if n not in moved | group}
            mixed |= {n: p for n, p in head.items() if n in moved | group}
            more = {n for clash in _clashes(mixed, group) - forgiven for n in clash} & left - group
            if not more:
                return group
            group |= more

    groups = []
    # A mixture has the base's interpreter until the last step.
    while names := sorted(left - {"python"}):
        smallest = with_those_it_needs(names[0])
        for name in sorted(smallest - {names[0]}):
            smallest = min(smallest, with_those_it_needs(name), key=len)
        groups.append(tuple(sorted(smallest)))
        moved |= smallest
        left -= smallest
    return groups + [("python",)] * len(left)


def culprits(
    groups: Sequence[Group], works: Callable[[int], bool], differ: Callable[[int, int], bool]
) -> list[Group]:
    """Each holds a package that changes training, and is as small as the mixtures allow.

    Mixture n has the head's versions of the first n groups. The first and the last must differ.
    """

    def between(low: int, high: int) -> list[Group]:
        nearest_first = sorted(range(low + 1, high), key=lambda n: abs(2 * n - low - high))
        middle = next((n for n in nearest_first[:_MAX_TRIES] if works(n)), None)
        halves = [] if middle is None else [(low, middle), (middle, high)]
        found = [group for half in halves if differ(*half) for group in between(*half)]
        # Small changes may also pass for rounding in each half, and not together.
        return found or [tuple(name for group in groups[low:high] for name in group)]

    return between(0, len(groups))


def _build(packages: Packages, name: str) -> tuple[str, str | None] | None:
    return (packages[name].version, packages[name].commit) if name in packages else None


def _minor(packages: Packages) -> str:
    return packages["python"].version.rpartition(".")[0]


def _clashes(packages: Packages, among: set[str]) -> set[tuple[str, str]]:
    """Each package whose requirement is not met, with the package that it requires."""
    return {
        (name, wanted.name)
        for name, package in packages.items()
        for wanted in package.requires
        if name in among or wanted.name in among
        if wanted.name not in packages or not packages[wanted.name].satisfies(wanted)
    }
