"""Weighs all that the probe saw of two sides, and says what moved first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from check_metrics.names import Stage
from harness.judge.tensors import forward
from harness.judge.tensors.parameters import (
    BLOCK_MARGIN,
    PARTED,
    Contrast,
    Noise,
    Row,
    Shift,
    share,
)
from harness.runs.tensors import Floats, Tensors

_FLOAT32, _FLOAT64, _BFLOAT16 = 2.0**-23, 2.0**-52, 2.0**-7
# No further nudge would stretch a tolerance by this factor.
_FAR_BEYOND = 10
_SPIKE = 3  # times the usual distance between the sides' gradients
_SAME_DIRECTION = 0.2  # what may be left of a difference once a factor is taken out


@dataclass(frozen=True)
class Cause:
    """One way in which the sides differ. Its step counts optimizer steps from 0."""

    step: int
    stage: Stage
    sentence: str
    parameters: Sequence[str] = ()
    ranks: Sequence[int] = ()
    module: str | None = None
    source: Sequence[tuple[str, int, int]] = ()  # the module's methods
    is_certain: bool = False  # More noise would not explain it.
    needs_samples: bool = True  # Runs that drew other samples would show it too.
    is_of_weights: bool = False


@dataclass(frozen=True)
class TensorVerdict:
    causes: Sequence[Cause] = ()  # the earliest first; none if the tensors agree
    shifts: Sequence[Shift] = ()
    unit: float | None = None  # one in the last place of the coarsest arithmetic
    forward_differs: bool = True
    sampler_rounded: bool = False  # Passes without gradients differ, by no more than rounding.
    other_tokens_at: int | None = None
    tipped_steps: Sequence[int] = ()
    # At each step: how far the whole raw gradient moved, and its norm over the base's.
    sizes: Sequence[float] = ()
    ratios: Sequence[float] = ()
    resolution: float | None = None  # the smallest change to a first gradient that would count
    regrouped: Sequence[str] = ()  # compared only by their joint norm
    compared: int = 0
    table: Callable[[int], Sequence[Row]] = lambda step: ()  # every parameter, at one step


@lru_cache(maxsize=3)  # The judge starts again after each round of runs.
def _contrast(base: Tensors, head: Tensors) -> Contrast:
    return Contrast(base, head, _unit_of(base))


def _unit_of(base: Tensors) -> float:
    widths = {copy.weight_bytes for copy in base.first_copies()}
    return forward.coarsest_unit(base) or {8: _FLOAT64, 4: _FLOAT32}.get(min(widths), _BFLOAT16)


def can_be_noise(base: Tensors, other: Tensors) -> bool:
    """Whether another run of the base trained the same parameters."""
    ours, theirs = (
        {n: [c.before.shape[1] for c in cs.values()] for n, cs in t.parameters.items()}
        for t in (base, other)
    )
    return ours == theirs


def parts_at(base: Tensors, head: Tensors, other: Tensors) -> int | None:
    """The step from which `other`, a further run of the base, differs by more than rounding."""
    contrast = _contrast(base, head)
    if not can_be_noise(base, other):
        return 0
    # Where no forward pass was seen, as under torch.compile, it may have been in 16 bits.
    unit = forward.coarsest_unit(base) or _BFLOAT16
    with np.errstate(all="ignore"):
        step = contrast.parts_at(other, unit) if contrast.pairs else contrast.steps
    other_tokens = forward.tokens_part_at(base, other)
    step = min(step, other.steps, step if other_tokens is None else other_tokens)
    return step if step < contrast.steps else None


def weigh(base: Tensors, head: Tensors, noise: Noise, until: int) -> TensorVerdict:
    """Gradients are compared before the step `until`, and optimizers at every step."""
    noise = {run: end for run, end in noise.items() if can_be_noise(base, run)}
    unit, contrast = _unit_of(base), _contrast(base, head)
    is_exact_start = forward.forward_is_identical(base, head)
    verdict = TensorVerdict(
        unit=unit,
        forward_differs=not is_exact_start,
        other_tokens_at=forward.tokens_part_at(base, head),
        regrouped=contrast.pairing.only_base if contrast.pairing.is_regrouped else (),
        compared=len({pair.name for pair in contrast.pairs}),
    )
    with np.errstate(all="ignore"):
        unpaired, causes = [*_unpaired(base, head, contrast, noise)], list[Cause]()
        if contrast.pairs and not _is_identical(base, head):
            verdict = _with_parameters(verdict, contrast, head, noise, until)
            causes += _of_shifts(verdict, contrast)
        measured = [run for run in noise if noise[run]]
        # Other weights at the start, or before a step, are the cause of all that follows them.
        weights = [cause for cause in causes if cause.is_of_weights]
        early = [*_before_gradients(causes, verdict, base, head, measured)] if until else []
        causes = [*unpaired, *weights, *early, *(c for c in causes if not c.is_of_weights)]
        verdict = replace(verdict, sampler_rounded=forward.sampler_rounded(base, head, measured))
    causes = [cause for cause in causes if cause.step < until or not cause.needs_samples]
    return replace(verdict, causes=sorted(causes, key=lambda cause: cause.step))


def _is_identical(base: Tensors, head: Tensors) -> bool:
    """A setting that leaves no mark in these steps, such as a tiny weight decay, still counts."""
    ours, theirs = ([copy.settings for copy in run.first_copies()] for run in (base, head))
    return base.fingerprints == head.fingerprints and ours == theirs


def _with_parameters(
    verdict: TensorVerdict, contrast: Contrast, head: Tensors, noise: Noise, until: int
) -> TensorVerdict:
    gaps = contrast.gradient_gap(head)
    first = max((float(contrast.gradient_gap(run)[0]) for run in noise if noise[run]), default=0.0)
    excesses = contrast.excesses(noise, until, not verdict.forward_differs)
    return replace(
        verdict,
        shifts=contrast.shifts(excesses, noise),
        table=partial(contrast.table, excesses),
        # Under torch.compile only the nudge shows how coarse the arithmetic is.
        unit=_BFLOAT16 if not head.calls and first > _BFLOAT16 / 16 else verdict.unit,
        tipped_steps=np.flatnonzero(gaps > _SPIKE * np.median(gaps)).tolist(),
        sizes=gaps.tolist(),
        ratios=contrast.gradient_ratio().tolist(),
        resolution=BLOCK_MARGIN * first or None,
    )


def _unpaired(base: Tensors, head: Tensors, contrast: Contrast, noise: Noise) -> Iterator[Cause]:
    pairing = contrast.pairing
    if pairing.is_regrouped:
        yield from _of_regrouped(base, head, contrast, noise)
        return
    fates: dict[tuple[Stage, str], list[str]] = {}
    for name in pairing.only_base:
        fate: tuple[Stage, str] = "update", "{is} no longer in any optimizer"
        if name in head.parameters:
            fate = "loss", "{has} another shape"
        elif name not in head.in_model:
            fate = "loss", "{is} no longer in the model"
        elif not head.in_model[name]:
            fate = "gradient", "{is} now frozen"
        fates.setdefault(fate, []).append(name)
    if new := [name for name in pairing.only_head if name not in base.parameters]:
        fates["update", "{is} trained only on the head"] = new
    for (stage, text), names in fates.items():
        verbs = {"is": "are", "has": "have"} if names[1:] else {"is": "is", "has": "has"}
        sentence = f"{_listed(names)} {text.format_map(verbs)}."
        yield Cause(0, stage, sentence, names, is_certain=True, needs_samples=False)


def _of_regrouped(
    base: Tensors, head: Tensors, contrast: Contrast, noise: Noise
) -> Iterator[Cause]:
    """Parameters that were fused, split or sharded by hand still have the same joint norm."""

    def joint(run: Tensors, names: Sequence[str], is_applied: bool) -> Floats:
        squares = np.zeros(contrast.steps)
        for one in (one for name in names for one in run.distinct(name)):
            norms = (one.applied_norms if is_applied else one.norms)[: contrast.steps]
            squares[: len(norms)] += norms**2
        return np.sqrt(squares)

    old, new = contrast.pairing.only_base, contrast.pairing.only_head
    is_applied = (
        len({bool(run.distinct(n[0])[0].is_clipped.any()) for run, n in ((base, old), (head, new))})
        > 1
    )
    ours, theirs = joint(base, old, is_applied), joint(head, new, is_applied)
    seen = [
        share(abs(joint(run, old, is_applied) - ours), ours)[:end] for run, end in noise.items()
    ]
    most = min(max((float(gaps.max()) for gaps in seen if len(gaps)), default=0), PARTED)
    allowed = 2 * BLOCK_MARGIN * most + max(_unit_of(base) * bool(noise), 1e-4)
    if len(steps := np.flatnonzero(share(abs(theirs - ours), ours) > allowed)):
        times = theirs[steps[0]] / ours[steps[0]]
        sentence = f"The joint gradient norm of {_listed(old)} is {_times(times)} the base's."
        yield Cause(int(steps[0]), "gradient", sentence, old)


def _of_shifts(verdict: TensorVerdict, contrast: Contrast) -> Iterator[Cause]:
    """One cause for each step and quantity at which some parameter first moved."""
    groups: dict[tuple[int, str], list[Shift]] = {}
    for shift in verdict.shifts:
        groups.setdefault((shift.step, shift.quantity), []).append(shift)
    for (step, quantity), shifts in groups.items():
        names = list(dict.fromkeys(shift.name for shift in shifts))
        is_gradient = "gradient" in quantity
        yield Cause(
            step,
            "gradient" if is_gradient else "update",
            _sentence(shifts, names, verdict, contrast),
            names,
            sorted({rank for shift in shifts for rank in shift.ranks}),
            is_certain=shifts[0].excess > _FAR_BEYOND,
            needs_samples=is_gradient,
            is_of_weights=quantity == "weights",
        )


def _sentence(
    shifts: Sequence[Shift], names: Sequence[str], verdict: TensorVerdict, contrast: Contrast
) -> str:
    first = shifts[0]
    is_all = len(names) == verdict.compared > 1
    which = "every parameter" if is_all else _listed(names)
    if first.setting:
        option, old, new = first.setting
        alike = list(dict.fromkeys(s.name for s in shifts if s.setting == first.setting))
        which = which if len(alike) == len(names) else _listed(alike)
        return f"The optimizer's {option} is {new:.7g} for {which}, and was {old:.7g}."
    size = percent(first.size)
    if first.quantity == "weights" and not first.step:
        return f"The weights of {which} differ before the first step, by {size}."
    if first.quantity == "weights":
        return f"Between two optimizer steps, the sides change the weights of {which} differently."
    if first.quantity == "update":
        return f"The update of {which} differs by {size}, which its gradients do not explain."
    if side := contrast.clips_alone(first.step):
        ratio = _times(first.ratio)
        return f"Only the {side} clips before its step, so the gradient is {ratio} the base's."
    subject = (
        f"The gradient of {which}"
        if first.quantity == "gradient"
        else f"After clipping, the gradient of {which}"
    )
    if not first.ratio:
        return f"The gradient of {_listed([s.name for s in shifts if not s.ratio])} is now zero."
    if abs(first.size - (1 + first.ratio)) < 0.02 * first.size:
        return f"{subject} has the opposite sign."
    if first.size - abs(first.ratio - 1) < _SAME_DIRECTION * first.size:
        return f"{subject} is {_times(first.ratio)} the base's."
    if first.size < first.part / 3:
        return f"{subject} differs, by {percent(first.part)} in a part of `{first.name}`."
    return f"{subject} differs, by {size}" + f" in `{first.name}`" * (len(names) > 1) + "."


def _before_gradients(
    causes: Sequence[Cause],
    verdict: TensorVerdict,
    base: Tensors,
    head: Tensors,
    noise: Sequence[Tensors],
) -> Iterator[Cause]:
    """What differs on the way to a gradient. Most of it only says where a moved gradient began."""
    first_gradient = min((cause.step for cause in causes if cause.needs_samples), default=None)
    other_tokens = verdict.other_tokens_at
    has_other_tokens = first_gradient is not None and other_tokens == first_gradient
    stage: Stage = "rollout" if base.draws and not forward.drew_alike(base, head) else "data"
    # Another count may be no more than other padding.
    if other_tokens is not None and stage == "data":
        has_other_tokens &= base.tokens[other_tokens][0] == head.tokens[other_tokens][0]
    if option := forward.changed_option(base, head):
        call, name, old, new = option
        sentence = f"`{call.name}` has {name}={new}, and had {name}={old}."
        yield Cause(0, "loss", sentence, (), (), call.name, call.source, True, needs_samples=False)
    elif module := forward.first_module(base, head, noise):
        is_of_tokens = has_other_tokens and other_tokens == 0
        if module.is_proof or (first_gradient == 0 and module.has_gradient and not is_of_tokens):
            where = f"`{module.name}`" if module.name else "the model's own forward method"
            sentence = f"The forward pass first differs in {where}, by {percent(module.size)}."
            is_certain = module.is_proof and module.excess > _FAR_BEYOND
            yield Cause(
                0,
                "loss",
                sentence,
                (),
                [module.rank],
                module.name or None,
                module.source,
                is_certain,
            )
    if drawn := forward.first_draw_shift(base, head, noise):
        sentence = f"The sampler gives its tokens other probabilities, by {percent(drawn.size)}."
        if drawn.overruled:
            sentence = f"The sampler drew other tokens {percent(drawn.overruled)} of the time."
        yield Cause(drawn.step, "rollout", sentence, ranks=[drawn.rank])
    if has_other_tokens and other_tokens is not None:
        yield Cause(other_tokens, stage, "The sides trained on different tokens.", is_certain=True)


def _listed(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"`{names[0]}`, `{names[1]}` and {len(names) - 2} more"
    quoted = [f"`{name}`" for name in names]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def percent(size: float) -> str:
    if not np.isfinite(size):
        return "any measure"
    return f"{100 * size:.0f}%" if size >= 0.1 else f"{100 * size:.2g}%"


def _times(ratio: float) -> str:
    digits = 3 + max(0, int(-np.log10(abs(ratio - 1)))) if np.isfinite(ratio) and ratio != 1 else 3
    return f"{ratio:.{digits}g} times"
