"""Finds the stored runs that were made on the code as it is now."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from harness.git import GitError, git, git_bytes, git_or_none
from harness.runs.baselines.pinned import BaselineError
from harness.runs.provenance import Checkout, checkout_at
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun

# These run other code than the checkout's, or plant faults in it.
_NEVER_REUSED = ("audit", "bisect", "compare")
_BUT_BASELINES = (":(top)", ":(top,exclude,glob)**/recipes/baselines/*.json")


class NewCode:
    """A checkout as it is now. Baseline files are no part of it, since accepting rewrites them.

    With `since`, the commits from that one to the checkout's are taken to train alike.
    """

    def __init__(self, folder: Path, since: str | None = None) -> None:
        self._folder, self.checkout = folder, checkout_at(folder)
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
        return tuple(hashlib.sha256(d.strip()).hexdigest()[:16] if d else None for d in found)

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
    """`records` are newest first, and have different seeds."""

    runs: list[StoredRun] = field(default_factory=list)
    records: list[RunRecord] = field(default_factory=list)
    # The present baseline was made on this same code, so the commit does not show what changed.
    reached_baseline: bool = False
    red_elsewhere: int = 0  # the newest runs, if they are red and on other commits


def reusable_runs(
    runs: list[StoredRun], code: NewCode, baseline_seeds: Collection[int | None], store: Store
) -> Reusable:
    """`runs` are the recipe's comparable ones, newest first.

    Training can change under one commit, through a package or a file that git does not track. So
    the search goes back only as far as nothing suggests such a change.
    """
    usable = [run for run in runs if run.trigger not in _NEVER_REUSED and run.distrusted is None]
    found = Reusable()
    for run in usable:
        if code.is_in(run) or run.status == "pass":
            break
        found.red_elsewhere += run.status == "fail"
    own = list(filter(code.is_in, usable))
    found.reached_baseline = any(run.seed in baseline_seeds for run in own)
    is_identified = code.checkout.commit is not None and not found.reached_baseline
    for run, record in zip(
        own, store.each_record([r.id for r in own], sketches=False), strict=True
    ):
        is_after_red = any(other.status == "fail" for other in found.runs)
        was_judged_well = run.trigger != "baseline" and (
            (run.status == "pass" and not is_identified)
            or (run.status in ("pass", "incomplete") and is_after_red)
        )
        # A run on a laptop and a night on a runner have different packages, whatever the code.
        peer = next((other for other in found.records if other.trigger == run.trigger), record)
        if run.seed in baseline_seeds or was_judged_well or peer.packages != record.packages:
            break
        if all(other.seed != run.seed for other in found.runs):
            found.runs.append(run)
            found.records.append(record)
    return found
