"""Measures and nudges tensors: a chunk at a time, with no collective and no random generator.

Each tensor is measured alone and the results are added exactly, so the order of the parameters
does not matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

Tensor = Any

CHUNK = 2**21  # elements; it bounds the memory that a measurement takes
FINGERPRINT_BITS = 52  # so that a float holds it exactly
_MASK = 2**64 - 1
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Size(NamedTuple):
    """A vector's squared norm, and its dot product with a fixed pattern of signs.

    The product's expected square is the squared norm, so the two are on one scale.
    """

    squares: float
    projection: float

    @property
    def norm(self) -> float:
        return math.sqrt(self.squares)

    def times(self, factor: float) -> Size:
        return Size(self.squares * factor * factor, self.projection * factor)


def shard_of(tensor: Tensor) -> Tensor:
    """The part of a DTensor that this process holds."""
    return getattr(tensor, "_local_tensor", tensor)


def gradient_of(parameter: Tensor) -> Tensor:
    """Megatron's precision-aware optimizer keeps it under another name."""
    gradient = parameter.grad
    return getattr(parameter, "decoupled_grad", None) if gradient is None else gradient


def total(sizes: Iterable[Size]) -> Size:
    listed = list(sizes)
    return Size(_added([s.squares for s in listed]), _added([s.projection for s in listed]))


def _added(values: list[float]) -> float:
    rough = sum(values)
    return math.fsum(values) if math.isfinite(rough) else rough


def mixed(number: int) -> int:
    """SplitMix64 (Steele, Lea and Flood, 2014)."""
    number = (number + 1) * _GOLDEN & _MASK
    number = (number ^ number >> 30) * _FIRST & _MASK
    number = (number ^ number >> 27) * _SECOND & _MASK
    return number ^ number >> 31


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


class TensorMeter:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        self._tables: dict[Any, tuple[Tensor, Tensor]] = {}
        self._patterns: dict[tuple[Any, int], tuple[Tensor, Tensor]] = {}

    def local(self, tensor: Tensor) -> Tensor:
        """The real numbers that this process holds. Writing to them escapes autograd."""
        tensor = shard_of(tensor).data
        if tensor.layout != self._torch.strided:
            tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
        return self._torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor

    def flat(self, tensor: Tensor) -> Tensor:
        flat = self.local(tensor).reshape(-1)
        return flat.cpu() if flat.device.type == "mps" else flat  # It has no float64.

    def minus(self, after: Tensor, before: Tensor) -> Tensor:
        return after.float() - before if after.element_size() < 4 else after - before

    def sizes(self, vectors: Iterable[Tensor]) -> list[Size]:
        """Sums in float64, where the square of a float32 is exact."""
        counts, sums = [], []
        for vector in vectors:
            chunks = _chunks(vector)
            counts.append(len(chunks))
            for chunk in chunks:
                wide = chunk.to(self._torch.float64, copy=True)
                sums += [wide.dot(wide), wide.dot(self._pattern(chunk)[1])]
        numbers = iter(self._fetched(sums))
        return [
            total(
                Size(next(numbers), next(numbers) * (1 if mixed(index) & 1 else -1))
                for index in range(count)
            )
            for count in counts
        ]

    def gradient_sizes(self, parameters: list[Tensor]) -> dict[int, Size]:
        """By the id of each parameter that has a gradient."""
        present = [parameter for parameter in parameters if gradient_of(parameter) is not None]
        sizes = self.sizes(self.flat(gradient_of(parameter)) for parameter in present)
        return dict(zip(map(id, present), sizes))

    def fingerprint(self, vectors: Iterable[Tensor]) -> int:
        """A hash of every bit. Integer sums wrap, and so are the same in any order."""
        salts, sums = [], []
        for vector in vectors:
            for index, chunk in enumerate(_chunks(vector)):
                words = self._words(chunk)
                keys = self._pattern(words)[0]
                salts.append(mixed(index) + vector.numel())
                # Only the CPU has a dot product of integers.
                sums.append(words.dot(keys) if words.is_cpu else (words * keys).sum())
        hashes = (mixed(salt + number) for salt, number in zip(salts, self._fetched(sums)))
        return int(sum(hashes) % 2**FINGERPRINT_BITS)

    def nudge(self, tensor: Tensor, salt: int) -> None:
        """Moves each element an ulp up or down. Zeros stay: rounding keeps them too."""
        if tensor.layout != self._torch.strided or not tensor.is_floating_point():
            return
        local = self.local(tensor)
        flat = local.reshape(-1)
        for index, chunk in enumerate(_chunks(flat)):
            keys = self._pattern(chunk)[0] * _signed(mixed(mixed(salt) + index) | 1)
            bits = self._bits(chunk)
            moved = (bits + ((keys >> 63) | 1).to(bits.dtype)).view(chunk.dtype)
            movable = (chunk != 0) & chunk.isfinite() & moved.isfinite()
            chunk.copy_(self._torch.where(movable, moved, chunk))
        if not local.is_contiguous():
            local.copy_(flat.view(local.shape))

    def _words(self, chunk: Tensor) -> Tensor:
        """The chunk's bytes as 64-bit integers, wherever in memory they lie."""
        bits, per_word = self._bits(chunk), 8 // chunk.element_size()
        if per_word == 1:
            return bits ^ (bits >> 32)  # Or two flipped signs would cancel.
        padding = -bits.numel() % per_word
        if padding or bits.storage_offset() % per_word or bits.stride(0) != 1:
            bits = self._torch.cat([bits, bits.new_zeros(padding)])
        return bits.view(self._torch.int64)

    def _bits(self, chunk: Tensor) -> Tensor:
        return chunk.view(self._integers[chunk.element_size()])

    def _pattern(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        """An odd 64-bit key and a sign for each position of the chunk."""
        device, length = key = chunk.device, chunk.numel()
        if key not in self._patterns:
            if device not in self._tables or len(self._tables[device][0]) < length:
                self._tables[device] = self._table(device, 1 << length.bit_length())
                self._patterns.clear()
            keys, signs = self._tables[device]
            self._patterns[key] = keys[:length], signs[:length]
        return self._patterns[key]

    def _table(self, device: Any, length: int) -> tuple[Tensor, Tensor]:
        keys = self._torch.arange(1, min(length, CHUNK) + 1, device=device) * _signed(_GOLDEN)
        for shift, factor in ((30, _FIRST), (27, _SECOND), (31, 1)):
            keys = (keys ^ (keys >> shift) & (_MASK >> shift)) * _signed(factor)
        return keys | 1, ((keys >> 63) | 1).to(self._torch.float64)

    def _fetched(self, scalars: list[Tensor]) -> list[Any]:
        """Waits for the device once, not once for each number."""
        if len({scalar.device for scalar in scalars}) == 1:
            return list(self._torch.stack(scalars).tolist())
        return [scalar.item() for scalar in scalars]


def _chunks(vector: Tensor) -> tuple[Tensor, ...]:
    count = vector.numel()
    return tuple(vector.split(CHUNK)) if count > CHUNK else (vector,) if count else ()
