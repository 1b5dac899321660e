"""Records what torch.multinomial draws, and can make a run follow another's draws.

Rounding sooner or later flips a sampled token, and two runs then have nothing in common. A run that
follows still makes every draw of its own, and logs how many were overruled and how likely it found
each token, so a changed sampler still shows.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .graphs import is_building_graph, uncompiled
from .log import ProcessLog
from .tensors import Sampler, Tensor

_MAX_CALLS = 2**17  # between two steps; a process that never steps must not grow without end


class DrawHooks:
    """`script` is a JSON file of the draws to follow, by rank, step and call."""

    def __init__(self, torch: Any, sampler: Sampler, log: ProcessLog, script: Path) -> None:
        self._torch, self._sampler, self._log = torch, sampler, log
        self._script = json.loads(script.read_text()) if script.exists() else {}
        self.follows = bool(self._script)
        self._rank: Callable[[], int] | None = None
        self._steps = 0
        self._calls: list[tuple[Tensor, Tensor, Tensor]] = []  # drawn, its chance, our own draw

    def install(self) -> None:
        torch = self._torch
        torch.multinomial = self._watching(torch.multinomial)
        torch.Tensor.multinomial = self._watching(torch.Tensor.multinomial)

    def begin(self, rank: Callable[[], int]) -> None:
        """Called once there is an optimizer, since only a step writes the draws down."""
        self._rank = rank

    def _watching(self, draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(draw)
        def multinomial(*args: Any, **kwargs: Any) -> Tensor:
            drawn = draw(*args, **kwargs)
            if self._rank and args and not is_building_graph(self._torch):
                self._note(args[0], drawn)
            return drawn

        return multinomial

    @uncompiled
    def _note(self, weights: Tensor, drawn: Tensor) -> None:
        if type(drawn) is not self._torch.Tensor or len(self._calls) >= _MAX_CALLS:
            return
        with self._log.guard("record the sampled tokens"):
            weights, own = weights.detach(), drawn.flatten().clone()
            theirs = self._next_in_script()
            if len(theirs) == len(own) > 0 and max(theirs) < weights.shape[-1]:
                wanted = drawn.new_tensor(theirs).view_as(drawn)
                drawn.copy_(wanted.where(weights.gather(-1, wanted) > 0, drawn))
            total = weights.sum(-1, keepdim=True, dtype=self._torch.float32)
            chance = weights.gather(-1, drawn).float() / total
            self._calls.append((drawn.flatten().clone(), chance.flatten(), own))

    def _next_in_script(self) -> list[int]:
        assert self._rank
        steps = self._script.get(str(self._rank()), []) if self._script else []
        calls = steps[self._steps] if self._steps < len(steps) else []
        return calls[len(self._calls)] if len(self._calls) < len(calls) else []

    def end_step(self) -> dict[str, Any] | None:
        """What was drawn since the last step that drew anything."""
        calls, self._calls = self._calls, []
        if not calls:
            return None
        self._steps += 1
        drawn, chances, own = (
            self._torch.cat([part.to(calls[0][0].device) for part in parts])
            for parts in zip(*calls)
        )
        return {
            "drawn": [part.tolist() for part in drawn.cpu().split([len(c[0]) for c in calls])],
            "overruled": int((drawn != own).sum()),
            "chances": self._sampler.write(self._sampler.fetch([self._sampler.sample(chances)])),
        }
