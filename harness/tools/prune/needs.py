"""The stored runs that states and baselines rest on, whichever branch is checked out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from harness.recipe.project import Project
from harness.runs.baselines.accepted import read_accepted
from harness.runs.baselines.nights import trusted
from harness.runs.state import State, by_branch, state_of, uncommitted
from harness.runs.store import Night, Store, StoredRun

# Of a recipe with no rolling baseline too, so that `converge baseline pin --nights` still works.
NIGHTS_KEPT = 10
# Branches are deleted without a word to the store, so a failure on one keeps its folders this long.
_BRANCH_LIFE = timedelta(days=30)


def _states(runs: list[StoredRun]) -> Iterator[tuple[bool, State]]:
    """Each recipe's state on each branch, and whether that is the base. `runs` are newest first.

    Accepted changes are left out, since this checkout may hold one that the base lacks.
    """
    branches = by_branch(reversed(runs))
    for verdicts in (branches.followed, *branches.aside.values()):
        lines: dict[tuple[str, ...], list[StoredRun]] = defaultdict(list)
        for run in verdicts:
            # The page shows a recipe's hardware classes together or apart, so both are kept.
            lines[run.recipe,].append(run)
            lines[run.recipe, run.hardware or ""].append(run)
        yield from ((verdicts is branches.followed, state_of(line)) for line in lines.values())


def for_states(runs: list[StoredRun], store: Store, now: datetime) -> tuple[set[str], set[str]]:
    """The stored runs without which a state would change, and those whose folders are evidence."""
    needed, evidence = list[str](), list[str]()
    for is_base, state in _states(runs):
        ids = [run.id for run in (*state.open, *state.runs[-1:], state.last_green) if run]
        needed += ids if is_base or state.is_red else []
        if state.is_red and (is_base or now - max(r.started for r in state.open) < _BRANCH_LIFE):
            evidence += ids
    return with_companions(set(needed), store), with_companions(set(evidence), store)


def with_companions(ids: Iterable[str], store: Store) -> set[str]:
    records = store.each_record(ids, sketches=False)
    return {run_id for record in records for run_id in (record.id, *record.judged_with)}


def for_baselines(runs: list[StoredRun], project: Project, store: Store) -> Iterator[str]:
    """The runs that baselines are made of, for the recipes of this checkout and of every branch.

    This checkout may edit or lack a recipe, so what a branch trains is read from its latest night.
    """
    templates = {template.name: template for template in project.catalog.all()}
    for template in templates.values():
        yield from (run for one in read_accepted(template, project) for run in one.runs)
    lines: dict[tuple[object, ...], list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.whole and not run.overridden and run.trigger in ("nightly", "baseline"):
            lines[run.recipe, run.hardware, run.trigger, run.branch].append(run)
    for line in lines.values():
        left_out, own = uncommitted(reversed(line)), templates.get(line[0].recipe)
        line = [run for run in line if run.id not in left_out]
        planned = next((run for run in line if run.night), line[0])
        for fingerprint in {line[0].fingerprint, planned.fingerprint, own and own.fingerprint}:
            group = [run for run in line if run.fingerprint == fingerprint]
            if group and group[0].trigger == "baseline":
                yield from (run.id for run in group if run.commit == group[0].commit)
            elif group:
                (latest,) = store.each_record([group[0].id], sketches=False)
                in_use = [look.runs for check in latest.checks for look in check.baseline]
                count = max(NIGHTS_KEPT, (own and own.outline.baseline.nights) or 0, *in_use)
                # A red night's runs may since have been accepted as the new baseline.
                yield from (run.id for run in (*trusted(group, count), *group[:count]))


def unused_nights(store: Store, remaining: Iterable[StoredRun]) -> list[Night]:
    """A suite's last night says what is due, so it stays even if nothing ran."""
    nights, in_use = store.nights(), {run.night for run in remaining}
    in_use |= set({(night.suite, night.branch): night.id for night in nights}.values())
    return [night for night in nights if night.id not in in_use]
