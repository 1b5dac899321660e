"""The cheapest set of recipes that catches all that the suite does: a weighted set cover."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from harness.tools.audit.stored import AuditedRecipe, CheapestSet, FaultResult

SEARCH_SECONDS = 20
# A second of one GPU costs this many of a run's time, so that time all but only breaks ties.
GPU_WEIGHT = 1000
_LEAST_COST = 0.01  # A recipe that was free would be taken whether it was needed or not.


def cheapest_set(recipes: Sequence[AuditedRecipe], faults: Sequence[FaultResult]) -> CheapestSet:
    catchers = [set(fault.caught_by) for fault in faults if fault.caught_by]
    useful = [recipe for recipe in recipes if any(recipe.name in names for names in catchers)]
    if not useful:
        return CheapestSet()
    costs = [max(3600 * GPU_WEIGHT * r.gpu_hours + r.seconds, _LEAST_COST) for r in useful]
    covers = np.array([[recipe.name in names for recipe in useful] for names in catchers], float)
    found = milp(
        costs,
        constraints=LinearConstraint(covers, lb=1),
        integrality=np.ones(len(useful)),
        bounds=Bounds(0, 1),
        options={"time_limit": SEARCH_SECONDS, "mip_rel_gap": 0},
    )
    taken = np.ones(len(useful)) if found.x is None else found.x
    names = [recipe.name for recipe, share in zip(useful, taken, strict=True) if share > 0.5]
    return CheapestSet(recipes=names, exact=bool(found.success))
