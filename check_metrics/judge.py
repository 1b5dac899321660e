"""`check`: a history and some checks in, a verdict out."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from check_metrics.baseline import DEFAULT_FALSE_ALARM, MAX_FALSE_ALARM, MIN_RUNS
from check_metrics.controls import (
    NAME_PATTERN,
    NAME_RULE,
    has_control,
    is_control_metric,
    with_controls,
)
from check_metrics.english import counted
from check_metrics.errors import CheckError
from check_metrics.history import History, json_number
from check_metrics.language import nodes
from check_metrics.language.evaluate import evaluate
from check_metrics.language.parser import parse
from check_metrics.readers import load
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult, Verdict, attempt_label, worst

if TYPE_CHECKING:
    from check_metrics.baseline.file import BaselineFile, BlockSummary

Source = Mapping[str, Any] | str | os.PathLike[str]
_NON_FINITE_NAMED = 5
_REMEDY = (
    f"Give {MIN_RUNS} or more whole, healthy runs with --baseline, "
    "or record them with `converge baseline record RECIPE --seeds 5`."
)


def check(
    history: Source,
    checks: Iterable[str],
    *,
    max_steps: int | None = None,
    first_step: int = 1,
    baseline: Iterable[Source] = (),
    reruns: Iterable[Source] = (),
    false_alarm: float = DEFAULT_FALSE_ALARM,
    progress: str | None = None,
    final_steps: Mapping[str, int] | None = None,
    advisory: Iterable[str] = (),
    controls: Mapping[str, Source] | None = None,
) -> Verdict:
    """Judges a run, together with its reruns. Raises ConvergeError if anything given is invalid.

    `baseline` holds healthy runs with different seeds, or the path of a baseline file.
    `false_alarm` is the chance that baseline checks fail a healthy run, all of them together.
    `advisory` checks are shown after the others, and never change the verdict's status.
    `controls` holds, by name, the runs that `matches_control` compares `history` with.
    """
    schedule = Schedule(max_steps, first_step, progress, final_steps or {})

    def read(source: Source) -> History:
        if not (history := _history(source)).counts_log_calls:
            return history
        from check_metrics.readers.own_steps import by_training_step

        return by_training_step(history, schedule)

    files = [_baseline_file(source) for source in _listed(baseline)]
    judge = Judge(
        schedule,
        [read(run) for file in files for run in file.runs],
        false_alarm,
        summary=next((file.summary for file in files if file.summary), None),
    )
    attempts = [read(source) for source in (history, *_listed(reruns))]
    if controls:
        if misnamed := [name for name in controls if not re.fullmatch(NAME_PATTERN, str(name))]:
            raise CheckError(f"{misnamed[0]!r:.60} cannot name a control. {NAME_RULE}")
        attempts[0] = with_controls(attempts[0], {n: read(s) for n, s in controls.items()})
    return judge.verdict(attempts, _listed(checks), _listed(advisory))


@dataclass(frozen=True)
class Judge:
    """What runs are held to. `remedy` tells the user how to mend a baseline that falls short."""

    schedule: Schedule
    baseline: Sequence[History] = ()
    false_alarm: float = DEFAULT_FALSE_ALARM
    remedy: str = _REMEDY
    summary: "BlockSummary | None" = None  # the metrics that the baseline holds only as block means

    def __post_init__(self) -> None:
        if not 0 < self.false_alarm <= MAX_FALSE_ALARM:
            raise CheckError(
                f"false_alarm (--false-alarm) is {self.false_alarm}. "
                f"Give a share above 0 and up to {MAX_FALSE_ALARM}, such as 0.01 for 1%."
            )

    def verdict(
        self, attempts: Sequence[History], gating: Sequence[str], advisory: Sequence[str] = ()
    ) -> Verdict:
        texts = [*gating, *advisory]
        parsed = [parse(text, self.schedule) for text in texts]
        if not self.schedule.checked and (checked := nodes.metrics_of(*parsed[: len(gating)])):
            judge = replace(self, schedule=replace(self.schedule, checked=checked))
            return judge.verdict(attempts, gating, advisory)
        sharing = sum(isinstance(node, nodes.NeedsBaseline) for node in parsed[: len(gating)])
        results = []
        for index, (text, node) in enumerate(zip(texts, parsed, strict=True)):
            result_of = partial(self._result, text, node, sharing=sharing)
            result = result_of(attempts)
            if any(attempt.cut_records for attempt in attempts):
                from check_metrics.cut_off import unless_cut_off

                result = unless_cut_off(result, attempts, self.schedule, result_of)
            results.append(replace(result, advisory=index >= len(gating)))
        problems = [] if gating else ["There is no gating check."]
        notes = []
        for index, attempt in enumerate(attempts):
            lacks = [*attempt.problems, self.schedule.shortfall(attempt)]
            problems += [attempt_label(index) + lack for lack in lacks if lack]
            asides = [
                *attempt.notes,
                self.schedule.overrun(attempt),
                _non_finite(attempt, parsed, results),
            ]
            notes += [attempt_label(index) + aside for aside in asides if aside]
        for number, run in enumerate(self.baseline if sharing else (), 1):
            problems += [f"Baseline run {number}: {problem}" for problem in run.problems]
        rate = self.false_alarm if sharing else None
        return Verdict(tuple(results), tuple(problems), tuple(notes), rate)

    def _result(
        self, text: str, node: nodes.Check, attempts: Sequence[History], sharing: int
    ) -> CheckResult:
        if isinstance(node, nodes.ControlCheck):
            from check_metrics.language.matching import match_control

            # Reruns only settle a baseline check, so they come without controls.
            controlled = [i for i, run in enumerate(attempts) if has_control(run, node.control)]
            return _worst_of(
                {
                    i: match_control(text, node, attempts[i], self.schedule)
                    for i in controlled or [0]
                }
            )
        if isinstance(node, nodes.FiniteCheck):
            from check_metrics.language.finite import all_finite

            return _worst_of(
                {i: all_finite(text, node, run, self.schedule) for i, run in enumerate(attempts)}
            )
        if isinstance(node, nodes.EveryMetricCheck):
            from check_metrics.baseline.every_metric import match_baseline

            held_to = (self.baseline, self.summary)
            rates = (self.false_alarm, max(sharing, 1))
            return match_baseline(text, node, attempts, held_to, self.schedule, *rates, self.remedy)
        if not isinstance(node, nodes.BaselineCheck):
            # A fixed bound must hold on every attempt.
            return _worst_of(
                {i: evaluate(text, node, run, self.schedule) for i, run in enumerate(attempts)}
            )
        from check_metrics.baseline.alignment import CannotCompare, align

        try:
            aligned = align(node, attempts, self.baseline, self.schedule, self.remedy)
        except CannotCompare as obstacle:
            status, readings = obstacle.status, obstacle.readings
            return CheckResult(text, status, message=obstacle.reason, readings=readings)
        from check_metrics.baseline.compare import compare  # It imports numpy and scipy.

        return compare(text, node, aligned, self.false_alarm, max(sharing, 1))


def _non_finite(
    history: History, checks: Sequence[nodes.Check], results: Sequence[CheckResult]
) -> str | None:
    """A note on NaN and infinity that no check has read, such as in the gradient norm."""
    readings = [reading for result in results for reading in result.readings]
    # A check of every metric that fails on a NaN has read them all, though it lists only a few.
    sweeping = [
        check
        for check, result in zip(checks, results, strict=True)
        if isinstance(check, nodes.EveryMetricCheck | nodes.FiniteCheck)
        and getattr(check, "metric", None) is None
        and result.status == "fail"
        and not result.baseline
    ]
    found = []
    for metric, logged in history.items():
        if any(not check.ignores(metric) for check in sweeping):
            continue
        read = [reading for reading in readings if reading.metric == metric]
        if not isinstance(logged, dict):
            if not read and not math.isfinite(logged):
                found.append(f"{metric!r} is {json_number(logged)}")
        elif not math.isfinite(sum(logged.values())) and not is_control_metric(metric):
            unread = (
                f"{metric!r} is {json_number(value)} at step {step}"
                for step, value in logged.items()
                if not math.isfinite(value) and not any(reading.covers(step) for reading in read)
            )
            found += islice(unread, 1)
    if not found:
        return None
    more = len(found) - _NON_FINITE_NAMED
    others = f", and {counted(more, 'more metric')} likewise" if more > 0 else ""
    return f"Outside what the checks read, {', '.join(found[:_NON_FINITE_NAMED])}{others}."


def _worst_of(by_attempt: dict[int, CheckResult]) -> CheckResult:
    status = worst(result.status for result in by_attempt.values())
    index, result = next(pair for pair in by_attempt.items() if pair[1].status == status)
    return replace(result, message=attempt_label(index) + result.message)


def _history(source: Source) -> History:
    if isinstance(source, str | os.PathLike):
        return load(source)
    return source if isinstance(source, History) else History(source)


def _baseline_file(source: Source) -> "BaselineFile":
    """A single run is taken as a baseline of one."""
    from check_metrics.baseline.file import BaselineFile, is_baseline_file, read_baseline_file

    if isinstance(source, str | os.PathLike) and is_baseline_file(Path(source)):
        return read_baseline_file(Path(source))
    return BaselineFile({}, [_history(source)])


def _listed(items: Any) -> list[Any]:
    """One item given in place of a list is a list of one."""
    return [items] if isinstance(items, str | os.PathLike | Mapping) else list(items or ())
