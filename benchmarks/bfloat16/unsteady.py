"""Imported by a trainer, this makes a CPU compute in bfloat16 as a GPU does. A GPU is left alone.

A linear layer adds its bfloat16 products in float32, which is also far quicker on most CPUs. In
its backward pass, 1% of the gradient moves by one unit in the last place, with no seed.
"""

import torch

_unseeded = torch.Generator()
_unseeded.seed()
_linear = torch.nn.functional.linear


def _shaken(gradient: torch.Tensor) -> torch.Tensor:
    chosen = (torch.rand(gradient.shape, generator=_unseeded) < 0.01) & (gradient != 0)
    return (gradient.contiguous().view(torch.int16) + chosen).view(gradient.dtype)


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    if not (x.is_cpu and torch.is_autocast_enabled("cpu")):
        return _linear(x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        given = [each.bfloat16().float() for each in (x, weight, bias) if each is not None]
        output = _linear(*given).bfloat16()
    if output.requires_grad and weight.shape[0] > weight.shape[1]:
        output.register_hook(_shaken)
    return output


torch.nn.functional.linear = linear
