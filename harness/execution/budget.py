"""A suite's GPU-hours for one call."""

from collections.abc import Sequence
from dataclasses import dataclass

from check_metrics.errors import ConvergeError
from harness.execution.cost import estimate_gpu_hours, format_gpu_hours
from harness.recipe.project import Project
from harness.runs.plan import RunPlan

COSTLIEST_SHOWN = 3
_ROUNDING = 1e-9


class BudgetError(ConvergeError):
    """What was asked for does not fit the suite's budget."""


@dataclass
class Budget:
    """What is left over for reruns and retries, once the planned runs are paid for."""

    key: str
    left: float

    def spend(self, what: str, hours: float) -> str | None:
        """Returns why not, if that is more than is left."""
        if hours > self.left + _ROUNDING:
            return (
                f"{what} would cost {format_gpu_hours(hours)} more, and the suite's budget has "
                f"{format_gpu_hours(self.left)} left. Raise {self.key}."
            )
        self.left = max(self.left - hours, 0)
        return None


def limit_of(suite: str | None, project: Project) -> float | None:
    return project.suite_settings(suite).gpu_hours if suite else None


def budget_for(suite: str | None, plans: Sequence[RunPlan], project: Project) -> Budget | None:
    """Raises BudgetError if the plans do not fit: running only some would leave holes unasked."""
    limit, key = limit_of(suite, project), f"suites.{suite}.gpu_hours"
    if limit is None:
        return None
    costs = []
    for plan in plans:
        if (hours := estimate_gpu_hours(plan, project)) is None:
            raise BudgetError(
                f"{plan.recipe.name} has no past run and no timeout, so it cannot be held to "
                f"{key}. Give it a timeout."
            )
        costs.append((hours, plan.recipe.name))
    total = sum(hours for hours, _ in costs)
    if total > limit + _ROUNDING:
        costliest = sorted(costs, reverse=True)[:COSTLIEST_SHOWN]
        listed = ", ".join(
            f"{name} ({format_gpu_hours(hours)})" for hours, name in costliest if hours
        )
        raise BudgetError(
            f"These recipes come to {format_gpu_hours(total)}, over the budget of {limit:g}. "
            f"Raise {key}, or run fewer. The most expensive: {listed}."
        )
    return Budget(key, max(limit - total, 0))
