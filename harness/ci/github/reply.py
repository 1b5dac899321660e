"""The words of the bot's comments."""

from collections.abc import Iterator, Mapping, Sequence

from check_metrics.english import counted
from check_metrics.verdict import attempt_label
from harness.ci.nightly.judging import Judged
from harness.ci.nightly.plan import Ending, Plan
from harness.durations import format_duration
from harness.judge.verdicts import overall_status
from harness.launchers.endings import TIMEOUT
from harness.reports import comparison_wording, verification_wording
from harness.reports.markdown import text as markdown
from harness.reports.markdown.comparison import comparison_blocks
from harness.reports.markdown.explanation import explanation_blocks, explanation_line
from harness.reports.markdown.text import ICONS, code, folded, name, number, table, verdict_blocks
from harness.reports.markdown.verification import verification_blocks

MAX_BYTES = 60_000  # a comment holds 65,536 characters
_MAX_VALUES = 8
# An icon, and what the test did.
_OUTCOMES = {
    "pass": (ICONS["pass"], "passed"),
    "fail": (ICONS["fail"], "failed"),
    "incomplete": (ICONS["incomplete"], "is incomplete"),
    "suspect": (ICONS["suspect"], "is suspect"),
    "cancelled": ("🚫", "was cancelled"),
    "timed out": ("⏱️", "timed out"),
}


def refusal(reason: str, run_url: str) -> str:
    return f"⛔ Nothing was started — [workflow run]({run_url})\n\n{code(reason, 2000)}"


def unjudged(reason: str, run_url: str) -> str:
    return (
        f"{ICONS['incomplete']} The run could not be judged — [workflow run]({run_url})\n\n"
        f"{code(reason, 2000)}\n\nRun the `reply` job again once this is mended."
    )


def result(
    plan: Plan,
    judged: Sequence[Judged],
    endings: Mapping[int, Ending],
    run_url: str,
    head_now: str | None,
) -> str:
    outcome = _outcome(judged, endings)
    icon, verb = _OUTCOMES[outcome]
    runners = ", ".join(dict.fromkeys(name(job.runner) for job in plan.jobs))
    seconds = sum(one.seconds for one in judged)
    took = f" {'in' if outcome in ('pass', 'fail') else 'after'} {format_duration(seconds)}"
    headline = f"{icon} {name(plan.title)} {verb} on {runners}{took if seconds else ''}"
    blocks = [
        f"{headline} — [workflow run]({run_url})",
        *(f"> [!WARNING]\n> {warning}" for warning in plan.warnings),
        " ".join(_remarks(plan, judged, head_now)),
        *_obstacles(judged),
        *(_details(one, index, len(judged)) for index, one in enumerate(judged, start=1)),
    ]
    return markdown.within(MAX_BYTES, blocks, "The rest does not fit. It is in the store.")


def _outcome(judged: Sequence[Judged], endings: Mapping[int, Ending]) -> str:
    status = overall_status([one.record for one in judged])
    if status != "incomplete":
        return status
    if "cancelled" in endings.values():
        return "cancelled"
    causes = {attempt.record.cause for one in judged for attempt in one.current}
    return "timed out" if endings or TIMEOUT in causes else status


def _remarks(plan: Plan, judged: Sequence[Judged], head_now: str | None) -> Iterator[str]:
    yield f"Commit {plan.commit}."
    if head_now not in (None, plan.commit):
        yield "The pull request has moved on since."
    if earlier := sum(not attempt.current for one in judged for attempt in one.attempts):
        yield (
            f"It has {counted(earlier, 'earlier attempt')}, and a commit's attempts are "
            "judged together."
        )


def _obstacles(judged: Sequence[Judged]) -> Iterator[str]:
    """What stands in the way of a pass, and what a comparison found, outside the fold."""
    lines = []
    for one in judged:
        if (status := one.verdict.status) != "pass":
            lines.append(f"- {ICONS[status]} {name(one.record.recipe)}: {code(one.reason, 300)}")
            if held := one.record.quarantine:
                lines.append(f"  - It is quarantined: {code(held, 300)}")
            if line := explanation_line(one.explanation):
                lines.append(f"  - {line}")
        elif one.verification is not None:
            tally = verification_wording.headline(one.verification)
            lines.append(f"- {ICONS[status]} {name(one.record.recipe)}: {tally}")
        elif one.comparison is not None:
            finding = code(comparison_wording.headline(one.comparison), 300)
            lines.append(f"- {ICONS[status]} {name(one.record.recipe)}: {finding}")
        if one.comparison is not None and one.comparison.not_executed:
            untested = one.comparison.lines_not_executed
            lines.append(f"  - Its run never executed {counted(untested, 'changed line')}.")
    if lines:
        yield "\n".join(lines)


def _details(one: Judged, index: int, count: int) -> str:
    which = f" of recipe {index} of {count}" if count > 1 else ""
    if one.verification is not None:
        blocks = verification_blocks(one.verification)
        title = f"{ICONS[one.verdict.status]} Features and controls{which}"
        return folded(title, [f"**{name(one.record.recipe)}**", *blocks])
    if one.comparison is not None:
        blocks = comparison_blocks(one.comparison)
        title = f"{ICONS[one.verdict.status]} Comparison{which}"
        return folded(title, [f"**{name(one.record.recipe)}**", *blocks])
    return folded(
        f"{ICONS[one.verdict.status]} Checks and attempts{which}",
        [
            f"**{name(one.record.recipe)}**",
            *verdict_blocks(one.verdict),
            *explanation_blocks(one.explanation),
            table(["Attempt", "Started (UTC)", "Seed", "Took", "Alone", "Values", ""], _rows(one)),
            f"Reproduce: {code(one.reproduce)}",
        ],
    )


def _rows(one: Judged) -> Iterator[list[str]]:
    counted = 0
    for attempt in one.attempts:
        record = attempt.record
        label = attempt_label(counted).rstrip(": ") or "First" if attempt.counts else "Set aside"
        counted += attempt.counts
        values = [number(check.value) for check in attempt.alone.checks[:_MAX_VALUES]]
        yield [
            label + " (this run)" * (attempt.current and len(one.current) < len(one.attempts)),
            f"{record.started:%Y-%m-%d %H:%M}",
            str(record.seed) if record.run_dir else "-",
            format_duration(record.seconds),
            f"{attempt.alone.status} {code(record.cause or '', 60)}".strip(),
            ", ".join(values) or "-",
            " ".join(f"[{title}]({url})" for title, url in record.links.items()),
        ]
