"""Puts users' text into GitHub's Markdown, where it must mention no one and link nowhere."""

import re
from collections.abc import Iterable, Sequence

from check_metrics.table import plain
from check_metrics.verdict import Status, Verdict
from harness.secrets import mask

ICONS: dict[Status, str] = {"pass": "✅", "fail": "❌", "incomplete": "⚠️", "suspect": "❓"}
MAX_TEXT = 500
MAX_ROWS = 50
_HARMLESS = re.compile(r"(?!www\.|gh-\d)[a-z0-9]+([_./-][a-z0-9]+)*", re.IGNORECASE | re.ASCII)


def code(text: str, limit: int = MAX_TEXT) -> str:
    """A code span on one line."""
    text = plain(" ".join(mask(text).split())).plain
    if not text:
        return ""
    text = text[:limit] + "…" * (len(text) > limit)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def name(text: str) -> str:
    """Bare, where Markdown could make nothing of it."""
    return text if len(text) <= MAX_TEXT and _HARMLESS.fullmatch(text) else code(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    # A bar ends a cell even inside a code span, and a backslash before it could undo its escape.
    cells = ([c.replace("\\|", "\\ |").replace("|", "\\|") for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def folded(summary: str, blocks: Iterable[str]) -> str:
    """`summary` is HTML, and so never users' text."""
    return "\n\n".join([f"<details><summary>{summary}</summary>", *blocks, "</details>"])


def verdict_blocks(verdict: Verdict) -> list[str]:
    """Each check's value and margin, and then what the run lacks."""
    rows = [
        [
            f"{check.status} (advisory)" if check.advisory else ICONS[check.status],
            code(check.check),
            number(check.value),
            "-" if check.margin is None else f"{check.margin:+.3g}",
            code(check.message),
        ]
        # What decided the verdict is never what gets cut.
        for check in sorted(verdict.checks, key=lambda c: c.advisory or c.status == "pass")
    ]
    blocks = [table(["", "Check", "Value", "Margin", "Detail"], rows[:MAX_ROWS])] if rows else []
    if len(rows) > MAX_ROWS:
        blocks.append(f"And {len(rows) - MAX_ROWS} more checks.")
    if remarks := [*verdict.problems, *verdict.notes][:MAX_ROWS]:
        blocks.append("\n".join(f"- {code(remark)}" for remark in remarks))
    return blocks


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def within(limit: int, blocks: Iterable[str], elsewhere: str) -> str:
    """The blocks that fit in `limit` bytes, each of them whole."""
    kept, room, dropped = [], limit - len(elsewhere.encode()), False
    for block in blocks:
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        else:
            dropped = True
    return "\n\n".join(kept + [elsewhere] * dropped)
