"""Says how two sides' tensors differ, as a person would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from check_metrics.names import Stage
from harness.judge.tensors import forward
from harness.judge.tensors.contrast import Contrast, share
from harness.judge.tensors.shifts import Shift
from harness.judge.tensors.tolerances import BLOCK_MARGIN, PARTED, Noise
from harness.runs.tensors import Floats, Tensors

# No further nudge would stretch a tolerance by this factor.
_FAR_BEYOND = 10
_OPPOSITE = -0.98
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


def of_unpaired(contrast: Contrast, noise: Noise) -> Iterator[Cause]:
    base, head, pairing = contrast.base_run, contrast.head_run, contrast.pairing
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
    allowed = 2 * BLOCK_MARGIN * most + max(contrast.working_unit * bool(noise), 1e-4)
    if len(steps := np.flatnonzero(share(abs(theirs - ours), ours) > allowed)):
        times = theirs[steps[0]] / ours[steps[0]]
        sentence = f"The joint gradient norm of {_listed(old)} is {_times(times)} the base's."
        yield Cause(int(steps[0]), "gradient", sentence, old)


def of_shifts(found: Sequence[Shift], contrast: Contrast) -> Iterator[Cause]:
    """One cause for each step and quantity at which some parameter first moved."""
    groups: dict[tuple[int, str], list[Shift]] = {}
    for shift in found:
        groups.setdefault((shift.step, shift.quantity), []).append(shift)
    for (step, quantity), shifts in groups.items():
        names = list(dict.fromkeys(shift.name for shift in shifts))
        is_gradient = "gradient" in quantity
        sentence = _sentence(shifts, names, contrast)
        if is_gradient and _replicas_part(contrast, names[0], step):
            sentence += " The head's ranks disagree with each other, and the base's do not."
        yield Cause(
            step,
            "gradient" if is_gradient else "update",
            sentence,
            names,
            sorted({rank for shift in shifts for rank in shift.ranks}),
            is_certain=shifts[0].excess > _FAR_BEYOND,
            needs_samples=is_gradient,
            is_of_weights=quantity == "weights",
        )


def _replicas_part(contrast: Contrast, name: str, step: int) -> bool:
    """As when gradients are no longer averaged. Copies that began unlike are shards."""

    def disagree(run: Tensors) -> bool:
        copies = [one for one in run.parameters.get(name, {}).values() if step < one.steps]
        return len({one.applied[step].tobytes() for one in copies}) > 1

    head = contrast.head_run
    return disagree(head) and len(head.distinct(name)) == 1 and not disagree(contrast.base_run)


def _sentence(shifts: Sequence[Shift], names: Sequence[str], contrast: Contrast) -> str:
    first = shifts[0]
    is_all = len(names) == len({pair.name for pair in contrast.pairs}) > 1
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
    if vanished := list(dict.fromkeys(shift.name for shift in shifts if not shift.ratio)):
        return f"The gradient of {_listed(vanished)} is now zero."
    cosine = (1 + first.ratio**2 - first.size**2) / (2 * first.ratio)
    if cosine < _OPPOSITE:
        return f"{subject} has the opposite sign."
    if first.size - abs(first.ratio - 1) < _SAME_DIRECTION * first.size:
        return f"{subject} is {_times(first.ratio)} the base's."
    if first.part > first.size:
        return f"{subject} differs, by {percent(first.part)} in a part of `{first.name}`."
    return f"{subject} differs, by {size}" + f" in `{first.name}`" * (len(names) > 1) + "."


def before_gradients(
    causes: Sequence[Cause], base: Tensors, head: Tensors, noise: Sequence[Tensors]
) -> list[Cause]:
    """What differs on the way to a gradient. Most of it only says where a moved gradient began."""
    moved_at = min((cause.step for cause in causes if cause.needs_samples), default=None)
    drawn = forward.first_draw_shift(base, head, noise)
    tokens = _of_tokens(base, head, moved_at, drawn)
    module = _of_module(base, head, noise, moved_at == 0 and not tokens)
    if tokens and tokens.stage == "data":
        return [cause for cause in (tokens, module) if cause]
    sampler = None
    if drawn:
        sentence = f"The sampler gives its tokens other probabilities, by {percent(drawn.size)}."
        if drawn.overruled:
            sentence = f"The sampler drew other tokens {percent(drawn.overruled)} of the time."
        sampler = Cause(drawn.step, "rollout", sentence, ranks=[drawn.rank])
    return [cause for cause in (module, sampler, tokens) if cause]


def _of_tokens(
    base: Tensors, head: Tensors, step: int | None, drawn: forward.DrawShift | None
) -> Cause | None:
    """If the tokens first differ at the step where the gradients do."""
    if step is None or forward.tokens_part_at(base, head) != step:
        return None
    stage: Stage = "data"
    if base.draws and not forward.drew_alike(base, head):
        stage = "rollout"
    elif base.draws and not (drawn and drawn.step <= step):
        stage = "advantage"  # The samples were the same, so others were chosen from among them.
    elif base.tokens[step][0] != head.tokens[step][0] and not drawn:
        return None  # Another count may be no more than other padding.
    return Cause(step, stage, "The sides trained on different tokens.", is_certain=True)


def _of_module(
    base: Tensors, head: Tensors, noise: Sequence[Tensors], gradient_moved: bool
) -> Cause | None:
    if option := forward.changed_option(base, head):
        call, name, old, new = option
        sentence = f"`{call.name}` has {name}={new}, and had {name}={old}."
        cause = Cause(0, "loss", sentence, module=call.name, source=call.source)
        return replace(cause, is_certain=True, needs_samples=False)
    module = forward.first_module(base, head, noise)
    if not (module and (module.is_proof or (gradient_moved and module.has_gradient))):
        return None
    where = f"`{module.name}`" if module.name else "the model's own forward method"
    sentence = f"The forward pass first differs in {where}, by {percent(module.size)}."
    cause = Cause(0, "loss", sentence, (), [module.rank], module.name or None, module.source)
    return replace(cause, is_certain=module.is_proof and module.excess > _FAR_BEYOND)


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
