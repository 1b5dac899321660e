"""Few rows of features, in which every two that can be on together are."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

Settings = Mapping[str, Any]
Row = tuple[str, ...]  # features that are on together


def conflict(one: Settings, other: Settings) -> str | None:
    """A key to which they give different values."""
    return next((key for key in one if key in other and one[key] != other[key]), None)


def covering_rows(
    features: Mapping[str, Settings], held: Sequence[Row] = (), apart: Sequence[Row] = ()
) -> list[Row]:
    """For the pairs that are in no row of `held`. No row takes in all of a row of `apart`.

    Each starts from a pair that none has yet, and takes in whatever adds the most pairs.
    """
    banned = [set(row) for row in apart]
    partners: dict[str, set[str]] = {name: set() for name in features}
    for one, other in combinations(features, 2):
        if conflict(features[one], features[other]) is None and {one, other} not in banned:
            partners[one].add(other)
            partners[other].add(one)
    unmet = {
        name: others.difference(*(row for row in held if name in row))
        for name, others in partners.items()
    }
    larger = [names for names in banned if len(names) > 2]
    rows = []
    while any(unmet.values()):
        row = {first := max(features, key=lambda name: len(unmet[name]))}
        gains = {name: int(name in unmet[first]) for name in features if name in partners[first]}
        while gains and gains[best := max(gains, key=gains.__getitem__)]:
            row.add(best)
            gains = {
                name: gain + (name in unmet[best])
                for name, gain in gains.items()
                if name in partners[best] and not any(names - row == {name} for names in larger)
            }
        for name in row:
            unmet[name] -= row
        rows.append(tuple(name for name in features if name in row))
    return rows


def narrowed(row: Row, still_shows: Callable[[Row], bool], suspects: Sequence[Row] = ()) -> Row:
    """Drops features for as long as the rest still show what the row did. Two are always left."""
    for suspect in suspects:
        if set(suspect) <= set(row) and still_shows(suspect):
            return suspect
    size = len(row) // 2
    while size:
        for dropped in [row[at : at + size] for at in range(0, len(row), size)]:
            rest = tuple(name for name in row if name not in dropped)
            if rest[1:] and still_shows(rest):
                row = rest
        size //= 2
    return row
