"""A recipe's features against its controls, the stack's own included, as cells to be run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from check_metrics import ConvergeError
from check_metrics.errors import CheckError, did_you_mean
from check_metrics.language.parser import parse
from harness.errors import BadValue, RecipeError
from harness.recipe.identity import flattened
from harness.recipe.model import Control, Evidence, Feature, KnownDifference, Recipe
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.plan import RunPlan, plan_run
from harness.runs.verification import EFFECT, PLAIN
from harness.stacks.base import Overrides, switches_of
from harness.stacks.features import StackFeatures, features_of
from harness.tools.verify.rows import conflict

_RUN_DIR = "/RUN_DIR"


class VerifyError(ConvergeError):
    """A recipe cannot be verified as it was asked for."""


@dataclass(frozen=True)
class CellPlan:
    """The head has the base's overrides and then its own."""

    feature: str | None
    control: str | None
    base: Overrides
    head: Overrides
    steps: int
    stop: Overrides = field(default_factory=dict)
    evidence: Sequence[Evidence] = ()
    known: Sequence[KnownDifference] = ()
    refusal: str | None = None  # why it cannot be run


@dataclass(frozen=True)
class Grid:
    """`tree` is the source that the stack reads its features from."""

    project: Project
    template: RecipeTemplate
    tree: Path
    seed: int
    steps: int | None = None

    @cached_property
    def recipe(self) -> Recipe:
        common = self._unless_given(self._resolved({}).verify.set)
        try:
            self._planned(common)
            return self._resolved(common)
        except RecipeError as error:
            if not common:
                raise
            raise RecipeError(f"verify.set cannot be planned. {error}") from None

    @cached_property
    def plan(self) -> RunPlan:
        """Of the plain recipe. It is never launched."""
        return plan_run(self.template, self.project, self.seed)

    @cached_property
    def of_stack(self) -> StackFeatures:
        try:
            return features_of(self.plan.stack, self.recipe, self.tree)
        except BadValue as fault:
            raise self.template.error(fault) from None

    @cached_property
    def common(self) -> Overrides:
        """For both sides of every cell."""
        return self._unless_given(self.of_stack.set | self.recipe.verify.set)

    @cached_property
    def features(self) -> dict[str, Feature]:
        """One of the recipe's takes the place of the stack's of that name."""
        return self._not_skipped(self.of_stack.features) | self.recipe.features

    def settings_of(self, feature: str | None) -> Overrides:
        """All that switches it on, or a row of several that are joined by +."""
        settings: Overrides = {}
        for name in feature.split("+") if feature else ():
            needs, switch = _dotted(self.features[name].needs), _dotted(self.features[name].set)
            own = {key: value for key, value in needs.items() if key not in switch} | switch
            if key := conflict(settings, own):
                raise VerifyError(f"{feature} cannot be on together, since they differ in {key}.")
            settings |= own
        return settings

    def check(self) -> None:
        """Raises RecipeError for a mistake in the recipe's own features, before anything runs."""
        kinds: dict[str, Mapping[str, Feature | Control]] = {
            "feature": self.recipe.features,
            "control": self.recipe.controls,
        }
        for kind, taken in (("feature", PLAIN), ("control", EFFECT)):
            if taken in kinds[kind]:
                raise VerifyError(
                    f"In `converge verify`, {taken!r} stands for no {kind}. "
                    f"Give that {kind} of {self.recipe.name} another name."
                )
        for known in self.recipe.verify.waive:
            try:
                self._planned(self.common | _dotted(known.exact_with))
            except RecipeError as error:
                raise RecipeError(f"A waiver's exact_with cannot be planned. {error}") from None
        for kind, named in kinds.items():
            for name, one in named.items():
                own = _dotted(one.needs) | _dotted(one.set)
                try:
                    self._planned(self.common | own)
                    for evidence in one.evidence:
                        parse(evidence.check, self.plan.schedule)
                except (RecipeError, CheckError) as error:
                    raise RecipeError(f"The {kind} {name!r} cannot be planned. {error}") from None

    def effect(self, name: str) -> CellPlan:
        feature = self.features[name]
        base = self.common | _dotted(feature.needs)
        cell = CellPlan(name, None, base, _dotted(feature.set), self._steps())
        return self._tried(replace(cell, evidence=feature.evidence))

    def cells(self, feature: str | None, only: str | None = None) -> dict[str, CellPlan]:
        """By control. A stack leaves out a control that would rightly change this feature's run."""
        base = self.common | self.settings_of(feature)
        try:
            plan = self._planned(base)
            recipe = self._resolved(base)
            controls = self._not_skipped(self.of_stack.controls(recipe)) | recipe.controls
            known = [*recipe.verify.waive, *self.of_stack.known(recipe)]
        except (RecipeError, BadValue) as error:
            if feature is None:
                raise
            refused = CellPlan(feature, None, base, {}, 0, refusal=_refusal(error))
            return {name: replace(refused, control=name) for name in self.cells(None)}
        names = feature.split("+") if feature else ()
        switched = {key for name in names for key in _dotted(self.features[name].set)}
        cells = {}
        for name, control in controls.items():
            if only not in (None, name):
                continue
            head, stop = _dotted(control.set), _dotted(control.stop)
            own = (needs := _dotted(control.needs)) | head
            if name in recipe.controls and any(own[k] != base[k] for k in switched & own.keys()):
                continue  # It would switch the feature off. A stack sizes its own to the feature.
            steps = self._steps(head.pop("max_steps", None))
            stop_after = switches_of(plan.stack, recipe).stop_after
            if stop_after and isinstance(stop.get("max_steps"), int):
                stop = stop | stop_after(stop["max_steps"])  # Its schedules stay as they are.
            waivers = [one for one in known if covers(one, feature, name)]
            cell = CellPlan(
                feature, name, base | needs, head, steps, stop, control.evidence, waivers
            )
            cells[name] = self._tried(cell)
        return cells

    def same_as_feature(self, cell: CellPlan) -> str | None:
        """A feature that switches on just what this cell's control does, given its own needs."""
        alike = (name for name, one in self.features.items() if _dotted(one.set) == cell.head)
        return next(alike, None) if cell.control else None

    def without_excuse(self, waived: CellPlan) -> dict[str, CellPlan]:
        """The cell under each `exact_with` that leaves its feature on, by those overrides."""
        plans = {}
        for exact in filter(None, (_dotted(one.exact_with) for one in waived.known)):
            if not conflict(exact, self.settings_of(waived.feature) | waived.head):
                gone = {one.reason for one in waived.known if _dotted(one.exact_with) == exact}
                known = [one for one in waived.known if one.reason not in gone]
                again = replace(waived, base=waived.base | exact, known=known, evidence=())
                plans[", ".join(one.text for one in overrides(exact))] = self._tried(again)
        return plans

    def unmatched_globs(self) -> Iterator[str]:
        """They are no error, since a stack's features come and go with its versions."""
        names = [PLAIN, *self.of_stack.features, *self.of_stack.uncovered, *self.features]
        names += [
            *self.of_stack.all_controls,
            *self.of_stack.controls(self.recipe),
            *self.recipe.controls,
        ]
        waived = (glob for one in self.recipe.verify.waive for glob in (one.feature, one.control))
        for key, globs in (("skip", self.recipe.verify.skip), ("waive", dict.fromkeys(waived))):
            for glob in globs:
                if not any(fnmatchcase(name, glob) for name in names):
                    hint = did_you_mean(glob, names)
                    yield f"In verify.{key}, {glob!r} names no feature or control.{hint}"

    def uncovered(self) -> dict[str, str]:
        """The stack's settings that no feature varies, and its controls that cannot be run."""
        varied = {key.rpartition(".")[2] for one in self.features.values() for key in one.set}
        covered = {*varied, *self.features, *self.cells(None)}
        left = self._not_skipped({**self.of_stack.all_controls, **self.of_stack.uncovered})
        return {name: why for name, why in left.items() if name not in covered}

    def chosen_features(self, globs: Sequence[str]) -> list[str | None]:
        globs = ["+".join(dict.fromkeys(glob.split("+"))) for glob in globs]
        rows = [glob for glob in globs if "+" in glob]
        for row in rows:
            for name in row.split("+"):
                if name not in self.features:
                    raise _no_such("feature", name, self.recipe.name, list(self.features))
            self.settings_of(row)
        names, others = [PLAIN, *self.features], [glob for glob in globs if glob not in rows]
        chosen = matching("feature", others, self.recipe.name, names) if others or not rows else []
        return [*(None if name == PLAIN else name for name in chosen), *rows]

    def _steps(self, of_control: int | None = None) -> int:
        """A control may ask for more steps, but not for fewer than a feature needs to show."""
        steps = max(self.steps or self.recipe.verify.steps, of_control or 0)
        return min(steps, self.recipe.max_steps or steps)

    def _tried(self, cell: CellPlan) -> CellPlan:
        try:
            self._planned(cell.base | cell.head)
        except RecipeError as error:
            return replace(cell, refusal=_refusal(error))
        return cell

    def _planned(self, settings: Overrides) -> RunPlan:
        return plan_run(self._with(settings | {"checks": []}), self.project, self.seed)

    def _resolved(self, settings: Overrides) -> Recipe:
        steps = {"verify.steps": self.steps} if self.steps else {}
        return self._with(settings | steps).resolve(self.seed, Path(_RUN_DIR))

    def _with(self, settings: Overrides) -> RecipeTemplate:
        """Pointing a plan at its tree takes most of the time, and these are never launched."""
        own = self.template.overrides
        return replace(self.template, overrides=(*own, *overrides(settings)), tree=None)

    def _unless_given(self, settings: Overrides) -> Overrides:
        given = {".".join(override.key) for override in self.template.overrides}
        return {key: value for key, value in _dotted(settings).items() if key not in given}

    def _not_skipped(self, named: Mapping[str, Any]) -> dict[str, Any]:
        skip = self.recipe.verify.skip
        return {n: one for n, one in named.items() if not any(fnmatchcase(n, g) for g in skip)}


def overrides(settings: Overrides) -> list[Override]:
    """A value that names the run's folder is rendered again for each run."""
    return [
        replace(Override.of(key, value), value=value.replace(_RUN_DIR, "{{ run_dir }}"))
        if isinstance(value, str) and _RUN_DIR in value
        else Override.of(key, value)
        for key, value in settings.items()
    ]


def covers(known: KnownDifference, feature: str | None, control: str) -> bool:
    names = (feature or PLAIN).split("+")
    return fnmatchcase(control, known.control) and any(fnmatchcase(n, known.feature) for n in names)


def matching(kind: str, globs: Sequence[str], recipe: str, names: Iterable[str]) -> list[str]:
    """All of the names, if there is no glob."""
    names = list(dict.fromkeys(names))
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise _no_such(kind, glob, recipe, names)
    return [name for name in names if not globs or any(fnmatchcase(name, g) for g in globs)]


def _no_such(kind: str, glob: str, recipe: str, names: list[str]) -> VerifyError:
    listed = ", ".join(name for name in names if name not in (PLAIN, EFFECT)) or "none"
    hint = did_you_mean(glob, names) or f" It has {listed}."
    return VerifyError(f"{recipe} has no {kind} {glob!r}.{hint}")


def _dotted(settings: Mapping[str, Any]) -> Overrides:
    return dict(flattened(settings))


def _refusal(error: Exception) -> str:
    return f"The stack refuses these settings. {error}"
