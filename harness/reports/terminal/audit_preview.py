"""What an audit would run, and what that would cost."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from check_metrics.english import counted
from check_metrics.table import plain, plain_table, say
from harness.durations import format_duration
from harness.execution.budget import limit_of
from harness.execution.cost import Estimate, estimate, format_gpu_hours
from harness.launchers.base import Launcher
from harness.recipe.project import Project
from harness.tools.audit.planning import Scope, Slot, cache_of, plan_slots
from harness.tools.audit.sources import Sources

MAX_RECIPES_NAMED = 4


@dataclass(frozen=True)
class Preview:
    scope: Scope
    slots: list[Slot]
    due: list[Slot]
    costs: list[Estimate | None]  # of each that is due
    limit: float | None

    def to_dict(self) -> dict[str, Any]:
        outlines = [plan.template.outline for plan in self.scope.recipes]
        faults = []
        for fault in self.scope.faults:
            own = [slot for slot in self.slots if slot.fault is fault]
            left_out = {slot.known.recipe: slot.known.reason for slot in own if slot.known}
            recipes = [slot.filed.recipe.name for slot in own if slot.plan]
            reason = fault.out_of_reach(outlines) or next(iter(left_out.values()), None)
            entry = {"fault": fault.name, "recipes": recipes, "left_out": left_out}
            faults.append(entry | {"invalid": None if recipes else reason})
        known = [cost for cost in self.costs if cost]
        return {
            "faults": faults,
            "runs": len(self.due),
            "controls": sum(slot.fault is None for slot in self.due),
            "done": sum(slot.plan is not None for slot in self.slots) - len(self.due),
            "seconds": sum(cost.seconds for cost in known),
            "gpu_hours": sum(cost.gpu_hours for cost in known),
            "by_timeout": sum(cost.basis == "timeout" for cost in known),
            "not_counted": len(self.costs) - len(known),
        }


def preview_of(scope: Scope, project: Project, launcher: Launcher, fresh: bool) -> Preview:
    """Tries each patch in a temporary copy, and leaves nothing behind."""
    cache = cache_of(scope, project, launcher)
    with tempfile.TemporaryDirectory() as folder, Sources(project, Path(folder)) as sources:
        slots = plan_slots(scope, project, launcher, sources, cache)
    due = [slot for slot in slots if slot.plan and (fresh or slot.is_due)]
    costs = [estimate(slot.costed, project) for slot in due]
    return Preview(scope, slots, due, costs, limit_of(scope.suite, project))


def print_preview(console: Console, preview: Preview) -> None:
    facts = preview.to_dict()
    table = plain_table("Fault", "Would run on")
    for fault in facts["faults"]:
        names = fault["recipes"]
        more = f" and {len(names) - MAX_RECIPES_NAMED} more" * (len(names) > MAX_RECIPES_NAMED)
        text = plain(", ".join(names[:MAX_RECIPES_NAMED]) + more)
        if fault["invalid"]:
            text = plain(f"invalid. {fault['invalid']}", "yellow")
        elif fault["left_out"]:
            (name, reason), *others = fault["left_out"].items()
            rest = f" and {len(others)} more" * bool(others)
            text.append(plain(f"\nNot on {name}{rest}. {reason}", "yellow"))
        table.add_row(plain(fault["fault"]), text)
    runs = counted(facts["runs"], "run")
    line = (
        f"Total: {runs}, {facts['controls']} of them healthy; "
        f"{format_duration(facts['seconds'])} one after another, "
        f"{format_gpu_hours(facts['gpu_hours'])}"
    )
    line += "." if preview.limit is None else f" of a budget of {preview.limit:g}."
    line += " Reruns of suspects, and the short runs of comparisons, are extra."
    for key, label in (
        ("done", "Done already by an unfinished audit"),
        ("by_timeout", "Counted at their timeout, having no past run"),
        ("not_counted", "Not counted, having no past run and no timeout"),
    ):
        line += f" {label}: {facts[key]}." * bool(facts[key])
    console.print(table, "", sep="\n")
    say(console, line, "bold")
