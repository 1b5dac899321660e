"""Compares each planted fault with the recipe without it, as a pull request would be."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from harness.execution.session import Session
from harness.recipe.template import RecipeTemplate
from harness.tools.audit.planning import Slot
from harness.tools.audit.stored import Compared
from harness.tools.audit.trees import Scratch, trees_of
from harness.tools.compare.comparing import see_through
from harness.tools.compare.launching import Launches
from harness.tools.compare.pair import Pair
from harness.tools.compare.request import Request
from harness.tools.compare.sides import Side

# The audit's full runs say whether a fault does harm, so a comparison runs no seeds.
_REQUEST = Request(expect="same", max_pairs=0, allow_untested=True)


def compare_slots(
    session: Session, slots: Mapping[int, Slot], scratch: Scratch
) -> Iterator[tuple[int, Compared]]:
    def side_of(template: RecipeTemplate, slot: Slot) -> Side:
        tree = template.tree or scratch.copy_of(trees_of(slot.filed)[0])
        return Side(replace(template, tree=tree))

    pairs = {}
    for index, slot in slots.items():
        assert slot.plan is not None and slot.without_fault is not None
        base, head = side_of(slot.without_fault, slot), side_of(slot.plan.template, slot)
        pairs[Pair(session.project, base, head, _REQUEST)] = index
    for pair in see_through(Launches(session), list(pairs)):
        facts = pair.result.model_dump(include={"finding", "first_step", "stage"})
        yield pairs[pair], Compared(**facts, reason=next(iter(pair.result.problems), None))
