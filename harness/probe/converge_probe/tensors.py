"""Samples and nudges tensors, with no collective and no random generator.

The positions of a sample depend only on the size of the whole tensor, so they are the same on both
sides of a comparison, however the tensor is sharded.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

Tensor = Any

SAMPLE_SIZE = 512
MAX_FILE_BYTES = 2**30  # for one process; 12 steps of a model with 300 tensors take 20 MB
_CPU_CHUNK = 2**16  # A longer sum in float32 loses digits on a CPU.
_MASK = 2**64 - 1


class Piece(NamedTuple):
    """The part of a tensor's sample that this process holds."""

    offsets: list[int]  # where its shard starts in the whole tensor
    slots: list[int] | None  # its places in the whole sample, or None for all of them
    index: Tensor  # its positions in the shard


def shard_of(tensor: Tensor) -> Tensor:
    """The part of a DTensor that this process holds."""
    return getattr(tensor, "_local_tensor", tensor)


def gradient_of(parameter: Tensor) -> Tensor:
    """Megatron's precision-aware optimizer keeps it under another name."""
    gradient = parameter.grad
    return getattr(parameter, "decoupled_grad", None) if gradient is None else gradient


def mixed(number: int) -> int:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    number = (number + 1) * 0x9E3779B97F4A7C15 & _MASK
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    number = (number ^ number >> 27) * 0x94D049BB133111EB & _MASK
    return number ^ number >> 31


@functools.lru_cache(maxsize=256)
def positions(count: int) -> list[int]:
    """One from each of equal stretches. An even stride could miss whole columns."""
    size = min(count, SAMPLE_SIZE)
    edges = [count * slot // size for slot in range(size + 1)] if size else []
    return [low + mixed(low) % (high - low) for low, high in zip(edges, edges[1:])]


class Sampler:
    """Samples stay on their device until `write` fetches them together."""

    def __init__(self, torch: Any, folder: Path) -> None:
        self._torch, self._folder = torch, folder
        self._pieces: dict[Any, Piece] = {}
        self._begin_file()
        os.register_at_fork(after_in_child=self._begin_file)

    def _begin_file(self) -> None:
        self._file, self._bytes = f"{os.urandom(8).hex()}.samples", 0

    def local(self, tensor: Tensor) -> Tensor:
        """The real numbers that this process holds. Writing to them escapes autograd."""
        tensor = shard_of(tensor).data
        if tensor.layout != self._torch.strided:
            tensor = tensor.to_dense()
        return self._torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor

    def piece(self, tensor: Tensor, local: Tensor) -> Piece:
        is_sharded = hasattr(tensor, "placements")
        layout = (tensor.shape, tensor.placements, tensor.device_mesh) if is_sharded else None
        key = (local.numel(), local.device, layout)
        if key not in self._pieces:
            if is_sharded:
                offsets, slots, index = _in_shard(tensor)
            else:
                offsets, slots, index = [], None, positions(local.numel())
            with self._torch.inference_mode(False):
                on_device = self._torch.tensor(index, dtype=self._torch.int64, device=local.device)
            self._pieces[key] = Piece(offsets, slots, on_device)
        return self._pieces[key]

    def sample(self, tensor: Tensor) -> Tensor:
        local = self.local(tensor)
        return local.take(self.piece(tensor, local).index)

    def norms(self, tensors: list[Tensor]) -> list[Tensor]:
        """Of the whole of each shard. This is the only measurement that reads every element."""
        torch, shards = self._torch, [self.local(tensor) for tensor in tensors]
        if shards and all(shard.is_cuda and shard.element_size() < 8 for shard in shards):
            return [norm[None] for norm in torch._foreach_norm(shards, 2, dtype=torch.float32)]
        return [self._norm(shard) for shard in shards]

    def _norm(self, shard: Tensor) -> Tensor:
        wide = self._torch.promote_types(shard.dtype, self._torch.float32)
        norm = functools.partial(self._torch.linalg.vector_norm, dtype=wide)
        if shard.numel() <= _CPU_CHUNK:
            return norm(shard)[None]
        return norm(self._torch.stack([*map(norm, shard.reshape(-1).split(_CPU_CHUNK))]))[None]

    def fetch(self, samples: list[Tensor]) -> Tensor:
        """One vector on the CPU. It waits for the device once, not once for each sample."""
        torch = self._torch
        if len({(sample.device, sample.dtype) for sample in samples}) > 1:
            is_double = any(sample.dtype == torch.float64 for sample in samples)
            dtype = torch.float64 if is_double else torch.float32
            samples = [sample.to(samples[0].device, dtype) for sample in samples]
        vector = torch.cat(samples).cpu() if samples else torch.zeros(0, device="cpu")
        return vector.to(torch.promote_types(vector.dtype, torch.float32))

    def write(self, vector: Tensor) -> list[Any]:
        """Appends a fetched vector. Returns its file, offset, length and bytes for each number."""
        length, width = vector.numel(), vector.element_size()
        if self._bytes > MAX_FILE_BYTES:
            raise OverflowError(f"the samples passed {MAX_FILE_BYTES >> 20} MiB; use fewer --steps")
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / self._file).open("ab") as file:
            offset = file.tell()
            file.write(ctypes.string_at(vector.data_ptr(), length * width) if length else b"")
        self._bytes = offset + length * width
        return [self._file, offset, length, width]


def _in_shard(tensor: Tensor) -> tuple[list[int], list[int], list[int]]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    shape, offsets = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    slots, index = [], []
    for slot, position in enumerate(positions(tensor.numel())):
        local = 0
        for axis, size in enumerate(tensor.shape):
            at = position // math.prod(tensor.shape[axis + 1 :]) % size - offsets[axis]
            if not 0 <= at < shape[axis]:
                break
            local = local * shape[axis] + at
        else:
            slots.append(slot)
            index.append(local)
    return [int(offset) for offset in offsets], slots, index


def rounding_error(torch: Any, tensor: Tensor, multiplier: int, unit: float) -> Tensor:
    """An error of up to `unit` times each element, as another kernel might make.

    As with real rounding, equal numbers err alike. So ranks stay in step, and a forward pass that
    is computed again gives the same. torch.compile can trace it.
    """
    values = tensor.detach()
    wide = values if values.dtype == torch.float64 else values.float()
    pattern = (values.float().view(torch.int32) * multiplier).float() * (unit / 2**31)
    moved = (wide + wide * pattern).to(values.dtype)
    return (moved - values).nan_to_num(0.0, 0.0, 0.0)


def multiplier_of(nudge: int) -> int:
    """Odd and 31 bits long, so that it scatters the bits of a float."""
    return mixed(nudge) >> 33 | 1
