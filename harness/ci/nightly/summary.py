"""A night as Markdown, for the CI job's summary. It sorts recipes as the morning page does."""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.ci.nightly.judging import Judged
from harness.ci.nightly.plan import Plan
from harness.durations import format_duration
from harness.execution.cost import format_gpu_hours
from harness.judge.verdicts import overall_status
from harness.reports.change_wording import list_changes
from harness.reports.markdown.comparison import comparison_blocks
from harness.reports.markdown.explanation import explanation_blocks, explanation_line
from harness.reports.markdown.text import ICONS, code, folded, name, table, verdict_blocks, within
from harness.reports.markdown.verification import verification_blocks
from harness.reports.triage import HEADINGS, Finding, Group, Triage

MAX_BYTES = 1_000_000  # GitHub takes 1 MiB from one step


def job_summary(plan: Plan, judged: Sequence[Judged], triage: Triage) -> str:
    records = [one.record for one in judged]
    status = overall_status(records)
    counts = Counter(record.status for record in records)
    gpu_hours = sum(attempt.record.gpu_hours for one in judged for attempt in one.current)
    commit = f" at {name(plan.commit[:9])}" if plan.commit else ""
    blocks = [
        f"## {ICONS[status]} {name(plan.title)}{commit}: {status}",
        f"{', '.join(f'{n} {each}' for each, n in counts.items())}. {format_gpu_hours(gpu_hours)}.",
        *(f"> [!WARNING]\n> {code(warning, 500)}" for warning in plan.warnings),
        *_sections(triage, {record.recipe for record in records}),
        *_first_signs(judged),
        *_unusual(judged),
        *_changes(triage, {record.recipe for record in records}),
        folded("Every recipe", [_overview(judged)]),
        *(
            folded(
                f"{ICONS[one.verdict.status]} Details of test {one.planned.entry.number + 1}",
                [
                    f"**{name(one.record.recipe)}**",
                    *verdict_blocks(one.verdict),
                    *explanation_blocks(one.explanation),
                    *comparison_blocks(one.comparison),
                    *verification_blocks(one.verification),
                    f"Reproduce: {code(one.reproduce)}",
                ],
            )
            for one in judged
            if one.verdict.status != "pass"
        ),
    ]
    return within(MAX_BYTES, blocks, "The rest is on the morning page.") + "\n"


def _sections(triage: Triage, planned: set[str]) -> Iterator[str]:
    """The store may hold other suites' recipes too."""
    for kind, groups in triage.sections():
        lines, count = [], 0
        for group in groups:
            if findings := [found for found in group.findings if found.line.recipe in planned]:
                cause = f"{code(group.cause)}: " if group.cause else ""
                lines.append(f"- {cause}{', '.join(_finding(one, group) for one in findings)}")
                count += len(findings)
        if lines and kind not in ("green", "idle"):
            yield f"### {HEADINGS[kind]} ({count})\n\n" + "\n".join(lines)


def _first_signs(judged: Sequence[Judged]) -> Iterator[str]:
    lines = [
        f"- {name(one.record.recipe)}: {line}"
        for one in judged
        if (line := explanation_line(one.explanation))
    ]
    if lines:
        yield "### What went wrong first\n\n" + "\n".join(lines)


def _unusual(judged: Sequence[Judged]) -> Iterator[str]:
    lines = [
        f"- {name(one.record.recipe)}: {code(sentence, 500)}"
        for one in judged
        for sentence in one.unusual
    ]
    if lines:
        yield "### Time and memory far above the nights before\n\n" + "\n".join(lines)


def _changes(triage: Triage, planned: set[str]) -> Iterator[str]:
    """One line for all the newly red recipes that saw the same changes."""
    names: dict[str, list[str]] = {}
    for finding in triage.of("new"):
        if finding.changes and finding.line.recipe in planned:
            names.setdefault(list_changes(finding.changes), []).append(name(finding.name))
    if lines := [f"- {code(changed)}: {', '.join(each)}" for changed, each in names.items()]:
        yield "### What changed since the last green run\n\n" + "\n".join(lines)


def _finding(finding: Finding, group: Group) -> str:
    text = name(finding.name)
    if group.since:
        return f"{text} (since {group.since})"
    if finding.kind == "new" and finding.last_green and finding.last_green.commit:
        return f"{text} (last green at {name(finding.last_green.commit[:9])})"
    return f"{text} ({code(finding.remark, 500)})" if finding.kind == "edited" else text


def _overview(judged: Sequence[Judged]) -> str:
    return table(
        ["Test", "Status", "Recipe", "Runner", "Attempts", "Took"],
        (
            [
                str(one.planned.entry.number + 1),
                f"{ICONS[one.verdict.status]} {one.verdict.status}",
                name(one.record.recipe),
                name(one.planned.entry.runner or "none"),
                str(sum(bool(attempt.record.run_dir) for attempt in one.current)),
                format_duration(one.seconds),
            ]
            for one in judged
        ),
    )
