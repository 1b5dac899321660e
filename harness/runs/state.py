"""Whether a recipe is red on a branch. The page, notifications, baselines and `prune` all ask here.

A failure stays open until a pass that could have failed in the same way, or until the change is
accepted. These functions read no file, no store and no clock.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from harness.runs.baselines.accepted import Acceptance
from harness.runs.store import StoredRun

USUAL_BASES = ("main", "master")
# Runs with any other trigger, such as those that record a baseline, say nothing of a branch.
JUDGING_TRIGGERS = ("nightly", "pr", "local", "compare")
# The code that failed may pass on a later night. Sooner than this, it was only started again.
_NEXT_PLANNED_NIGHT, NEXT_NIGHT = timedelta(hours=12), timedelta(hours=20)


@dataclass
class State:
    """One recipe on one branch. Lists are oldest first, and hold each verdict's first attempt."""

    runs: list[StoredRun] = field(default_factory=list)  # the full runs that count
    set_aside: dict[str, str] = field(default_factory=dict)  # by id, why a run does not count
    red_runs: list[StoredRun] = field(default_factory=list)  # of the failure that is open
    red_comparisons: list[StoredRun] = field(default_factory=list)
    accepted: Acceptance | None = None  # it ended a failure, and nothing has run since
    restarted: datetime | None = None  # runs before this trained in a way that is now outdated

    @property
    def open(self) -> list[StoredRun]:
        return [*self.red_comparisons, *self.red_runs]

    @property
    def is_red(self) -> bool:
        return bool(self.open)

    @property
    def standing(self) -> StoredRun | None:
        """The run or comparison that shows the state."""
        return next(reversed(self.open or self.runs), None)

    @property
    def last_green(self) -> StoredRun | None:
        return next((run for run in reversed(self.runs) if run.status == "pass"), None)


def state_of(runs: Iterable[StoredRun], accepted: Sequence[Acceptance] = ()) -> State:
    """`runs` are one recipe's runs and comparisons on one branch, in any order."""
    verdicts = sorted(filter(is_verdict, runs), key=lambda run: (run.started, run.id))
    state, waiting = State(set_aside=uncommitted(verdicts)), sorted(accepted, key=lambda a: a.date)
    first_seen: dict[str | None, datetime] = {}
    for run in verdicts:
        while waiting and waiting[0].date < run.started:
            _accept(state, waiting.pop(0), accepted)
        if run.id in state.set_aside:
            continue
        first_seen.setdefault(run.commit, run.started)
        is_comparison = run.trigger == "compare"
        red = state.red_comparisons if is_comparison else state.red_runs
        if red and (reason := _reason_to_set_aside(run, red, first_seen)):
            state.set_aside[run.id] = reason
            continue
        red[:] = [] if run.status == "pass" else [*red, run]
        if not is_comparison:
            state.runs.append(run)
            state.accepted = None
    for acceptance in waiting:
        _accept(state, acceptance, accepted)
    return state


def uncommitted(runs: Iterable[StoredRun]) -> dict[str, str]:
    """By id, the runs that were not of the committed recipe on a clean commit, and what they had.

    `runs` are oldest first. Such runs count only until the recipe has had a better one, so that a
    project's first runs have a state too. A planned night counts with whatever edits it had.
    """
    found, best = {}, 0
    for run in runs:
        rank, reason = _rank(run)
        if run.trigger == "compare":
            is_out = bool(reason)
        else:
            is_out = rank < best and (not run.night or run.overridden)
            # A back-filled run's files do not say whether its checkout was clean.
            best = max(best, min(rank, 1) if run.origin else rank)
        if is_out:
            found[run.id] = reason
    return found


def is_verdict(run: StoredRun) -> bool:
    return not run.attempt and run.trigger in JUDGING_TRIGGERS


def same_code(one: StoredRun, other: StoredRun) -> bool:
    return one.commit is not None and (
        (one.commit, one.edits, one.fingerprint) == (other.commit, other.edits, other.fingerprint)
    )


@dataclass(frozen=True)
class Branches:
    """A store's verdicts, oldest first: those that make the base branch's state, and the rest."""

    base: str | None
    is_nightly: bool  # In a store with no nightly run, those started by hand make the state.
    followed: list[StoredRun]
    aside: dict[str, list[StoredRun]]  # by the name that reports give to each branch


def by_branch(runs: Iterable[StoredRun], base: str | None = None) -> Branches:
    """`runs` are oldest first. `base` is by default main, master, or the branch with most runs."""
    verdicts = list(filter(is_verdict, runs))
    full = [run for run in verdicts if run.trigger != "compare"]
    nightly = [run for run in full if run.trigger == "nightly"]
    base = base or _likely_base(nightly or full)
    # CI often checks out a bare commit, so a night with no branch is the base's.
    is_nightly = any(run.branch in (base, None) for run in nightly)
    # A comparison of a named commit has no branch, and goes where that commit has run.
    branch_at = {run.commit: run.branch for run in full if run.commit and run.branch}
    found = Branches(base, is_nightly, [], {})
    for run in verdicts:
        branch = run.branch or (
            branch_at.get(run.commit or "") if run.trigger == "compare" else None
        )
        if (run.trigger == "nightly" and branch in (base, None)) if is_nightly else branch == base:
            found.followed.append(run)
        elif branch is None:
            name = f"commit {run.commit[:9]}" if run.commit else "no commit"
            found.aside.setdefault(name, []).append(run)
        else:
            name = f"{branch} ({run.trigger} runs)" if branch == base else branch
            found.aside.setdefault(name, []).append(run)
    return found


def _likely_base(runs: Sequence[StoredRun]) -> str | None:
    counts = Counter(run.branch for run in runs)
    usual = [name for name in USUAL_BASES if name in counts]
    return usual[0] if usual else max(counts, key=counts.__getitem__, default=None)


def _rank(run: StoredRun) -> tuple[int, str]:
    if run.origin == "undated":
        return 0, "was back-filled with no believable date"
    if run.overridden:
        return 1 - bool(run.origin), "had other settings than the recipe's"
    return (2, "had uncommitted edits") if run.edits else (3, "")


def _reason_to_set_aside(
    run: StoredRun, red: Sequence[StoredRun], first_seen: Mapping[str | None, datetime]
) -> str | None:
    """A pass counts only if it ends the whole failure. A retry that breaks off hides no `fail`."""
    if run.status == "pass":
        return next(filter(None, (_why_not_ended(one, run, first_seen) for one in red[::-1])), None)
    hides = run.status != "fail" and _is_retry(red[-1], run)
    return "only started the same code again" if hides else None


def _why_not_ended(
    red: StoredRun, run: StoredRun, first_seen: Mapping[str | None, datetime]
) -> str | None:
    """Why a later pass does not show that what made `red` red is gone."""
    if _rank(run)[0] < _rank(red)[0]:
        return _rank(run)[1]
    if run.origin and not red.origin:
        return "was back-filled"
    if _is_older(run, red, first_seen):
        return "was on an older commit"
    if _is_retry(red, run):
        return "only started the same code again"
    if run.night or run.trigger == "compare":
        return None  # A night is where the branch is meant to run, whatever has changed there.
    if extra := sorted(run.untracked_files - red.untracked_files):
        return f"could read {extra[0]}, which is not committed"
    if red.blame == "comparison":
        return "was not compared with the accepted commit"
    if red.blame == "assertion":
        return "did not repeat the test that failed"
    if red.night and run.hardware != red.hardware:
        return "was on other hardware"
    return "was on no branch" if red.branch and not (run.branch or run.origin) else None


def _is_older(run: StoredRun, red: StoredRun, first_seen: Mapping[str | None, datetime]) -> bool:
    if not (run.commit and red.commit) or run.commit == red.commit:
        return False
    if run.committed and red.committed and run.committed != red.committed:
        return run.committed < red.committed
    return first_seen[run.commit] < first_seen[red.commit]


def _is_retry(red: StoredRun, run: StoredRun) -> bool:
    """On a user's own machine, the same code may pass because the machine has been mended."""
    if red.status != "fail" or run.trigger == "compare" or not same_code(red, run):
        return False
    waited = run.started - red.started
    if run.trigger != "nightly":
        return "pr" in (run.trigger, red.trigger)
    if run.night:
        return run.night == red.night or waited < _NEXT_PLANNED_NIGHT
    return bool(red.night) or waited < NEXT_NIGHT


def _accept(state: State, acceptance: Acceptance, accepted: Sequence[Acceptance]) -> None:
    """Accepting answers a comparison, and with a new baseline its checks. It mends nothing else."""

    def renews(one: Acceptance, run: StoredRun) -> bool:
        is_between = run.started < one.date <= acceptance.date
        return is_between and bool(one.runs) and one.hardware == run.hardware

    def answers(red: Sequence[StoredRun]) -> bool:
        judged = [run for run in red if run.whole or run.blame == "comparison"]
        # Uncommitted code is accepted in two steps, and only the second names a commit.
        if not judged or (judged[-1].commit and not acceptance.commit):
            return False
        last, is_renewed = judged[-1], any(renews(one, judged[-1]) for one in accepted)
        if any(
            run.blame in ("assertion", "other") and _rank(run)[0] > _rank(last)[0] for run in judged
        ):
            return False
        if last.blame == "comparison" and last is red[-1]:
            return True
        return is_renewed and last.blame in ("baseline", "comparison")

    if state.runs and renews(acceptance, state.runs[-1]):
        state.restarted = acceptance.date
    if acceptance.commit and any(run.blame == "comparison" for run in state.red_comparisons[-1:]):
        state.red_comparisons.clear()
    if answers(state.red_runs):
        state.red_runs.clear()
        state.accepted, state.restarted = acceptance, acceptance.date
