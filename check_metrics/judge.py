"""`check`: a history and some checks in, a verdict out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from check_metrics.history import History
from check_metrics.language import nodes
from check_metrics.language.evaluate import evaluate
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from check_metrics.verdict import Verdict


def check(
    history: Mapping[str, Any],
    checks: Iterable[str],
    *,
    max_steps: int | None = None,
    first_step: int = 1,
    progress: str | None = None,
    final_steps: Mapping[str, int] | None = None,
    advisory: Iterable[str] = (),
) -> Verdict:
    """Judges a run. Raises CheckError if any check or option is invalid.

    `advisory` checks are shown after the others, and never change the verdict's status.
    """
    schedule = Schedule(max_steps, first_step, progress, final_steps or {})
    history = _as_history(history)
    gating = _as_list(checks)
    texts = gating + _as_list(advisory)
    parsed = [parse(text, schedule) for text in texts]
    results = [
        evaluate(text, node, history, schedule)
        for text, node in zip(texts, parsed, strict=True)
        if not isinstance(node, nodes.BaselineCheck)
    ]
    results[len(gating) :] = [replace(result, advisory=True) for result in results[len(gating) :]]
    problems = [schedule.shortfall(history), None if gating else "There is no gating check."]
    return Verdict(tuple(results), tuple(filter(None, problems)), history.notes)


def _as_history(history: Mapping[str, Any]) -> History:
    return history if isinstance(history, History) else History(history)


def _as_list(checks: Iterable[str]) -> list[str]:
    return [checks] if isinstance(checks, str) else list(checks)
