"""Groups the cells that did not pass, since one bug fails many of them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from check_metrics.english import some
from harness.runs.verification import Cause, Cell
from harness.stacks.base import Overrides

SettingsOf = Mapping[str | None, Overrides]  # what switches each feature on


def causes_of(cells: Sequence[Cell], settings: SettingsOf) -> list[Cause]:
    """Failures first, and among them those of the most cells."""
    groups: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    by_control: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.status == "incomplete":
            groups["problem", next(iter(cell.problems), "")].append(cell)
        elif cell.control is not None:
            by_control[cell.control].append(cell)
        elif cell.status != "pass":
            groups["effect", str(cell.feature)].append(cell)
    for control, column in by_control.items():
        for setting, failed in _blamed(column, settings):
            groups[("setting", setting) if setting else ("control", control)] += failed
    causes = [_cause(*key, sorted(group, key=_plainness)) for key, group in groups.items()]
    return sorted(causes, key=lambda cause: (cause.status != "fail", -cause.cells))


def _blamed(column: list[Cell], settings: SettingsOf) -> Iterator[tuple[str | None, list[Cell]]]:
    """Each time, the setting that most failed cells have, and that no cell with it is clear of.

    None stands for the control itself, which fails with no feature on.
    """
    failed = [cell for cell in column if cell.status != "pass"]
    if any(cell.feature is None for cell in failed):
        yield None, failed
        return
    held = {cell.feature: _texts(settings[cell.feature]) for cell in column}
    cleared = {text for cell in column if cell.status == "pass" for text in held[cell.feature]}
    while failed:
        counts = Counter(t for cell in failed for t in held[cell.feature] if t not in cleared)
        if counts:
            best = max(counts, key=counts.__getitem__)
            blamed = [cell for cell in failed if best in held[cell.feature]]
        else:  # Each of its settings is harmless by itself.
            best = str(failed[0].feature).replace("+", " and ")
            blamed = failed[:1]
        yield best, blamed
        failed = [cell for cell in failed if cell not in blamed]


def _texts(settings: Overrides) -> list[str]:
    """A feature's own settings come before those that it needs, and so win a tie."""
    pairs = reversed(settings.items())
    return [f"{key}={json.dumps(value).strip(chr(34))}" for key, value in pairs]


def _plainness(cell: Cell) -> tuple[bool, int]:
    return cell.feature is not None, len(cell.set)


def _cause(kind: str, about: str, cells: list[Cell]) -> Cause:
    controls = list(dict.fromkeys(cell.control for cell in cells))
    named = some([str(control) for control in controls])
    verb = "change" if controls[1:] else "changes"
    summary = {
        "problem": about,
        "effect": f"The feature {about} has no effect on training.",
        "control": f"The control {about} changes training, even with no feature on.",
        "setting": f"With {about}, the control{'s' * (len(controls) > 1)} {named} {verb} training.",
    }[kind]
    return Cause(
        status=cells[0].status,
        summary=summary,
        features=list(dict.fromkeys(cell.feature for cell in cells)),
        controls=controls,
        cells=len(cells),
        example=cells[0],
    )
