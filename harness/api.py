"""The harness from Python.

    from harness import api

    for result in api.run(["gsm8k-*"], seed=7, overrides={"params.lr": 1e-4}):
        assert result, result.verdict

These functions print nothing, change no global state, and raise ConvergeError for a bad call.
`root` is the project's folder; the current one by default.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from check_metrics import ConvergeError, History, Verdict
from check_metrics.verdict import Status
from harness.execution.recovery import recover
from harness.execution.session import Session, make_launcher, run_all
from harness.execution.trial import Outcome
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.runs.comparison import Comparison, Expectation
from harness.runs.plan import plan_first_runs
from harness.runs.store.listing import HISTORY_COLUMNS, history_rows
from harness.runs.verification import Verification
from harness.tools.compare.comparing import compare_recipes
from harness.tools.compare.request import Request, interpreter
from harness.tools.verify.controls import control_results
from harness.tools.verify.verifying import VerifyRequest, verify_recipes

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = [
    "Comparison",
    "ConvergeError",
    "Result",
    "Verification",
    "compare",
    "history",
    "run",
    "verify",
]

Root = str | os.PathLike[str] | None
Selectors = str | Iterable[str]


@dataclass(frozen=True)
class Result:
    """One recipe's run, and the verdict on it and its reruns. It is true only if it passed."""

    recipe: str
    seed: int
    run_dir: Path
    history: History
    verdict: Verdict

    @property
    def status(self) -> Status:
        return self.verdict.status

    def __bool__(self) -> bool:
        return self.status == "pass"

    @classmethod
    def of(cls, outcome: Outcome) -> "Result":
        record = outcome.record
        run_dir = Path(record.run_dir)
        return cls(record.recipe, record.seed, run_dir, outcome.histories[0], record.verdict)


def run(
    recipes: Selectors = (),
    *,
    suite: str | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    launcher: str | None = None,
    jobs: int | None = None,
    root: Root = None,
) -> list[Result]:
    """As `converge run`: trains and judges the recipes that the names, globs or files match."""
    project = _project(root)
    plans = plan_first_runs(project, _listed(recipes), suite, _overrides(overrides), seed)
    chosen = make_launcher(project, launcher)
    session = Session(project, chosen, at_once=jobs, judge_controls=control_results)
    return [Result.of(outcome) for outcome in run_all(session, plans, suite)]


def compare(
    recipes: Selectors = (),
    *,
    suite: str | None = None,
    base: str | None = None,
    head: str | None = None,
    base_overrides: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    expect: Expectation | None = None,
    require_coverage: bool = False,
    allow_untested: bool = False,
    base_python: str | Path | None = None,
    python: str | Path | None = None,
    cost: bool = True,
    launcher: str | None = None,
    jobs: int | None = None,
    root: Root = None,
) -> list[Comparison]:
    """As `converge compare`: says whether the head trains as the base does."""
    project = _project(root)
    changes = tuple(_overrides(base_overrides)), tuple(_overrides(overrides))
    request = Request(
        base,
        head,
        *changes,
        steps,
        seed,
        expect,
        require_coverage,
        allow_untested=allow_untested,
        base_python=interpreter(base_python),
        python=interpreter(python),
        cost=cost,
    )
    session = Session(project, make_launcher(project, launcher), trigger="compare", at_once=jobs)
    return compare_recipes(session, _listed(recipes), suite, request)


def verify(
    recipes: Selectors = (),
    *,
    suite: str | None = None,
    features: Selectors = (),
    controls: Selectors = (),
    pairs: bool = False,
    commit: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    launcher: str | None = None,
    jobs: int | None = None,
    root: Root = None,
) -> list[Verification]:
    """As `converge verify`: runs every control under every feature that the globs match."""
    project, changes = _project(root), tuple(_overrides(overrides))
    request = VerifyRequest(
        _listed(features), _listed(controls), pairs, commit, changes, steps, seed
    )
    session = Session(project, make_launcher(project, launcher), trigger="compare", at_once=jobs)
    return verify_recipes(session, _listed(recipes), suite, request)


def history(
    recipe: str | None = None,
    *,
    status: Status | None = None,
    limit: int | None = None,
    root: Root = None,
) -> "DataFrame":
    """As `converge history`: one row for each stored run, the newest first."""
    from pandas import DataFrame

    project = _project(root)
    recover(project)
    rows = history_rows(project, recipe, status=status, limit=limit)
    return DataFrame(rows) if rows else DataFrame(columns=list(HISTORY_COLUMNS))


def _project(root: Root) -> Project:
    if root is not None and not Path(root).is_dir():
        raise ConvergeError(f"{root} is not a folder. Give the one that holds recipes/ as root.")
    return Project(None if root is None else Path(root))


def _listed(recipes: Selectors) -> list[str]:
    return [recipes] if isinstance(recipes, str) else list(map(str, recipes))


def _overrides(values: Mapping[str, Any] | None) -> list[Override]:
    try:
        plain = json.loads(json.dumps(dict(values or {}), default=os.fspath))
    except (TypeError, ValueError) as error:
        raise ConvergeError(
            f"Give overrides as a dict of numbers, text, paths, lists or dicts: {error}."
        ) from None
    return [Override.of(key, value) for key, value in plain.items()]
