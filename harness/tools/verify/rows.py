"""Few rows of features, in which every two that can be on together are."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

Settings = Mapping[str, Any]


def conflict(one: Settings, other: Settings) -> str | None:
    """A key to which they give different values."""
    return next((key for key in one if key in other and one[key] != other[key]), None)


def covering_rows(features: Mapping[str, Settings]) -> list[list[str]]:
    """Each row starts from a pair that none has yet, and takes in whatever adds the most pairs."""
    partners: dict[str, set[str]] = {name: set() for name in features}
    for one, other in combinations(features, 2):
        if conflict(features[one], features[other]) is None:
            partners[one].add(other)
            partners[other].add(one)
    unmet = {name: set(others) for name, others in partners.items()}
    rows = []
    while any(unmet.values()):
        row = {first := max(features, key=lambda name: len(unmet[name]))}
        gains = {name: int(name in unmet[first]) for name in features if name in partners[first]}
        while gains and gains[best := max(gains, key=gains.__getitem__)]:
            row.add(best)
            gains = {
                n: gain + (n in unmet[best]) for n, gain in gains.items() if n in partners[best]
            }
        for name in row:
            unmet[name] -= row
        rows.append([name for name in features if name in row])
    return rows
