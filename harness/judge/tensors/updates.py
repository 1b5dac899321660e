"""Checks an optimizer apart from the noise in its gradients.

Adam turns a small error in a gradient into a large one in the update. But the probe samples both at
the same positions, so each run's update can be computed again from that run's own gradients, under
the base's settings. What is left over is exact to the last place of a weight.
"""

from collections.abc import Callable, Mapping

import numpy as np

from harness.judge.tensors.pairing import Layout, Tables
from harness.runs.tensors import Floats

_FIT = 0.1  # the share of the base's updates that a formula may leave unexplained

Settings = Mapping[str, Floats]
_Setting = Callable[[str], Floats]  # one step's value for each column


class _Adam:
    is_decoupled = False

    def __init__(self) -> None:
        self.state: tuple[Floats, ...] = (np.zeros(1), np.zeros(1))

    def step(self, gradient: Floats, weight: Floats, setting: _Setting) -> Floats:
        beta1, beta2, decay = setting("beta1"), setting("beta2"), setting("weight_decay") * weight
        gradient = gradient if self.is_decoupled else gradient + decay
        mean, square = self.state
        mean, square = (
            beta1 * mean + (1 - beta1) * gradient,
            beta2 * square + (1 - beta2) * gradient**2,
        )
        self.state = mean, square
        scale = np.sqrt(square / setting("correction2")) + setting("eps")
        direction: Floats = mean / setting("correction1") / scale + decay * self.is_decoupled
        return direction * -setting("lr")


class _AdamW(_Adam):
    is_decoupled = True


class _SGD:
    def __init__(self) -> None:
        self.state: tuple[Floats, ...] = (np.zeros(1),)

    def step(self, gradient: Floats, weight: Floats, setting: _Setting) -> Floats:
        gradient, momentum = gradient + setting("weight_decay") * weight, setting("momentum")
        velocity = momentum * self.state[0] + gradient
        self.state = (velocity,)
        direction: Floats = np.where(setting("nesterov"), gradient + momentum * velocity, velocity)
        return direction * -setting("lr")


class Replay:
    """Each pair gets the formula that fits the base best, or none, as under Muon."""

    def __init__(self, layout: Layout, base: Tables) -> None:
        self._layout, self._base = layout, base
        formulas: list[type[_Adam | _SGD]] = [_AdamW, _Adam] if "beta2" in base.settings else []
        formulas += [_SGD] if "nesterov" in base.settings else []
        moved = base.after.astype(float) - base.before
        predictions = [0.0, *(self._predict(formula, base, base.settings) for formula in formulas)]
        errors = [np.nansum(layout.by_pair(moved - each) ** 2, axis=0) for each in predictions]
        errors[0] *= _FIT**2  # A formula that fits only loosely would add more noise than it takes.
        best = np.argmin(errors, axis=0)
        self.has_formula = best > 0
        self._used = {f: layout.spread(best == n) for n, f in enumerate(formulas, 1) if n in best}

    def unexplained(self, run: Tables, settings: Settings | None = None) -> Floats:
        """What is left of each step's update."""
        left: Floats = run.after.astype(float) - run.before
        for formula, columns in self._used.items():
            left -= np.where(
                columns, self._predict(formula, run, settings or self._base.settings), 0
            )
        return left

    def _predict(self, formula: type[_Adam | _SGD], run: Tables, settings: Settings) -> Floats:
        known = {name: np.nan_to_num(values) for name, values in settings.items()}
        # Torch skips a missing gradient but not one of zeros, so the base says which is right.
        is_idle = (run.norms == 0) & (self._base.norms == 0)
        is_active = np.where(is_idle, self._base.has_gradient, run.has_gradient)
        absent, taken = np.zeros(run.norms.shape), np.cumsum(is_active, axis=0)
        known |= {f"correction{n}": 1 - known.get(f"beta{n}", absent) ** taken for n in (1, 2)}
        optimizer, updates = formula(), np.zeros(run.applied.shape)
        for step in range(run.steps):

            def setting(name: str, step: int = step) -> Floats:
                values = known.get(name, absent)[step]
                return values[:1] if (values == values[0]).all() else self._layout.spread(values)

            state = optimizer.state
            updates[step] = optimizer.step(
                run.applied[step].astype(float), run.before[step], setting
            )
            if not is_active[step].all():
                active = self._layout.spread(is_active[step])
                updates[step, ~active] = 0
                both = zip(optimizer.state, state, strict=True)
                optimizer.state = tuple(np.where(active, new, old) for new, old in both)
        return np.nan_to_num(updates, nan=0.0, posinf=0.0, neginf=0.0)


def between_steps(run: Tables, layout: Layout) -> Floats:
    """What happened to the weights after each step and before the next."""
    moved = np.zeros(run.before.shape)
    moved[:-1] = (run.before[1:].astype(float) - run.after[:-1]) * layout.spread(run.is_stepped[1:])
    return moved
