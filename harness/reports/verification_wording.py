"""A verification in words, for the terminal, Markdown and the page."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from check_metrics.english import counted, some
from harness.runs.verification import EFFECT, PLAIN, Cause, Cell, Verification

_KINDS = ("fail", "incomplete", "suspect", "waived", "pass")


def headline(verification: Verification) -> str:
    if not verification.cells:
        return "not verified"
    tally = verification.tally
    counts = ", ".join(f"{tally[kind]:,} {kind}" for kind in _KINDS if tally[kind])
    return f"{counted(len(verification.cells), 'cell')}: {counts}"


def feature_name(feature: str | None) -> str:
    names = (feature or PLAIN).split("+")
    return " + ".join(names) if len(names) < 4 else f"{len(names)} features together"


def cell_name(cell: Cell) -> str:
    return (
        f"{feature_name(cell.feature)} under {cell.control}" if cell.control else str(cell.feature)
    )


def extent(cause: Cause) -> str:
    features = some([feature_name(feature) for feature in cause.features])
    controls = some([control or EFFECT for control in cause.controls])
    example = f" The plainest is {cell_name(cause.example)}." * (len(cause.controls) > 1)
    return f"{counted(cause.cells, 'cell')}: {features}, under {controls}.{example}"


def what_moved(cell: Cell) -> str:
    """Empty if nothing did."""
    if cell.finding != "changed":
        return ""
    words = f"From step {cell.first_step}"
    words += f", first in the {cell.stage} stage" if cell.stage else ""
    words += f", the gradient is off by {share(cell.size)}." if cell.size else "."
    is_named = any("`" in sentence for sentence in cell.causes)
    names = cell.where.parameters if cell.where and not is_named else []
    return " ".join(
        [words, *cell.causes, *[f"It shows most in {some(names, most=2)}."] * bool(names)]
    )


def share(size: float) -> str:
    return f"{size:.0%}" if size >= 0.1 else f"{100 * size:.2g}%"


def account(cell: Cell) -> list[str]:
    """All that there is to say of one cell."""
    said = [what_moved(cell), *cell.problems, *cell.notes]
    if cell.waived:
        said.append(f"Waived: {cell.waived}")
    if cell.logged_only:
        said.append(f"The tensors agree. Only the logged {some(cell.logged_only)} moved.")
    return list(filter(None, said))


def remarks(verification: Verification) -> Iterator[str]:
    """What a reader should know, whatever the status."""
    waived, logged = defaultdict[str, list[Cell]](list), defaultdict[str, set[str]](set)
    for cell in verification.cells:
        if cell.waived:
            waived[cell.waived].append(cell)
        if cell.logged_only:
            logged[str(cell.control)].update(cell.logged_only)
    for reason, cells in waived.items():
        largest = share(max(cell.size or 0 for cell in cells))
        yield f"Waived in {counted(len(cells), 'cell')}, at most {largest}: {reason}"
    for control, metrics in logged.items():
        yield f"Where {control} left the tensors alone, it still moved {some(sorted(metrics))}."
    # How a feature's effect came to be seen does not matter.
    passed = (cell for cell in verification.cells if cell.status == "pass")
    noted = Counter(n for cell in passed for n in cell.notes if cell.control)
    for note, count in noted.items():
        yield f"In {counted(count, 'cell')}: {note}"
    for reason in verification.unused_waivers:
        yield f"No cell needed this waiver: {reason}"
    yield from verification.notes


def by_reason(uncovered: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict[str, list[str]](list)
    for name, reason in uncovered.items():
        names[reason].append(name)
    return names
