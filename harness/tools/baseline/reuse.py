"""Finds the stored runs that were made on the code as it is now.

Runs are stored as they end, so this is also how `accept` goes on after an interruption.
"""

from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from check_metrics.language.nodes import NeedsBaseline
from harness.git import GitError, git, git_bytes, git_or_none
from harness.recipe.project import Project
from harness.runs.baselines.accepted import read_accepted
from harness.runs.baselines.nights import comparable_runs
from harness.runs.baselines.pinned import BaselineError, Pinned, hardware_of
from harness.runs.plan import RunPlan
from harness.runs.provenance import (
    Checkout,
    checkout_at,
    digest_of_edits,
    hidden_edits,
    untracked_inputs,
)
from harness.runs.record import RunRecord
from harness.runs.state import is_verdict
from harness.runs.store import StoredRun, open_store

# These run other code than the checkout's, or plant faults in it.
_NEVER_REUSED = ("audit", "bisect", "compare", "verify")
_BUT_BASELINES = (":(top)", ":(top,exclude,glob)**/recipes/baselines/*.json")


class PresentCode:
    """A checkout as it is now. Baseline files are no part of it, since accepting rewrites them.

    With `since`, the commits from that one to the checkout's are taken to train alike.
    """

    def __init__(self, folder: Path, project: Project, since: str | None = None) -> None:
        self._folder, self.checkout = folder, checkout_at(folder)
        self.untracked = untracked_inputs(folder, project) if self.checkout.commit else []
        self._hidden = hidden_edits(folder)
        self._edits: dict[str, tuple[str | None, ...]] = {}
        self._alike = set() if since is None else self._commits_from(since)

    @property
    def commit(self) -> str | None:
        """The commit that holds this code, if one does."""
        head = self.checkout.commit
        return head if head and self.is_in(Checkout(head)) else None

    def is_in(self, run: StoredRun | Checkout) -> bool:
        """Outside git, any run that has no commit either may be of this code."""
        if self.checkout.commit is None or run.commit is None:
            return self.checkout.commit == run.commit
        if run.commit not in self._edits:
            self._edits[run.commit] = self._edits_since(run.commit)
        return run.edits in self._edits[run.commit] or (run.commit in self._alike and not run.edits)

    def _edits_since(self, commit: str) -> tuple[str | None, ...]:
        """What a run at that commit recorded as its edits, if it had the present code."""
        diff = ("diff", "--no-ext-diff", "--binary", "--end-of-options", commit, "--")
        try:
            found = [git_bytes(self._folder, *diff, *paths) for paths in ((), _BUT_BASELINES)]
        except GitError:
            return ()  # This clone does not have the commit.
        return tuple(digest_of_edits(diff.strip() + self._hidden) for diff in found)

    def _commits_from(self, since: str) -> set[str]:
        name = f"{since}^{{commit}}"
        first = git_or_none(self._folder, "rev-parse", "--verify", "--end-of-options", name)
        if first is None or git_or_none(self._folder, "merge-base", first, "HEAD") != first:
            raise BaselineError(
                f"--since {since} is not a commit that HEAD descends from. Name the commit that "
                "made the intended change."
            )
        return {first, *git(self._folder, "rev-list", "--ancestry-path", f"{first}..HEAD").split()}


@dataclass
class Reusable:
    runs: list[StoredRun] = field(default_factory=list)  # newest first, with different seeds
    baseline_holds: bool = False  # it was made on this code, or a run of this code matched it
    red_elsewhere: int = 0  # the newest runs, if they are red and on other commits


def reusable_runs(
    plan: RunPlan, project: Project, code: PresentCode, pinned: Pinned | None
) -> Reusable:
    """Training can change under one commit, through a package or a file that git ignores.

    So the search goes back only as far as nothing suggests such a change.
    """
    store, hardware = open_store(project), hardware_of(plan, project)
    comparable = comparable_runs(plan, project, store)
    accepted = reversed(read_accepted(plan.template, project))
    accepted_ids = next((a.runs for a in accepted if a.runs and a.hardware == hardware), [])
    last_accepted = [run for run in comparable if run.id in accepted_ids]
    old_seeds = {run.seed for run in last_accepted}.union(
        pinned.about.revisions[-1].seeds if pinned else ()
    )
    # The fingerprint vouches for the recipe's own files.
    recipe_files = {layer.path.name for layer in (*plan.template.layers, *plan.template.shared)}
    usable = [
        run
        for run in comparable
        if run.trigger not in _NEVER_REUSED and run.distrusted is None
        if run.untracked_files <= recipe_files
    ]
    elsewhere = takewhile(lambda run: not code.is_in(run) and run.status != "pass", usable)
    found = Reusable(red_elsewhere=sum(run.status == "fail" for run in elsewhere))
    own = list(filter(code.is_in, usable))
    # If the old baseline was made on this same commit, the commit does not show what changed.
    commit_tells = code.checkout.commit and not any(run.seed in old_seeds for run in own)
    records: list[RunRecord] = []
    for run, record in zip(
        own, store.each_record([r.id for r in own], sketches=False), strict=True
    ):
        precedes_red = any(other.status == "fail" for other in found.runs)
        may_precede_change = run.trigger != "baseline" and (
            (run.status == "pass" and not commit_tells)
            or (run.status in ("pass", "incomplete") and precedes_red)
        )
        # A run on a laptop and a night on a runner have different packages, whatever the code.
        peer = next((other for other in records if other.trigger == run.trigger), record)
        if run.seed in old_seeds or may_precede_change or peer.packages != record.packages:
            break
        if all(other.seed != run.seed for other in found.runs):
            found.runs.append(run)
            records.append(record)
    judged = next((record for record in records if record.trigger != "baseline"), None)
    was_accepted = code.checkout.commit and any(map(code.is_in, last_accepted)) and not found.runs
    found.baseline_holds = bool(was_accepted or (judged and _matched_baseline(judged, plan)))
    return found


def broken_check(plan: RunPlan, project: Project, code: PresentCode) -> str | None:
    """A check that the latest verdict on this code failed, and that accepting cannot answer."""
    store = open_store(project)
    runs = (run for run in comparable_runs(plan, project, store) if is_verdict(run))
    latest = next((run for run in runs if run.trigger != "compare" and code.is_in(run)), None)
    if latest is None or latest.status != "fail":
        return None
    (record,) = store.each_record([latest.id], sketches=False)
    failed = {check.check for check in record.checks if check.status == "fail"}
    own = zip(plan.recipe.checks, plan.checks, strict=True)
    gates = (e.check for e, node in own if not (e.advisory or isinstance(node, NeedsBaseline)))
    return next((check for check in gates if check in failed), None)


def _matched_baseline(record: RunRecord, plan: RunPlan) -> bool:
    statuses = {result.check: result.status for result in record.checks}
    return all(
        statuses.get(entry.check) == "pass"
        for entry, node in zip(plan.recipe.checks, plan.checks, strict=True)
        if isinstance(node, NeedsBaseline)
    )
