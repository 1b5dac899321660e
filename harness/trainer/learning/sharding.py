"""What differs when the model is sharded by FSDP2. On one rank each function does nothing much."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from harness.trainer.models.forward import ResponseScorer


def rank_and_count() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def place(scorer: ResponseScorer, device: torch.device) -> ResponseScorer:
    """Put the model on the device, sharded layer by layer if there are several ranks."""
    _, ranks = rank_and_count()
    if ranks == 1:
        return scorer.to(device)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = dist.device_mesh.init_device_mesh(device.type, (ranks,))
    compute = torch.bfloat16 if device.type == "cuda" else None
    # Inputs keep their types, or rotary tables would be rounded to bf16 on the way in.
    precision = MixedPrecisionPolicy(compute, torch.float32, cast_forward_inputs=False)
    # The vision tower stays with the root: a rank whose samples have no picture would skip its
    # layers, and leave the other ranks waiting for their shards.
    layer_names = scorer.model._no_split_modules or ()
    for module in list(scorer.model.get_decoder().modules()):
        if type(module).__name__ in layer_names:
            fully_shard(module, mesh=mesh, mp_policy=precision)
    fully_shard(scorer, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
    return scorer


def whole(tensor: Tensor) -> Tensor:
    """A copy of all of a tensor, on the CPU. Every rank must call it."""
    full = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return full.detach().to("cpu", copy=True)


def own(tensor: Tensor) -> Tensor:
    """This rank's part of a tensor."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def shard_like(tensor: Tensor, parameter: Tensor) -> Tensor:
    """The inverse of `whole`, for a parameter's value or its optimizer state."""
    if isinstance(parameter, DTensor) and tensor.shape == parameter.shape:
        mesh, placements = parameter.device_mesh, parameter.placements
        return distribute_tensor(tensor, mesh, placements, src_data_rank=None)
    return tensor


def from_all_ranks(items: list[Any]) -> list[Any]:
    """Every rank's items, in one list."""
    _, ranks = rank_and_count()
    if ranks == 1:
        return items
    lists: list[Any] = [None] * ranks
    dist.all_gather_object(lists, items)
    return [item for part in lists for item in part]
