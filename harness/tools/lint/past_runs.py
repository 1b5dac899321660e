"""What a recipe's stored runs say about its checks and its timeout."""

import ast
import difflib
import json
import math
from dataclasses import dataclass
from typing import Self

from check_metrics import History
from check_metrics.errors import did_you_mean
from harness.durations import format_duration
from harness.runs.plan import RunPlan
from harness.runs.store import Store, StoredRun
from harness.tools.lint.draft import Draft
from harness.tools.lint.findings import Repair

RUNS_READ = 10
HEADROOM = 1.5


@dataclass(frozen=True)
class PastRuns:
    """The latest runs of one recipe. One with --set counts only if it trained the same."""

    plan: RunPlan
    runs: list[tuple[StoredRun, History]]

    @classmethod
    def read(cls, plan: RunPlan, store: Store) -> Self:
        name = plan.recipe.name
        found = store.runs(name, limit=RUNS_READ, fingerprint=plan.template.fingerprint)
        if not any(run.whole for run in found) and not plan.template.overrides:
            # Just after an edit, the runs from before it are the best that there is.
            found += store.runs(name, limit=RUNS_READ, overridden=False, whole=True)
        return cls(plan, [(run, store.history(run.id)) for run in found if not run.distrusted])

    def unlogged_metric(self, draft: Draft) -> Repair | None:
        # A run that stopped early says nothing of what is logged late.
        whole = [history for run, history in self.runs if run.whole]
        logged = sorted({name for history in whole for name, kept in history.items() if kept != {}})
        for tree in _metric_names(draft) if logged else []:
            if (metric := str(tree.value)) not in logged:
                nearest = _nearest(metric, logged)
                runs = f"{len(whole)} whole runs" if len(whole) > 1 else "whole run"
                message = (
                    f"The recipe's last {runs} never logged {metric!r}, so this would be "
                    f"incomplete. The nearest name that was logged is {nearest!r}."
                )
                quoted = json.dumps(nearest, ensure_ascii=False)
                return Repair("unlogged-metric", message, draft.replaced(tree, quoted))
        return None

    def short_timeout(self) -> tuple[str, str] | None:
        """The message, and the line to write instead."""
        recipe = self.plan.recipe
        if recipe.timeout is None:
            return None
        allowed = recipe.timeout * recipe.segments
        paces = (self._seconds_needed(run, history, allowed) for run, history in self.runs)
        needs = [need for need in paces if need]
        if not (over := [need for need in needs if need > allowed]):
            return None
        segments = f" in {recipe.segments} segments" if recipe.segments > 1 else ""
        message = (
            f"The timeout allows {format_duration(allowed)}{segments}. At the pace of {len(over)} "
            f"of the last {len(needs)} runs, the recipe takes up to {format_duration(max(over))}."
        )
        each = HEADROOM * max(over) / recipe.segments
        unit = 60 if each > 120 else 1
        return message, f"timeout: {format_duration(math.ceil(each / unit) * unit)}"

    def _seconds_needed(self, run: StoredRun, history: History, allowed: float) -> float | None:
        """How long today's max_steps would take at this run's pace."""
        if run.whole and run.fingerprint == self.plan.template.fingerprint:
            return run.seconds
        # If other runs finished, one that timed out probably hung, and says nothing of the pace.
        ran_out = run.seconds >= allowed and not any(other.whole for other, _ in self.runs)
        if not (run.whole or ran_out):
            return None
        steps, done = self.plan.schedule.max_steps, self.plan.schedule.steps_done(history)
        return run.seconds * steps / done if steps and done > 0 else run.seconds


def _metric_names(draft: Draft) -> list[ast.Constant]:
    names = []
    for tree in ast.walk(draft.tree):
        match tree:
            case ast.Subscript(ast.Name("data"), ast.Constant() as name):
                names.append(name)
            case ast.Compare(ast.Constant() as name, [ast.In()], [ast.Name("data")]):
                names.append(name)
    return names


def _nearest(metric: str, logged: list[str]) -> str:
    hinted = [name for name in logged if repr(name) in did_you_mean(metric, logged)]
    return difflib.get_close_matches(metric, hinted or logged, n=1, cutoff=0)[0]
