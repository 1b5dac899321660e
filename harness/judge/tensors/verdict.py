"""Weighs all that the probe saw of two sides, and says what moved first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from harness.judge.tensors import forward, tolerances
from harness.judge.tensors.causes import Cause, before_gradients, of_shifts, of_unpaired
from harness.judge.tensors.contrast import Contrast
from harness.judge.tensors.shifts import Row, Shift, shifts_of, table_of
from harness.judge.tensors.tolerances import BLOCK_MARGIN, Noise
from harness.runs.tensors import Tensors

_FLOAT32, _FLOAT64, _BFLOAT16 = 2.0**-23, 2.0**-52, 2.0**-7
_SPIKE = 3  # times the usual distance between the sides' gradients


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
    # The same for a later gradient, if something tips over there in the base's own runs.
    tipped_resolution: float | None = None
    regrouped: Sequence[str] = ()  # compared only by their joint norm
    compared: int = 0
    table: Callable[[int], Sequence[Row]] = lambda step: ()  # every parameter, at one step


@lru_cache(maxsize=3)  # The judge starts again after each round of runs.
def _contrast(base: Tensors, head: Tensors) -> Contrast:
    return Contrast(base, head, _unit_of(base))


def _unit_of(base: Tensors) -> float:
    widths = {copy.weight_bytes for copy in base.first_copies()}
    return forward.coarsest_unit(base) or {8: _FLOAT64, 4: _FLOAT32}.get(min(widths), _BFLOAT16)


def is_under_autocast(run: Tensors) -> bool:
    """Whether it was seen to compute in 16 bits, with weights that have more."""
    is_coarse = (forward.coarsest_unit(run) or 0) > _FLOAT32
    return is_coarse and all(copy.weight_bytes > 2 for copy in run.first_copies())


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
        step = tolerances.parts_at(contrast, other, unit) if contrast.pairs else contrast.steps
    other_tokens = forward.tokens_part_at(base, other)
    step = min(step, other.steps, step if other_tokens is None else other_tokens)
    return step if step < contrast.steps else None


def moves_as_far(verdict: TensorVerdict, base: Tensors, head: Tensors) -> bool:
    """Whether the sides at another seed are also far apart, at the step where these first were."""
    contrast = _contrast(base, head)
    if not (verdict.causes and verdict.sizes and contrast.pairs):
        return False
    with np.errstate(all="ignore"):
        gaps, step = contrast.gradient_gap(head), verdict.causes[0].step
    return step < min(len(gaps), len(verdict.sizes)) and bool(gaps[step] >= verdict.sizes[step] / 3)


def weigh(base: Tensors, head: Tensors, noise: Noise, until: int) -> TensorVerdict:
    """Gradients are compared before the step `until`, and optimizers at every step."""
    return _weigh(base, head, tuple(noise.items()), until)


@lru_cache(maxsize=8)
def _weigh(
    base: Tensors, head: Tensors, ends: tuple[tuple[Tensors, int], ...], until: int
) -> TensorVerdict:
    noise = {run: end for run, end in ends if can_be_noise(base, run)}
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
        unpaired, causes = [*of_unpaired(contrast, noise)], list[Cause]()
        if contrast.pairs and not _is_identical(base, head):
            verdict = _with_parameters(verdict, contrast, head, noise, until)
            causes += of_shifts(verdict.shifts, contrast)
        measured = [run for run in noise if noise[run]]
        # Other weights at the start, or before a step, are the cause of all that follows them.
        weights = [cause for cause in causes if cause.is_of_weights]
        early = before_gradients(causes, base, head, measured) if until else []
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
    measured = [contrast.gradient_gap(run)[:end] for run, end in noise.items() if end]
    first = max((float(own[0]) for own in measured), default=0.0)
    most = max((float(own.max()) for own in measured), default=0.0)
    excesses = tolerances.excesses(contrast, noise, until, not verdict.forward_differs)
    return replace(
        verdict,
        shifts=shifts_of(contrast, excesses, noise),
        table=partial(table_of, contrast, excesses),
        # Under torch.compile only the nudge shows how coarse the arithmetic is.
        unit=_BFLOAT16 if not head.calls and first > _BFLOAT16 / 16 else verdict.unit,
        tipped_steps=np.flatnonzero(gaps > _SPIKE * np.median(gaps)).tolist(),
        sizes=gaps.tolist(),
        ratios=contrast.gradient_ratio().tolist(),
        resolution=BLOCK_MARGIN * first or None,
        tipped_resolution=BLOCK_MARGIN * most if most > _SPIKE * first else None,
    )
