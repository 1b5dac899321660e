"""How a bisection ended: what `--json` prints, and the sentences that say it."""

import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from check_metrics.verdict import EXIT_CODES
from harness.recipe.layers import shown
from harness.runs.comparison import Change, Comparison
from harness.tools.bisect.commits import Commit, branch_of
from harness.tools.bisect.ends import FALSE_ALARM
from harness.tools.bisect.question import Question
from harness.tools.bisect.search import Conclusion, Ending, Search, Span
from harness.tools.bisect.spending import Account, CommitRun

MAX_CANDIDATES = 10
_WORTH_LISTING = 0.001
_NO_REGRESSION = 1


@dataclass(frozen=True)
class Stop:
    """An end that the search did not choose. Repeating the call goes on from there."""

    ending: Literal["budget", "lost"]
    reason: str


@dataclass(frozen=True)
class Narrowed:
    """What the short runs showed. Without `changes`, `note` says why not."""

    changes: list[Change] = field(default_factory=list)
    note: str | None = None
    ends: Comparison | None = None


class Candidate(BaseModel):
    commit: str
    subject: str
    probability: float


class Range(BaseModel):
    """The first bad commit is one of these, both ends included."""

    first: str
    last: str
    commits: int
    probability: float


class Result(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    culprit: str | None = None
    runs: int
    ending: Ending | Literal["budget", "lost"]
    message: str = ""
    subject: str | None = None
    probability: float | None = None
    range: Range | None = None
    candidates: list[Candidate] = []
    score: str | None = None
    also_moved: list[str] = []
    skipped: list[str] = []
    notes: list[str] = []
    recipe: str
    good: str
    bad: str
    commits: int
    gpu_hours: float
    folder: str
    probes: list[CommitRun]  # every run, under the name that the JSON has always had
    changes: list[Change] = []  # the commits that change the first steps, oldest first

    @property
    def exit_status(self) -> int:
        if self.culprit:
            return 0
        return _NO_REGRESSION if self.ending in ("same", "better") else EXIT_CODES["incomplete"]


def result_of(
    question: Question, account: Account, narrowed: Narrowed, search: Search, end: Conclusion | Stop
) -> Result:
    line = question.line
    moved = search.worse or (end.better if isinstance(end, Conclusion) else ())
    result = Result(
        runs=account.runs,
        ending=end.ending,
        score=moved[0].name if moved else None,
        also_moved=[axis.name for axis in moved[1:]],
        skipped=[line[position].sha for position in search.skipped()],
        notes=_unread_scores(question, search) if end.ending != "broken end" else [],
        recipe=question.plan.recipe.name,
        good=line[0].sha,
        bad=line[-1].sha,
        commits=question.commits,
        gpu_hours=account.gpu_hours,
        folder=str(question.folder),
        probes=account.ended,
        changes=narrowed.changes,
    )
    result.notes += [_about_packages(change) for change in narrowed.changes if change.blamed]
    span = end.span if isinstance(end, Conclusion) else search.span_so_far()
    if search.worse and span:
        _locate(result, question, search, span)
    changed = "" if result.culprit else _what_changed(narrowed)
    result.message = (
        f"{changed} {_message(result, question, search, end, span, bool(changed))}".lstrip()
    )
    return result


def percent(probability: float) -> str:
    """Rounded down, since a search is never certain."""
    return f"{min(math.floor(probability * 1000 + 1e-6), 999) / 10:g}%"


def about_ends(search: Search, name: str) -> str:
    good, bad = (_typical(search.values_at(end, name)) for end in (0, search.commits))
    return f"{name}: {good} at the good end, {bad} at the bad end"


def _typical(values: list[float]) -> str:
    finite = [value for value in values if math.isfinite(value)]
    parts = [f"{statistics.median(finite):.4g}"] if finite else []
    if broken := len(values) - len(finite):
        parts.append(f"NaN in {broken} of {len(values)} runs")
    return " and ".join(parts)


def _locate(result: Result, question: Question, search: Search, span: Span) -> None:
    posterior, line = search.posterior(), question.line
    result.candidates = [
        Candidate(commit=line[i + 1].sha, subject=line[i + 1].subject, probability=posterior[i])
        for i in np.argsort(-posterior, kind="stable")[:MAX_CANDIDATES]
        if posterior[i] >= _WORTH_LISTING
    ]
    first, last = line[span.first], line[span.last]
    if result.ending == "culprit":
        result.culprit, result.subject, result.probability = (
            last.sha,
            last.subject,
            span.probability,
        )
        result.notes += _about_merge(question, last) if last.is_merge else []
    else:
        count = span.last - span.first + 1
        result.range = Range(
            first=first.sha, last=last.sha, commits=count, probability=span.probability
        )


def _what_changed(narrowed: Narrowed) -> str:
    """What the short runs found, which stands whatever seeds then show."""

    def where(found: Change | Comparison) -> str:
        return f"from step {found.first_step}" + f", in the {found.stage} stage" * bool(found.stage)

    if narrowed.ends is not None and narrowed.ends.finding == "changed":
        return f"The ends train differently {where(narrowed.ends)}."
    sentences = []
    for change in narrowed.changes:
        hidden = f", or one of the {len(change.untried)} before it that do not run,"
        which = f"{change.commit[:10]} ({change.subject})" + hidden * bool(change.untried)
        sentences.append(f"{which} changes training {where(change)}.")
    return " ".join(sentences)


def _message(
    result: Result,
    question: Question,
    search: Search,
    end: Conclusion | Stop,
    span: Span | None,
    has_changed: bool,
) -> str:
    line, where = question.line, ""
    if result.range and span:
        where = (
            f"The first bad commit is one of the {result.range.commits} from "
            f"{line[span.first].short} to {line[span.last].short}, with probability "
            f"{percent(span.probability)}."
        )
    if isinstance(end, Stop):
        so_far = where or "It is not yet decided whether the bad end is worse."
        again = "Raise it, and repeat" if end.ending == "budget" else "Repeat"
        return f"{end.reason} {so_far} {again} the call to go on."
    each = min(search.tally()[0][position] for position in (0, search.commits))
    match end.ending, span:
        case "culprit", Span(last=last, probability=probability):
            return f"The first bad commit, with probability {percent(probability)}, is {line[last]}"
        case "hidden", _:
            return f"{where} All but the last do not run, so no run can tell them apart."
        case "broken end", Span(last=position):
            return _about_broken_end(
                result, question, "bad" if position else "good", line[position]
            )
        case "better", _:
            return (
                "The bad end is better than the good end, so there is no regression to find. "
                f"{about_ends(search, end.better[0].name)}."
            )
        case "same", _:
            found = (
                f"No harm was shown: the ends score alike in {each} full runs each."
                if has_changed
                else f"The ends do not differ in {each} runs each, so there is nothing to bisect."
            )
            return f"{found} A shift of under about two deviations could go unseen."
    return "No harm was shown. " * has_changed + (
        f"{each} runs at each end did not show that their scores differ, at a false-alarm rate of "
        f"{FALSE_ALARM:.0%}, nor that they do not. Any shift is too small to bisect. Give --check "
        "a steadier score, such as a mean over more steps."
    )


def _about_packages(change: Change) -> str:
    bumps = (
        f"{one.name} {one.base or 'absent'} to {one.head or 'absent'}" for one in change.blamed
    )
    return f"In {change.commit[:10]}, these packages change training: {', '.join(bumps)}."


def _about_broken_end(result: Result, question: Question, which: str, commit: Commit) -> str:
    *_, last = (r for r in result.probes if r.commit == commit.sha and r.outcome == "failed")
    folder = f" See {shown(Path(last.run_dir))}." if last.run_dir else ""
    if not (question.setup or any(run.outcome == "scored" for run in result.probes)):
        folder += (
            " No run has worked yet. If each checkout must be built first, give --setup COMMAND."
        )
    return (
        f"The {which} end, {commit.short}, gives no score. Mend the cause and repeat the call, or "
        f"give another --{which}.{folder}\n{last.reason}"
    )


def _about_merge(question: Question, merge: Commit) -> list[str]:
    note = "It is a merge, and only first parents were searched."
    if ends := branch_of(question.repository, merge):
        note += f" To search its branch: --good {ends[0][:10]} --bad {ends[1][:10]}"
    return [note]


def _unread_scores(question: Question, search: Search) -> list[str]:
    scored = search.tally()[0]
    return [
        f"{score.name} was not compared: the {which} end gives it no value."
        for score in question.scores
        for which, end in (("good", 0), ("bad", search.commits))
        if scored[end] and not search.values_at(end, score.name)
    ]
