"""Compares each planted fault with the recipe without it, as a pull request would be."""

from collections.abc import Iterator, Mapping

from harness.execution.session import Session
from harness.tools.audit.planning import Slot
from harness.tools.audit.stored import Compared
from harness.tools.compare.driver import see_through
from harness.tools.compare.flow import Comparing
from harness.tools.compare.sides import Request, Side, Sides

# The audit's full runs say whether a fault does harm, so a comparison runs no seeds.
_REQUEST = Request(expect="same", max_pairs=0)
_BATCH = 8  # An interruption loses at most this many comparisons.


def compare_slots(
    session: Session, slots: Mapping[int, Slot], code: str
) -> Iterator[tuple[int, Compared]]:
    """`code` names the code without faults, whose runs are made once and then kept."""
    comparing = {_comparing(session, slot, code): index for index, slot in slots.items()}
    # One of each kind goes first, so that the others find the base's runs.
    firsts = {_base_of(slots[index]): one for one, index in comparing.items()}
    rest = [one for one in comparing if one not in firsts.values()]
    batches = [list(firsts.values()), *(rest[n : n + _BATCH] for n in range(0, len(rest), _BATCH))]
    for batch in batches:
        for done in see_through(session, batch):
            found = done.result
            reason = next(iter(found.problems), None)
            facts = found.model_dump(include={"finding", "first_step", "stage"})
            yield comparing[done], Compared(**facts, reason=reason)


def _base_of(slot: Slot) -> tuple[str, bool]:
    return slot.filed.recipe.name, bool(slot.fault and slot.fault.patch)


def _comparing(session: Session, slot: Slot, code: str) -> Comparing:
    assert slot.plan is not None and slot.without_fault is not None
    base = Side("base", slot.without_fault, None, f"{code} {_base_of(slot)}", is_working_tree=False)
    head = Side("head", slot.plan.template, None, None, is_working_tree=True)
    sides, place = Sides(base, head, None, {}, []), type(session.launcher).__name__
    return Comparing(session.project, _REQUEST, sides, place, session.budget)
