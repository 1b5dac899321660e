"""Says in one line what changed between a green run and a red one."""

from harness.runs.changes import Changes, PackageChange
from harness.runs.record import RunRecord

MAX_PACKAGES = 8


def changes_line(changes: Changes) -> str:
    green = changes.green
    when = f"{green.id[:8]}, {green.started:%Y-%m-%d}"
    return f"Since the last green run ({when}): {list_changes(changes)}."


def list_changes(changes: Changes) -> str:
    green, red = changes.green, changes.red
    if not (green.commit and red.commit):
        parts = ["commit unknown"]
    else:
        parts = [f"commit {_code(green)} → {_code(red)}" if changes.code else "same commit"]
    if changes.recipe:
        parts.append("the recipe's settings changed")
    if changes.hardware:
        parts.append(f"hardware {green.hardware or 'unknown'} → {red.hardware or 'unknown'}")
    if changes.packages is None:
        parts.append("packages unknown")
    else:
        parts.append(_packages(changes.packages) or "same packages")
    return "; ".join(parts)


def _code(record: RunRecord) -> str:
    return f"{record.commit:.9}" + " with uncommitted changes" * bool(record.edits)


def _packages(changes: list[PackageChange]) -> str:
    """Upgrades come first: packages that came or went mostly follow from them."""
    ordered = sorted(changes, key=lambda change: not (change.before and change.after))
    named = [f"{name} {old or 'absent'} → {new or 'absent'}" for name, old, new in ordered]
    more = len(named) - MAX_PACKAGES
    return ", ".join(named[:MAX_PACKAGES]) + (f" and {more} more" if more > 0 else "")
