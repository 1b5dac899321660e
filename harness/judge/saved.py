"""Whether the two sides saved the same files, with the same names, shapes and values."""

import ctypes
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from check_metrics.english import counted, some
from check_metrics.names import is_machine_quantity
from check_metrics.rounding import MARGIN, gaps_between
from harness.judge.asking import Question, Run, Runs
from harness.judge.numbers import Examined
from harness.runs.comparison import Comparison, SavedDifference
from harness.runs.trace import Array, Trace, Value

PREFIX = "saved/"  # of a file's name under compare.ignore
MAX_DIFFERENCES = 40
# Where the runs differ by rounding, a saved tensor may differ by this share without a closer look.
_ROUNDING = 1e-4
_LAST_PLACES = {"float32": 8 * 2.0**-23, "float64": 8 * 2.0**-52}
_OF_THE_CHECKOUT = re.compile(r"(?<![a-z])(git|dirty)(?![a-z])|\.(diff|patch):", re.IGNORECASE)
# These say how a step is computed. What came of it has been compared already.
_CHOICE_OF_KERNEL = re.compile(
    r"[:.](fused|foreach|capturable|use_liger_kernel|torch_compile|_?attn_implementation"
    r"|(gradient|activation)_checkpointing)$|training_args\.bin:optim\b"
)

_Key = tuple[str, str | None]  # a file and a value in it, or None for the file itself
_Values = dict[_Key, Value]


def saved_files_differ(
    question: Question, runs: Runs, examined: Examined, result: Comparison
) -> bool:
    """Call it where training has not changed. It adds to `result` what differs, or was not seen."""
    base, head = runs.need(*examined.runs)
    if _is_ignored(PREFIX + "*", question.ignore):
        return False
    if base.saved is None or head.saved is None:
        result.problems.append(
            "The files that the runs saved could not be read here. Share the run folders with "
            f"this machine (ray.shared), or add '{PREFIX}*' to compare.ignore."
        )
        return False
    if base.was_stopped or head.was_stopped or not (base.saved or head.saved):
        stopped = "The trainer went on past its steps and was stopped"
        why = stopped if base.was_stopped or head.was_stopped else "Neither side saved a file"
        if question.must_save and not runs.control:
            fix = "Have the trainer save at its last step, or give more --steps."
            result.problems.append(f"{why}, though the recipe names checkpoints. {fix}")
        result.unseen += [f"Checkpoints. {why}."] * (not runs.control)
        return False
    rule = _Rule(question, examined)
    before, after = rule.values_of(base), rule.values_of(head)
    result.saved_files += sum(key is None for _, key in before)
    new = _new_plain_values(before, after)
    if fields := sorted(_shown(key) for key in new if not key[1] or (key[0], None) in before):
        result.notes.append(f"Only the head saves {some(fields)}.")
    apart = [
        key for key in {**before, **after} if key not in new and rule.differs(key, before, after)
    ]
    # A loss of three digits cannot show rounding, which the weights then do.
    if result.as_printed and _are_rounded([(before.get(key), after.get(key)) for key in apart]):
        result.finding, apart = "rounding", []
    if apart := rule.confirmed(apart, runs, before, after, result):
        gone = {file for file, key in apart if key is None}
        result.saved = [
            SavedDifference(file=file, key=key or "", how=_how(before.get(at), after.get(at)))
            for at in apart
            for file, key in [at]
            if key is None or file not in gone
        ][:MAX_DIFFERENCES]
    return bool(apart)


def _new_plain_values(before: _Values, after: _Values) -> set[_Key]:
    """With the new files that hold nothing else. Like a new metric, they change nothing."""
    new = after.keys() - before.keys()
    weighty = {
        (file, key)
        for file, key in new
        if isinstance(value := after[file, key], Array)
        and ((_is_tensor(value) and key != "numbers") or not key)
    }
    return new - weighty - {(file, None) for file, _ in weighty}


def _are_rounded(pairs: Sequence[tuple[Value | None, Value | None]]) -> bool:
    """Whether they differ in their last places. A difference that no sample shows is not that."""
    return any(_distance(*pair) for pair in pairs) and all(
        isinstance(old, Array)
        and _form(old) == _form(new)
        and _distance(old, new) < _LAST_PLACES.get(old.dtype, 0)
        for old, new in pairs
    )


@dataclass
class _Rule:
    question: Question
    examined: Examined

    def values_of(self, trace: Trace) -> _Values:
        values: _Values = {}
        for file, contents in (trace.saved or {}).items():
            if not _is_ignored(PREFIX + file, self.question.ignore):
                values[file, None] = ""
                values |= {(file, k): v for k, v in contents.items() if self._is_wanted(file, k, v)}
        return values

    def _is_wanted(self, file: str, key: str, value: Value) -> bool:
        names, ignore = [f"{PREFIX}{file}:{key}", key.rpartition(".")[2]], self.question.ignore
        if any(_is_ignored(name, ignore) for name in names):
            return False
        if _is_tensor(value) and key != "numbers":
            return True
        if _CHOICE_OF_KERNEL.search(names[0]):
            return False
        if _OF_THE_CHECKOUT.search(names[0]) and (isinstance(value, str) or key == "numbers"):
            return False  # What git says of the code differs with every change.
        # Trainers save their settings, so these must differ where the recipes do.
        return not (self.question.settings_differ or is_machine_quantity(names[1]))

    def differs(self, key: _Key, before: _Values, after: _Values, allowed: float = 0.0) -> bool:
        old, new = before.get(key), after.get(key)
        if old is None or new is None or _form(old) != _form(new):
            return True
        if self.examined.flip_at is not None or self.examined.finding == "unrepeatable":
            return False  # The runs have parted, so only names and shapes can agree.
        if self.examined.finding == "identical" or not isinstance(old, Array):
            return _checksum(old) != _checksum(new)
        return _distance(old, new) > max(allowed, _ROUNDING) and not self._were_logged(old, new)

    def _were_logged(self, old: Array, new: Value) -> bool:
        """A saved copy of a logged figure, such as a loss near 0, was judged as that figure."""
        if not (isinstance(new, Array) and len(old.sample) == len(new.sample) == 1):
            return False
        return (_single(old.sample[0]), _single(new.sample[0])) in self._logged_pairs

    @cached_property
    def _logged_pairs(self) -> set[tuple[float, float]]:
        gaps = gaps_between(self.examined.base, self.examined.head)
        return {(_single(gap.base), _single(gap.other)) for gap in gaps}

    def confirmed(
        self, apart: list[_Key], runs: Runs, before: _Values, after: _Values, result: Comparison
    ) -> list[_Key]:
        """Those that a repeat of the base, its rounding and a repeat of the head do not explain."""
        if apart and self.examined.finding == "rounding" and self.examined.base.probed:
            apart = self._beyond_nudges(apart, runs, before, after)
        if not apart:
            return []
        base, head = self.examined.runs
        runs.need_fresh(base)
        again = self.values_of(runs.need(replace(base, repeat=base.repeat + 1))[0])
        unsteady = {key for key in apart if key in before and self.differs(key, before, again)}
        apart = [key for key in apart if key not in unsteady or _is_measured(key, before, again)]
        allowed = {key: MARGIN * _distance(before.get(key), again.get(key)) for key in apart}
        if apart and self.examined.finding == "rounding" and self.examined.base.probed:
            nudged = self.values_of(runs.need(Run("base", nudge=1))[0])
            for key in apart:
                allowed[key] += MARGIN * _distance(before.get(key), nudged.get(key))
                if isinstance(before.get(key), str) and nudged.get(key) != before[key]:
                    unsteady.add(key)
            apart = [
                key for key in apart if key not in unsteady or _is_measured(key, before, again)
            ]
        if self.examined.finding == "identical":
            apart = [key for key in apart if key not in unsteady]
        if left_out := sorted(map(_shown, unsteady - set(apart))):
            result.unseen.append(
                f"The saved {some(left_out)}, which two runs of the base differ in."
            )
        if apart := [key for key in apart if self.differs(key, before, after, allowed[key])]:
            second = self.values_of(runs.need(replace(head, repeat=head.repeat + 1))[0])
            is_new = lambda key: key in before or key in second  # noqa: E731
            apart = [k for k in apart if is_new(k) and self.differs(k, before, second, allowed[k])]
        return apart

    def _beyond_nudges(
        self, apart: list[_Key], runs: Runs, before: _Values, after: _Values
    ) -> list[_Key]:
        """The runs that measured the tensors' noise have saved too, so this seldom launches one."""
        others = runs.need(*(self.examined.others or [Run("base", nudge=1)]))
        saved, least = list(map(self.values_of, others)), self.examined.tensors.unit or 0

        def allowed(key: _Key) -> float:
            return max(least, *(MARGIN * _distance(before.get(key), one.get(key)) for one in saved))

        return [key for key in apart if self.differs(key, before, after, allowed(key))]


def _single(value: float) -> float:
    """TensorBoard logs in float32."""
    return ctypes.c_float(value).value


def _is_measured(key: _Key, before: _Values, again: _Values) -> bool:
    """Whether two runs of the base show how far it moves, and not only that it does."""
    old, new = before.get(key), again.get(key)
    return isinstance(old, Array) and bool(old.sample) and _form(old) == _form(new)


def _is_ignored(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _is_tensor(value: Value) -> bool:
    return isinstance(value, Array) and bool(value.shape)


def _form(value: Value | None) -> object:
    return (value.dtype, value.shape) if isinstance(value, Array) else type(value)


def _checksum(value: Value) -> object:
    return value.checksum if isinstance(value, Array) else value


def _distance(old: Value | None, new: Value | None) -> float:
    """As a share of the larger. It is 0 for what has no sample, or no partner."""
    if not (isinstance(old, Array) and isinstance(new, Array)) or old.shape != new.shape:
        return 0.0
    pairs = [(a, b) for a, b in zip(old.sample, new.sample, strict=False) if str(a) != str(b)]
    if not all(math.isfinite(a) and math.isfinite(b) for a, b in pairs):
        return math.inf
    scale = max(math.hypot(*filter(math.isfinite, one.sample)) for one in (old, new))
    return math.hypot(*(a - b for a, b in pairs)) / scale if scale else 0.0


def _shown(key: _Key) -> str:
    return f"{key[1]} in {key[0]}" if key[1] else key[0]


def _how(old: Value | None, new: Value | None) -> str:
    if old is None or new is None:
        return f"only the {'head' if old is None else 'base'} saves it"
    if isinstance(old, Array) and _form(old) == _form(new) and len(old.sample) != 1:
        size, count = _distance(old, new), counted(math.prod(old.shape), "value")
        return f"its {count} differ by {size:.2g} of their size" if size else "its content differs"
    return f"was {_described(old)}, and is {_described(new)}"


def _described(value: Value) -> str:
    if not isinstance(value, Array):
        return f"{value!r:.80}" if not value.lstrip("-").isdecimal() else value
    return (
        f"{value.sample[0]:.17g}" if len(value.sample) == 1 else f"{value.dtype}{list(value.shape)}"
    )
